"""The job queue, in the database. Each field is one job, claimed under a lease, with an attempt count."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, exists, func, select, update

from models.results import FieldResult
from reporting.specimen import Specimen
from worker.storage.counters import CounterRepository, CounterValues
from worker.storage.database import NOW, Database
from worker.storage.reports import load_record, update_summary
from worker.storage.tables import fields, specimens

MAX_ATTEMPTS = 5
_ATTEMPTS_EXHAUSTED = f"the analysis crashed or timed out in all {MAX_ATTEMPTS} attempts; see the workers' logs"

# Statements on the hot path are built once, because building one costs more than executing it.
_IS_PINNED_TO_WORKER = specimens.c.model_version == bindparam("worker_version")
_IS_CLAIMABLE = specimens.c.model_version.is_(None) | _IS_PINNED_TO_WORKER
_OWN_SPECIMEN = exists().where(specimens.c.id == fields.c.specimen).correlate(fields)
_SELECT_NEXT_FIELD = (
    select(fields.c.id)
    .where(fields.c.status == "queued", _OWN_SPECIMEN.where(_IS_CLAIMABLE))
    .order_by(fields.c.due, fields.c.id)
    .limit(1)
)
_CLAIM_FIELD = (
    update(fields)
    .where(fields.c.id == _SELECT_NEXT_FIELD.with_for_update(skip_locked=True).scalar_subquery())
    .where(fields.c.attempts <= bindparam("max_prior_attempts"))
    .values(status="running", attempts=fields.c.attempts + 1, lease_until=NOW + bindparam("lease"))
    .returning(fields)
)
_PIN_SPECIMEN = (
    update(specimens)
    .where(specimens.c.id == bindparam("report_id"), _IS_CLAIMABLE)
    .values(model_version=bindparam("worker_version"))
    .returning(specimens)
)
_UPDATE_LEASED_FIELD = (
    update(fields)
    .filter_by(specimen=bindparam("report_id"), position=bindparam("field_position"), attempts=bindparam("attempt"))
    .where(fields.c.status == "running", _OWN_SPECIMEN.where(_IS_PINNED_TO_WORKER))
    .returning(fields.c.specimen)
)
"""The attempt number and the model version are the fencing token: a worker that lost its lease updates no row."""
_DECREMENT_UNFINISHED = (
    update(specimens)
    .filter_by(id=bindparam("report_id"))
    .values(unfinished_fields=specimens.c.unfinished_fields - 1, status="running")
    .returning(specimens.c.unfinished_fields)
)
_COUNT_BY_STATUS = (
    select(fields.c.status, func.count())
    .where((fields.c.status == "queued") | (fields.c.status == "running"))
    .group_by(fields.c.status)
)


@dataclass(frozen=True)
class Job:
    attempt: int
    specimen: Specimen
    position: int
    filename: str
    sha256: str
    model_version: str

    @property
    def lease_parameters(self) -> dict[str, Any]:
        return {
            "report_id": self.specimen.id,
            "field_position": self.position,
            "attempt": self.attempt,
            "worker_version": self.model_version,
        }


class FieldQueue:
    """To avoid PostgreSQL deadlocks, rows are always locked in this order: fields, specimen, counters."""

    def __init__(self, database: Database, counters: CounterRepository) -> None:
        self._database, self._counters = database, counters

    def claim_job(self, model_version: str, lease_seconds: float, first_attempt_only: bool = False) -> Job | None:
        """Lease the next field that a worker with `model_version` may analyze, and pin its specimen to that version.

        The attempt is counted before the image is read, so an image that crashes workers is not retried forever.
        """
        version = {"worker_version": model_version}
        limits = {"lease": lease_seconds, "max_prior_attempts": 0 if first_attempt_only else MAX_ATTEMPTS}
        while True:
            with self._database.begin_write() as connection:
                if (field := connection.execute(_CLAIM_FIELD, version | limits).first()) is None:
                    return None
                if row := connection.execute(_PIN_SPECIMEN, version | {"report_id": field.specimen}).first():
                    specimen = Specimen.model_validate(row, from_attributes=True)
                    return Job(field.attempts, specimen, field.position, field.filename, field.sha256, model_version)
                # A concurrent claim pinned the specimen to another version.
                connection.rollback()

    def renew_lease(self, job: Job, lease_seconds: float) -> None:
        with self._database.begin_write() as connection:
            connection.execute(_UPDATE_LEASED_FIELD.values(lease_until=NOW + lease_seconds), job.lease_parameters)

    def complete_job(self, job: Job, result: FieldResult, stage_seconds: Mapping[str, float]) -> bool:
        """Store `result`, and return whether this was the specimen's last unfinished field."""
        increments: CounterValues = {("stage_seconds", stage): value for stage, value in stage_seconds.items()}
        increments |= {("stage_runs", stage): 1 for stage in stage_seconds}
        return self._finalize_field(
            _UPDATE_LEASED_FIELD,
            increments,
            **job.lease_parameters,
            status="done",
            findings=result.model_dump(mode="json"),
        )

    def fail_job(self, job: Job, error: str) -> bool:
        return self._finalize_field(_UPDATE_LEASED_FIELD, {}, **job.lease_parameters, status="failed", error=error)

    def requeue_job(self, job: Job) -> None:
        """Requeue after a storage error, without counting the attempt. The job goes last, so it blocks no other."""
        other_fields = fields.alias()
        latest_due = select(func.max(other_fields.c.due)).where(other_fields.c.status == "queued").scalar_subquery()
        values = {"status": "queued", "attempts": job.attempt - 1, "due": func.coalesce(latest_due + 1, fields.c.due)}
        with self._database.begin_write() as connection:
            connection.execute(_UPDATE_LEASED_FIELD.values(values), job.lease_parameters)

    def release_expired_leases(self) -> None:
        is_expired = (fields.c.status == "running") & (fields.c.lease_until < NOW)
        with self._database.begin_read() as connection:
            rows = connection.execute(select(fields.c.id, fields.c.attempts).where(is_expired)).all()
        for row in rows:
            is_same_lease = is_expired & (fields.c.id == row.id) & (fields.c.attempts == row.attempts)
            if row.attempts >= MAX_ATTEMPTS:
                self._finalize_field(
                    update(fields).where(is_same_lease).returning(fields.c.specimen),
                    {},
                    status="failed",
                    error=_ATTEMPTS_EXHAUSTED,
                )
                continue
            with self._database.begin_write() as connection:
                if connection.execute(update(fields).where(is_same_lease).values(status="queued")).rowcount:
                    self._counters.increment_counters(connection, {("retries", ""): 1})

    def count_unfinished_fields(self) -> Counter[str]:
        """Count by status: `queued` and `running`."""
        with self._database.begin_read() as connection:
            return Counter(dict(connection.execute(_COUNT_BY_STATUS).all()))

    def get_oldest_unfinished_time(self) -> datetime | None:
        query = select(specimens.c.received_at).where(specimens.c.outcome.is_(None), specimens.c.unfinished_fields > 0)
        with self._database.begin_read() as connection:
            return connection.scalar(query.order_by(specimens.c.received_at).limit(1))

    def _finalize_field(self, statement: Executable, increments: CounterValues, **values: Any) -> bool:
        with self._database.begin_write() as connection:
            if (report_id := connection.scalar(statement, values)) is None:
                return False
            outcome_increment = _decrement_unfinished_fields(connection, report_id)
            self._counters.increment_counters(
                connection, increments | {("fields", values["status"]): 1} | outcome_increment
            )
        return bool(outcome_increment)


def _decrement_unfinished_fields(connection: Connection, report_id: str) -> CounterValues:
    """The update locks the specimen's row, so exactly one worker sees the count reach zero."""
    if connection.scalar(_DECREMENT_UNFINISHED, {"report_id": report_id}):
        return {}
    report = load_record(connection, report_id).build_report()
    update_summary(connection, report)
    return {("outcomes", str(report.outcome)): 1}
