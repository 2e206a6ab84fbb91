"""Copies a data directory while the service runs."""

import shutil
import tempfile
from pathlib import Path

from sqlalchemy import select

from models.errors import SmearscopeError
from worker.errors import NotFoundError
from worker.settings import Settings
from worker.storage.database import SQLITE_FILE
from worker.storage.repositories import Storage
from worker.storage.tables import fields


def create_backup(storage: Storage, data_dir: Path, output_directory: Path) -> tuple[int, int]:
    """Return the counts of copied and missing images. `output_directory` becomes a valid data directory."""
    if not storage.database.is_sqlite:
        raise SmearscopeError("`backup` supports only SQLite; for PostgreSQL, run pg_dump and then copy the images")
    partial_directory = output_directory.with_name(f"{output_directory.name}.partial")
    if output_directory.exists() or partial_directory.exists():
        raise SmearscopeError(f"{output_directory if output_directory.exists() else partial_directory} already exists")
    try:
        partial_directory.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise SmearscopeError(f"{output_directory} cannot be created: {error.strerror}") from None
    # Copy the database first: every image that it references is already stored, and is immutable.
    # VACUUM blocks writers, so write to the same disk and then move to the target, which may be slow.
    with tempfile.TemporaryDirectory(dir=data_dir) as staging_directory, storage.database.begin_read() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(Path(staging_directory) / SQLITE_FILE),))
        shutil.move(Path(staging_directory) / SQLITE_FILE, partial_directory)
    backup = Storage(Settings.model_construct(data_dir=partial_directory))
    with backup.database.begin_read() as connection:
        image_keys = connection.execute(select(fields.c.specimen, fields.c.position)).all()
    missing_count = 0
    for report_id, position in image_keys:
        try:
            backup.images.write_image(report_id, position, storage.images.read_image(report_id, position))
            backup.images.sync_directory(report_id)
        except NotFoundError:
            missing_count += 1
    backup.database.engine.dispose()
    partial_directory.rename(output_directory)
    return len(image_keys) - missing_count, missing_count
