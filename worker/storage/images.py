"""Stores uploaded files unmodified, by report id and position. Client file names are never part of a path."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from worker.errors import NotFoundError, StorageError


class ImageStore(Protocol):
    def write_image(self, report_id: str, position: int, data: bytes) -> None: ...

    def sync_directory(self, report_id: str) -> None:
        """Make the images written for `report_id` durable."""

    def read_image(self, report_id: str, position: int) -> bytes: ...

    def delete_images(self, report_id: str) -> None: ...


class LocalImageStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        with _translate_errors():
            directory.mkdir(exist_ok=True)

    def write_image(self, report_id: str, position: int, data: bytes) -> None:
        with _translate_errors():
            (self._directory / report_id).mkdir(exist_ok=True)
            with (self._directory / report_id / str(position)).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())

    def sync_directory(self, report_id: str) -> None:
        """Call fsync on the directory entries. Windows cannot sync a directory."""
        for directory in (self._directory / report_id, self._directory) if os.name == "posix" else ():
            with _translate_errors():
                descriptor = os.open(directory, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def read_image(self, report_id: str, position: int) -> bytes:
        try:
            return (self._directory / report_id / str(position)).read_bytes()
        except FileNotFoundError:
            raise NotFoundError(f"the stored image of field {position + 1} is missing") from None

    def delete_images(self, report_id: str) -> None:
        with _translate_errors(), suppress(FileNotFoundError):
            shutil.rmtree(self._directory / report_id)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"the image directory cannot be used: {error.strerror}") from error
