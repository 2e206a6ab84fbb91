"""Routes that list, get and delete reports."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from app.context import Context, SanitizedId
from app.error_responses import document_errors
from reporting.formats.registry import MEDIA_TYPES, Format, render_report
from reporting.schema import Report
from worker.storage.listing import ReportFilter, ReportPage, list_reports

router = APIRouter()


class WaitQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    wait: float = Field(0, ge=0, le=3600, description="Seconds to wait for the report to be finished.")


class ReportQuery(WaitQuery):
    format: Format = "json"
    min_confidence: float | None = Field(
        None, ge=0, le=1, description="Changes which detections are listed, never a count."
    )
    revision: int | None = Field(None, ge=0, le=10**6, description="An earlier one. 0 is the model's own.")


@router.get("/reports")
def list_report_summaries(context: Context, report_filter: Annotated[ReportFilter, Query()]) -> ReportPage:
    """A page of report summaries, newest first."""
    return list_reports(context.storage.database, report_filter)


@router.get(
    "/reports/{id}",
    response_model=Report,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}} | document_errors(404, 409),
)
async def get_report(id: SanitizedId, context: Context, query: Annotated[ReportQuery, Query()]) -> Response:
    """The current report. Until its `status` is `done` or `failed`, only `json` and `text` are available."""
    await context.report_waiter.wait_until_finished(id, query.wait)
    report = await run_in_threadpool(context.storage.reports.get_report, id, query.revision)
    load_image = partial(context.storage.load_image, id)
    content = await run_in_threadpool(
        render_report, report, query.format, context.lims, load_image, query.min_confidence
    )
    attachment_header = {"Content-Disposition": f'attachment; filename="smear-{report.id[:8]}.{query.format}"'}
    return Response(
        content,
        media_type=MEDIA_TYPES[query.format],
        headers=attachment_header if query.format in ("pdf", "csv", "hl7") else {},
    )


@router.delete("/reports/{id}", status_code=204, responses=document_errors(404))
def delete_report(id: SanitizedId, context: Context) -> None:
    """Permanently deletes the report, with its images, its reviews and its undelivered messages."""
    context.storage.specimens.delete_specimen(id)
    context.load_image.cache_clear()
