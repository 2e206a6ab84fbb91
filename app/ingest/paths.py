"""Expands a command's PATH arguments to files."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from app.ingest.filenames import is_system_file
from models.errors import SmearscopeError, UnreadableImageError
from models.images.decoding import MAX_BYTES


def list_files(paths: list[Path]) -> list[Path]:
    """Include every file regardless of its suffix, because skipping an image could miss an infection."""
    files = []
    for path in paths:
        try:
            path_files = list(_walk_files(path, set()))
        except OSError as error:
            raise SmearscopeError(f"{error.filename}: {error.strerror}") from None
        if not path_files:
            raise SmearscopeError(f"{path}: the directory contains no files")
        files += path_files
    return files


def iter_open_files(files: Iterable[Path]) -> Iterator[tuple[str, IO[bytes]]]:
    for path in files:
        try:
            file = path.open("rb")
        except OSError as error:
            raise UnreadableImageError(str(path), error.strerror or "the file cannot be read") from None
        with file:
            yield str(path), file if file.seekable() else io.BytesIO(file.read(MAX_BYTES + 1))


def _walk_files(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Unlike rglob, follow symlinks and raise on an unreadable directory."""
    if not path.is_dir():
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        for entry in sorted(path.iterdir()):
            if not is_system_file(entry.name):
                yield from _walk_files(entry, visited)
