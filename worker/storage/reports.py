"""Reads stored reports, and records their reviews."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import BindParameter, Connection, bindparam, insert, select, update

from reporting.build import build_report
from reporting.review import Review, ReviewRequest
from reporting.schema import Report
from reporting.specimen import FieldState, Specimen
from worker.errors import ConflictError, NotFoundError
from worker.storage.database import Database
from worker.storage.outbox import Outbox
from worker.storage.tables import fields, reviews, specimens

REPORT_NOT_FOUND = "no report has this id"

# Statements on the hot path are built once, because building one costs more than executing it.
_REPORT_ID: BindParameter[str] = bindparam("report_id")
_SELECT_SPECIMEN = select(specimens).filter_by(id=_REPORT_ID)
_SELECT_FIELDS = select(fields).filter_by(specimen=_REPORT_ID).order_by(fields.c.position)
_SELECT_REVIEWS = select(reviews.c.review).filter_by(specimen=_REPORT_ID).order_by(reviews.c.revision)
_SELECT_SIGNED_REPORT = (
    select(reviews.c.signed_report).filter_by(specimen=_REPORT_ID).order_by(reviews.c.revision.desc()).limit(1)
)
_UPDATE_SPECIMEN = update(specimens).filter_by(id=_REPORT_ID)
_SELECT_UNFINISHED_IDS = select(specimens.c.id).where(
    specimens.c.id.in_(bindparam("ids")), specimens.c.unfinished_fields > 0
)


@dataclass(frozen=True)
class SpecimenRecord:
    specimen: Specimen
    fields: list[FieldState]
    reviews: list[Review]

    def build_report(self, revision: int | None = None) -> Report:
        return build_report(self.specimen, self.fields, self.reviews[:revision])


class ReportRepository:
    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database, self._outbox = database, outbox

    def get_record(self, report_id: str) -> SpecimenRecord:
        with self._database.begin_read() as connection:
            return load_record(connection, report_id)

    def get_report(self, report_id: str, revision: int | None = None) -> Report:
        """Return a signed revision from its stored snapshot, so that no later release changes it."""
        query = (
            _SELECT_SIGNED_REPORT if revision is None else _SELECT_SIGNED_REPORT.where(reviews.c.revision == revision)
        )
        with self._database.begin_read() as connection:
            if signed_report := connection.scalar(query, {"report_id": report_id}):
                return Report.model_validate(signed_report)
            record = load_record(connection, report_id)
        if revision and revision > len(record.reviews):
            raise NotFoundError(f"this report's latest revision is {len(record.reviews)}")
        return record.build_report(revision)

    def get_field(self, report_id: str, field_number: int) -> FieldState:
        with self._database.begin_read() as connection:
            row = connection.execute(select(fields).filter_by(specimen=report_id, position=field_number - 1)).first()
        if row is None:
            raise NotFoundError("no report has this id and a field of this number")
        return FieldState.model_validate(row, from_attributes=True)

    def list_reviews(self, report_id: str) -> list[Review]:
        with self._database.begin_read() as connection:
            load_specimen(connection, report_id)
            return _load_reviews(connection, report_id)

    def filter_unfinished_ids(self, report_ids: Collection[str]) -> set[str]:
        with self._database.begin_read() as connection:
            return set(connection.scalars(_SELECT_UNFINISHED_IDS, {"ids": list(report_ids)}))

    def add_review(
        self,
        report_id: str,
        request: ReviewRequest,
        key_name: str | None,
        destinations: Sequence[str],
        preview: bool = False,
    ) -> Report:
        with self._database.begin_write() as connection:
            connection.execute(select(specimens.c.id).where(specimens.c.id == report_id).with_for_update())
            record = load_record(connection, report_id)
            _validate_review_request(record, request, preview)
            request_values = request.model_dump(exclude={"revision"})
            review = Review(**request_values, revision=request.revision + 1, at=datetime.now(UTC), key_name=key_name)
            report = build_report(record.specimen, record.fields, [*record.reviews, review])
            if not preview:
                signed_report = report.model_dump(mode="json") if review.sign_off else None
                row = {
                    "revision": review.revision,
                    "review": review.model_dump(mode="json"),
                    "signed_report": signed_report,
                }
                connection.execute(insert(reviews).values(specimen=report_id, **row))
                update_summary(connection, report)
                self._outbox.enqueue_deliveries(
                    connection, report_id, review.revision, destinations if review.sign_off else ()
                )
        return report


def load_record(connection: Connection, report_id: str) -> SpecimenRecord:
    rows = connection.execute(_SELECT_FIELDS, {"report_id": report_id}).all()
    if not rows:
        raise NotFoundError(REPORT_NOT_FOUND)
    states = [FieldState.model_validate(row, from_attributes=True) for row in rows]
    return SpecimenRecord(load_specimen(connection, report_id), states, _load_reviews(connection, report_id))


def load_specimen(connection: Connection, report_id: str) -> Specimen:
    row = connection.execute(_SELECT_SPECIMEN, {"report_id": report_id}).first()
    if row is None:
        raise NotFoundError(REPORT_NOT_FOUND)
    return Specimen.model_validate(row, from_attributes=True)


def lock_fields_and_specimen(connection: Connection, report_id: str) -> bool:
    """Lock the rows in the queue's lock order, and return whether the specimen exists."""
    connection.execute(select(fields.c.id).filter_by(specimen=report_id).order_by(fields.c.id).with_for_update())
    return bool(connection.scalar(select(specimens.c.id).filter_by(id=report_id).with_for_update()))


def update_summary(connection: Connection, report: Report) -> None:
    summary = report.model_dump(include={"status", "outcome", "complete", "review_status"})
    connection.execute(_UPDATE_SPECIMEN, summary | {"report_id": report.id})


def _load_reviews(connection: Connection, report_id: str) -> list[Review]:
    rows = connection.scalars(_SELECT_REVIEWS, {"report_id": report_id})
    return [Review.model_validate(row) for row in rows]


def _validate_review_request(record: SpecimenRecord, request: ReviewRequest, preview: bool) -> None:
    if any(field.status in ("queued", "running") for field in record.fields):
        raise ConflictError("the fields are still being examined")
    if request.revision != len(record.reviews):
        author = f", by {record.reviews[-1].reviewer}" if record.reviews else ""
        raise ConflictError(
            f"the report is at revision {len(record.reviews)}{author}; fetch it again before changing it"
        )
    if any(review.sign_off for review in record.reviews) and not preview:
        if not request.sign_off:
            raise ConflictError("the report is signed, so a change must come with sign_off, as a correction")
        if not request.changes and request.comment is None:
            raise ConflictError("the report is signed already, and this changes nothing")
