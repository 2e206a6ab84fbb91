"""Stores uploaded files in an S3-compatible bucket, which workers on several hosts can share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from worker.errors import NotFoundError, StorageError
from worker.settings import Settings


class S3ImageStore:
    def __init__(self, settings: Settings) -> None:
        config: Any = {"endpoint": settings.s3_endpoint} if settings.s3_endpoint else {}
        config |= {
            "region": settings.s3_region,
            "access_key_id": settings.s3_access_key,
            "secret_access_key": settings.s3_secret_key,
        }
        with _translate_errors():
            self._store = S3Store(
                settings.s3_bucket,
                prefix="images",
                config=config,
                client_options={"allow_http": True, "timeout": timedelta(minutes=2)},
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            )
            # Fail at startup on a wrong bucket or key; otherwise every image would be reported as missing.
            self._store.list_with_delimiter("none")

    def write_image(self, report_id: str, position: int, data: bytes) -> None:
        with _translate_errors():
            self._store.put(f"{report_id}/{position}", data, use_multipart=False)

    def sync_directory(self, report_id: str) -> None:
        """No-op: an acknowledged PUT is durable."""

    def read_image(self, report_id: str, position: int) -> bytes:
        with _translate_errors():
            try:
                return self._store.get(f"{report_id}/{position}").bytes().to_bytes()
            except FileNotFoundError:
                raise NotFoundError(f"the stored image of field {position + 1} is missing") from None

    def delete_images(self, report_id: str) -> None:
        with _translate_errors():
            self._store.delete([entry["path"] for entry in self._store.list(report_id).collect()])


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise StorageError(f"the S3 store cannot be used: {str(error).splitlines()[0][:300]}") from error
