"""Converts uploaded files to validated field images."""

import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import IO

from app.ingest.archives import ZIP_SIGNATURES, iter_zip_members
from app.ingest.filenames import has_system_component, sanitize_name
from app.ingest.limits import MAX_FIELDS, MAX_SPECIMEN_BYTES, build_limit_error
from models.errors import SmearscopeError
from models.images.decoding import check_length, check_readable, is_image
from models.images.pages import iter_pages
from models.runtime.threads import count_usable_cores

NamedBytes = tuple[str, bytes]

_decode_semaphore = threading.BoundedSemaphore(count_usable_cores())


def iter_field_images(files: Iterable[tuple[str, IO[bytes]]]) -> Iterator[NamedBytes]:
    """Yield lazily, so that memory does not grow with the number of fields."""
    field_count = total_bytes = 0
    contents = (entry for upload in files for entry in _iter_file_contents(*upload))
    for name, data in (page for file, content in contents for page in iter_pages(content, file)):
        field_count, total_bytes = field_count + 1, total_bytes + len(data)
        if field_count > MAX_FIELDS or total_bytes > MAX_SPECIMEN_BYTES:
            raise build_limit_error(name)
        with _decode_semaphore:
            check_readable(data, name)
        yield name, data
    if not field_count:
        raise SmearscopeError("there is no image among the files")


def _iter_file_contents(name: str, file: IO[bytes]) -> Iterator[NamedBytes]:
    is_zip, size = file.read(4) in ZIP_SIGNATURES, file.seek(0, os.SEEK_END)
    if not is_zip:
        check_length(size, name)
        file.seek(0)
    members = iter_zip_members(name, file, size) if is_zip else [(name, file.read())]
    for member, data in members:
        # A file that was named explicitly is not skipped because of its parent directories.
        relative_path = member.removeprefix(f"{name}/") if is_zip else PurePosixPath(name.replace("\\", "/")).name
        if not has_system_component(relative_path) or is_image(data):
            yield sanitize_name(member), data
