"""Adds and deletes specimens atomically, across the database and the image store."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, insert, select
from sqlalchemy.exc import IntegrityError

from models.bundle.loader import compute_sha256
from reporting.specimen import Specimen, SpecimenDetails
from worker.errors import ConflictError, NotFoundError, StorageError
from worker.storage.database import NOW, Database
from worker.storage.images import ImageStore
from worker.storage.outbox import Outbox
from worker.storage.reports import REPORT_NOT_FOUND, load_record, lock_fields_and_specimen
from worker.storage.tables import deliveries, fields, loose_images, reviews, specimens

_UPLOAD_TIMEOUT_SECONDS = 3600
_DELAY_PER_FIELD_SECONDS = 5
_URGENT_ADVANCE_SECONDS = 7 * 86400
_INSERT_ORPHAN_MARKER = insert(loose_images).values(discard_after=NOW + _UPLOAD_TIMEOUT_SECONDS)
_DELETE_ORPHAN_MARKER = delete(loose_images).filter_by(specimen=bindparam("report_id"))
_INSERT_SPECIMEN, _INSERT_FIELDS = insert(specimens), insert(fields).values(status="queued", attempts=0)


class SpecimenRepository:
    def __init__(self, database: Database, images: ImageStore, outbox: Outbox) -> None:
        self._database, self._images, self._outbox = database, images, outbox

    def add_specimen(
        self,
        specimen: Specimen,
        files: Iterable[tuple[str, bytes]],
        idempotency_key: str | None = None,
        preliminary_destinations: Sequence[str] = (),
    ) -> str:
        """Return the report's id once the specimen is durable. On an exception, nothing is stored."""
        with self._database.begin_write() as connection:
            connection.execute(_INSERT_ORPHAN_MARKER, {"specimen": specimen.id})
        field_rows: list[dict[str, Any]] = []
        try:
            for position, (filename, data) in enumerate(files):
                self._images.write_image(specimen.id, position, data)
                field_rows.append({"position": position, "filename": filename, "sha256": compute_sha256(data)})
            self._images.sync_directory(specimen.id)
            self._insert_rows(specimen, field_rows, idempotency_key, preliminary_destinations)
        except Exception as error:
            # If the commit succeeded and only its acknowledgement was lost, the marker is gone and the images stay.
            with suppress(StorageError):
                self._delete_marked_images(loose_images.c.specimen == specimen.id)
            if isinstance(error, IntegrityError) and idempotency_key:
                return self._resolve_duplicate_upload(idempotency_key, specimen, field_rows)
            raise
        return specimen.id

    def find_by_idempotency_key(self, idempotency_key: str) -> str | None:
        with self._database.begin_read() as connection:
            return connection.scalar(select(specimens.c.id).where(specimens.c.idempotency_key == idempotency_key))

    def delete_specimen(self, report_id: str) -> None:
        with self._database.begin_write() as connection:
            if not lock_fields_and_specimen(connection, report_id):
                raise NotFoundError(REPORT_NOT_FOUND)
            for table in (fields, reviews, deliveries):
                connection.execute(delete(table).where(table.c.specimen == report_id))
            connection.execute(delete(specimens).where(specimens.c.id == report_id))
            connection.execute(insert(loose_images).values(specimen=report_id, discard_after=0))
        with suppress(StorageError):
            self._delete_marked_images(loose_images.c.specimen == report_id)

    def delete_orphaned_images(self) -> None:
        """Delete the images left by an upload or a deletion that a crash interrupted."""
        self._delete_marked_images(loose_images.c.discard_after < NOW)

    def _insert_rows(
        self,
        specimen: Specimen,
        field_rows: list[dict[str, Any]],
        idempotency_key: str | None,
        preliminary_destinations: Sequence[str],
    ) -> None:
        # Shortest job first, with aging so that a large specimen does not starve.
        due = (
            specimen.received_at.timestamp()
            + _DELAY_PER_FIELD_SECONDS * len(field_rows)
            - _URGENT_ADVANCE_SECONDS * specimen.urgent
        )
        initial_state = {
            "field_count": len(field_rows),
            "unfinished_fields": len(field_rows),
            "status": "queued",
            "complete": False,
        }
        with self._database.begin_write() as connection:
            if not connection.execute(_DELETE_ORPHAN_MARKER, {"report_id": specimen.id}).rowcount:
                raise StorageError(f"upload {specimen.id} exceeded the {_UPLOAD_TIMEOUT_SECONDS} s timeout")
            row = (
                specimen.model_dump()
                | initial_state
                | {"idempotency_key": idempotency_key, "review_status": "preliminary"}
            )
            connection.execute(_INSERT_SPECIMEN, row)
            connection.execute(
                _INSERT_FIELDS, [field_row | {"specimen": specimen.id, "due": due} for field_row in field_rows]
            )
            self._outbox.enqueue_deliveries(connection, specimen.id, 0, preliminary_destinations)

    def _resolve_duplicate_upload(
        self, idempotency_key: str, specimen: Specimen, field_rows: list[dict[str, Any]]
    ) -> str:
        report_id = self.find_by_idempotency_key(idempotency_key) or ""
        with self._database.begin_read() as connection:
            existing = load_record(connection, report_id)
        has_same_details = all(
            getattr(existing.specimen, name) == getattr(specimen, name) for name in SpecimenDetails.model_fields
        )
        if not has_same_details or [field.sha256 for field in existing.fields] != [row["sha256"] for row in field_rows]:
            raise ConflictError("this Idempotency-Key was used for another upload, with different files or details")
        return existing.specimen.id

    def _delete_marked_images(self, condition: ColumnElement[bool]) -> None:
        with self._database.begin_read() as connection:
            report_ids = connection.scalars(select(loose_images.c.specimen).where(condition)).all()
        for report_id in report_ids:
            with self._database.begin_write() as connection:
                if connection.execute(_DELETE_ORPHAN_MARKER, {"report_id": report_id}).rowcount:
                    self._images.delete_images(report_id)
