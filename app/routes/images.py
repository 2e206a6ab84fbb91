"""Routes for field images, detection thumbnails and heat maps."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from app.context import AppContext, Context, SanitizedId
from app.error_responses import document_errors
from app.ingest.limits import MAX_FIELDS
from models.results import Box, Candidate
from models.types import Array
from reporting.build import filter_detections
from reporting.findings import assign_detection_ids
from reporting.images import render_field_jpeg, render_heat_map_png, render_thumbnail_jpeg
from worker.errors import NotFoundError

_DETECTION_NOT_FOUND = "this report has no detection with this id"

router = APIRouter(prefix="/reports/{id}", responses=document_errors(404))


class HeatMapQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["png", "json"] = "png"


class HeatMapGrid(BaseModel):
    box: Box = Field(description="What the grid covers, in pixels of the upright original. It may overhang the edge.")
    peak: tuple[float, float]
    values: list[list[int]] = Field(description="Rows from the top, from 0 to 255.")


def _document_binary_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}}


@router.get("/fields/{number}/image", response_class=Response, responses=_document_binary_response("image/jpeg"))
def get_field_image(
    id: SanitizedId, number: Annotated[int, Path(ge=1, le=MAX_FIELDS)], context: Context, annotated: bool = False
) -> Response:
    """The field as a JPEG, EXIF-rotated and at most 4,096 pixels long. `annotated` draws the counted detections."""
    context.storage.reports.get_field(id, number)
    rgb = _load_field_image(context, id, number)
    detections = (
        filter_detections(context.storage.reports.get_report(id)).images[number - 1].detections if annotated else []
    )
    return Response(render_field_jpeg(rgb, detections), media_type="image/jpeg")


@router.get(
    "/detections/{detection_id}/image", response_class=Response, responses=_document_binary_response("image/jpeg")
)
def get_thumbnail(id: SanitizedId, detection_id: str, context: Context) -> Response:
    """A square JPEG crop around one detection."""
    number, candidate = _find_candidate(context, id, detection_id)
    # A detection added on review exists only in the built report, which is slower to load.
    matches = (
        [candidate]
        if candidate
        else [
            detection for detection in context.storage.reports.get_report(id).detections if detection.id == detection_id
        ]
    )
    if not matches:
        raise NotFoundError(_DETECTION_NOT_FOUND)
    return Response(
        render_thumbnail_jpeg(_load_field_image(context, id, number), matches[0].box), media_type="image/jpeg"
    )


@router.get(
    "/detections/{detection_id}/heatmap", response_model=HeatMapGrid, responses=_document_binary_response("image/png")
)
def get_heat_map(
    id: SanitizedId, detection_id: str, context: Context, query: Annotated[HeatMapQuery, Query()]
) -> HeatMapGrid | Response:
    """Grad-CAM for a red cell that was flagged as infected, or scored just below the threshold."""
    number, candidate = _find_candidate(context, id, detection_id)
    if candidate is None:
        raise NotFoundError(_DETECTION_NOT_FOUND)
    if (heat_map := candidate.heat_map) is None:
        raise NotFoundError("this detection has no heat map: only infected red cells have one")
    if query.format == "json":
        return HeatMapGrid(box=heat_map.box, peak=heat_map.peak, values=heat_map.levels.tolist())
    return Response(render_heat_map_png(_load_field_image(context, id, number), heat_map), media_type="image/png")


def _find_candidate(context: AppContext, report_id: str, detection_id: str) -> tuple[int, Candidate | None]:
    """Return the field number, and the model's candidate with `detection_id` if there is one."""
    if not (match := re.fullmatch(r"([0-9]{1,4})-[0-9]+", detection_id)):
        raise NotFoundError(_DETECTION_NOT_FOUND)
    result = context.storage.reports.get_field(report_id, number := int(match[1])).findings
    finding = assign_detection_ids(number, result).get(detection_id) if result else None
    return number, finding.candidate if finding else None


def _load_field_image(context: AppContext, report_id: str, field_number: int) -> Array:
    """The caller must first check that the field exists: a cache entry can outlive its report."""
    if (rgb := context.load_image(report_id, field_number)) is None:
        raise NotFoundError("the stored image cannot be read")
    return rgb
