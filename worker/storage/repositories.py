"""Opens the database and the image store, and the repositories over them."""

import tempfile
from contextlib import suppress

from models.errors import SmearscopeError, UnreadableImageError
from models.images.decoding import decode_image
from models.types import Array
from worker.errors import NotFoundError, StorageError
from worker.queue import FieldQueue
from worker.settings import Settings
from worker.storage.api_keys import ApiKeyRepository
from worker.storage.counters import CounterRepository
from worker.storage.database import Database
from worker.storage.heartbeats import HeartbeatRepository
from worker.storage.images import ImageStore, LocalImageStore
from worker.storage.outbox import Outbox
from worker.storage.reports import ReportRepository
from worker.storage.specimens import SpecimenRepository


class Storage:
    def __init__(self, settings: Settings) -> None:
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=settings.data_dir).close()
        except OSError as error:
            raise StorageError(f"the data directory {settings.data_dir} cannot be used: {error.strerror}") from None
        self.database = Database(settings.data_dir, settings.database_url)
        self.images = _open_image_store(settings)
        self.outbox = Outbox(self.database)
        self.specimens = SpecimenRepository(self.database, self.images, self.outbox)
        self.reports = ReportRepository(self.database, self.outbox)
        self.counters = CounterRepository(self.database)
        self.queue = FieldQueue(self.database, self.counters)
        self.api_keys = ApiKeyRepository(self.database)
        self.heartbeats = HeartbeatRepository(self.database)

    def load_image(self, report_id: str, field_number: int) -> Array | None:
        """Return None for a missing or corrupt image, so that the rest of its report can still be rendered."""
        with suppress(NotFoundError, UnreadableImageError, OSError):
            return decode_image(self.images.read_image(report_id, field_number - 1), "")
        return None


def _open_image_store(settings: Settings) -> ImageStore:
    if settings.s3_bucket is None:
        return LocalImageStore(settings.data_dir / "images")
    try:
        from worker.storage.s3_images import S3ImageStore
    except ModuleNotFoundError:
        raise SmearscopeError("S3 needs its client: install smearscope[cluster]") from None
    return S3ImageStore(settings)
