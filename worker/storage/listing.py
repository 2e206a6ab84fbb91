"""Lists reports, newest first. Keyset pagination makes a page's cost independent of its depth."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, literal, or_, select, tuple_

from reporting.schema import Outcome, ReviewStatus
from reporting.specimen import OptionalText, Specimen, Status
from worker.storage.database import Database
from worker.storage.tables import UtcDateTime, specimens

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class ReportFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    specimen_id: OptionalText = Field(None, description="The whole id, exactly.")
    search: OptionalText = Field(None, description="A part of the specimen, patient or order id, in any letter case.")
    outcome: Outcome | None = None
    review_status: ReviewStatus | None = None
    since: date | None = Field(None, description="The first day of receipt, in UTC.")
    until: date | None = Field(None, description="The last day of receipt, in UTC.")
    limit: int = Field(50, ge=1, le=500)
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,17}-[0-9a-f]{32}$")] | None = Field(
        None, description="A page's `next`."
    )


class ReportSummary(Specimen):
    status: Status
    outcome: Outcome | None
    complete: bool
    review_status: ReviewStatus
    field_count: int
    unfinished_fields: int


class ReportPage(BaseModel):
    reports: list[ReportSummary]
    next: str | None = Field(description="The cursor of the next page, if there is one.")


def list_reports(database: Database, report_filter: ReportFilter) -> ReportPage:
    query = select(specimens).order_by(specimens.c.received_at.desc(), specimens.c.id.desc())
    with database.begin_read() as connection:
        rows = connection.execute(query.where(*_build_conditions(report_filter)).limit(report_filter.limit + 1)).all()
    reports = [ReportSummary.model_validate(row, from_attributes=True) for row in rows[: report_filter.limit]]
    if len(rows) <= report_filter.limit:
        return ReportPage(reports=reports, next=None)
    return ReportPage(reports=reports, next=f"{(reports[-1].received_at - _EPOCH) // _MICROSECOND}-{reports[-1].id}")


def _build_conditions(report_filter: ReportFilter) -> list[ColumnElement[Any]]:
    exact_values = report_filter.model_dump(include={"specimen_id", "outcome", "review_status"}, exclude_none=True)
    conditions = [specimens.c[name] == value for name, value in exact_values.items()]
    if report_filter.search:
        id_columns = (specimens.c.specimen_id, specimens.c.patient_id, specimens.c.order_id)
        conditions.append(or_(*(column.icontains(report_filter.search, autoescape=True) for column in id_columns)))
    if report_filter.since:
        conditions.append(specimens.c.received_at >= datetime.combine(report_filter.since, time.min, UTC))
    if report_filter.until:
        conditions.append(specimens.c.received_at <= datetime.combine(report_filter.until, time.max, UTC))
    if report_filter.cursor:
        microseconds, report_id = report_filter.cursor.split("-")
        cursor_values = literal(_EPOCH + int(microseconds) * _MICROSECOND, UtcDateTime), literal(report_id)
        conditions.append(tuple_(specimens.c.received_at, specimens.c.id) < tuple_(*cursor_values))
    return conditions
