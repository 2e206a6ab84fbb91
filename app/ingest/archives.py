"""Reads ZIP archives, within limits that stop a decompression bomb."""

import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from app.ingest.filenames import has_system_component
from app.ingest.limits import MAX_FIELDS, MAX_SPECIMEN_BYTES, build_limit_error
from models.errors import UnreadableImageError
from models.images.decoding import check_length

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_MAX_COMPRESSION_RATIO = 50
_RATIO_EXEMPT_BYTES = 100_000_000


def iter_zip_members(name: str, file: IO[bytes], size: int) -> Iterator[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
            _check_central_directory(name, entries, size)
            for entry in entries:
                with archive.open(entry) as member:
                    yield f"{name}/{entry.filename}", member.read(entry.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError) as error:
        raise UnreadableImageError(name, f"the ZIP file is truncated or corrupt ({error})") from None


def _check_central_directory(name: str, entries: list[zipfile.ZipInfo], compressed_size: int) -> None:
    """Check the limits before extraction. No member is read beyond its declared size."""
    size = sum(entry.file_size for entry in entries)
    if not entries:
        raise UnreadableImageError(name, "the ZIP file is empty")
    if size > MAX_SPECIMEN_BYTES or sum(not has_system_component(entry.filename) for entry in entries) > MAX_FIELDS:
        raise build_limit_error(name)
    if size > max(_RATIO_EXEMPT_BYTES, _MAX_COMPRESSION_RATIO * compressed_size):
        raise UnreadableImageError(
            name, f"the ZIP file expands to more than the limit of {_MAX_COMPRESSION_RATIO} times its size"
        )
    for entry in entries:
        check_length(entry.file_size, f"{name}/{entry.filename}")
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableImageError(
                name, "the ZIP file has a password or an unusual compression; zip the photos plainly"
            )
