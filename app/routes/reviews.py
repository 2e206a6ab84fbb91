"""Routes for reviewing and signing off a report."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from app.context import Context, SanitizedId
from app.error_responses import document_errors
from reporting.build import filter_detections
from reporting.choices import Choices
from reporting.review import Review, ReviewRequest
from reporting.schema import Report

router = APIRouter()


class ReviewQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    preview: bool = Field(False, description="Gives the report that would result, and stores nothing.")
    min_confidence: float | None = Field(None, ge=0, le=1, description="Changes which detections are listed.")


@router.post("/reports/{id}/reviews", responses=document_errors(400, 404, 409, 413))
def add_review(
    id: SanitizedId, review: ReviewRequest, context: Context, request: Request, query: Annotated[ReviewQuery, Query()]
) -> Report:
    """Applies the changes, all or none. It answers 409 if someone else has changed the report since `revision`."""
    destinations = list(context.lims.destinations)
    report = context.storage.reports.add_review(id, review, request.state.key_name, destinations, query.preview)
    return filter_detections(report, query.min_confidence)


@router.get("/reports/{id}/reviews", responses=document_errors(404))
def get_reviews(id: SanitizedId, context: Context) -> list[Review]:
    """The report's review history, oldest first."""
    return context.storage.reports.list_reviews(id)


@router.get("/choices")
async def get_choices() -> Choices:
    """The values that a review can give."""
    return Choices()
