"""Routes that accept image uploads."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Form, Header, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from app.context import Context
from app.error_responses import document_errors
from app.ingest.uploads import NamedBytes, iter_field_images
from app.middleware.admission import get_scoped_idempotency_key
from app.routes.reports import WaitQuery
from reporting.build import build_report, filter_detections
from reporting.schema import Report
from reporting.specimen import Specimen, SpecimenDetails
from worker.errors import StorageError

router = APIRouter(responses=document_errors(400, 413))

IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,200}$", description="A repeat of the upload with this key gives the first one's report."),
]


class SpecimenForm(SpecimenDetails):
    # Reject unknown form fields, so that a misspelled specimen_id is not silently dropped.
    model_config = ConfigDict(extra="forbid")

    files: list[UploadFile] = Field(min_length=1, description="A photo of each field, or ZIP or TIFF files of several.")


class CutoutForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    files: list[UploadFile] = Field(min_length=1, description="Single red cells, cut out on black.")


class CutoutClassification(BaseModel):
    file: str = Field(examples=["cell-01.png"])
    infected_probability: float = Field(examples=[0.9931])


@router.post(
    "/analyze",
    status_code=202,
    response_model=Report,
    response_description="Stored and queued: the report so far. Location names where to fetch it.",
    responses={200: {"model": Report, "description": "Finished within `wait`."}} | document_errors(409),
)
async def analyze_specimen(
    form: Annotated[SpecimenForm, Form(media_type="multipart/form-data")],
    context: Context,
    request: Request,
    query: Annotated[WaitQuery, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Accepts the field images of one specimen, and stores them durably before responding."""
    specimen = Specimen(**form.model_dump(exclude={"files"}))
    key = idempotency_key and get_scoped_idempotency_key(request)
    add_specimen = context.storage.specimens.add_specimen
    report_id = await run_in_threadpool(
        add_specimen, specimen, _iter_uploaded_images(form.files), key, context.lims.preliminary_destinations
    )
    context.dispatcher.request_dispatch()
    await request.close()
    await context.report_waiter.wait_until_finished(report_id, query.wait)

    def build_response() -> Response:
        try:
            report = context.storage.reports.get_report(report_id)
        except StorageError:
            # The specimen is committed, and a 503 would mean that it is not.
            report = build_report(Specimen(**specimen.model_dump(exclude={"id"}), id=report_id), [])
        status, location = 200 if query.wait and report.is_finished else 202, {"Location": f"/reports/{report_id}"}
        return Response(filter_detections(report).model_dump_json(), status, location, "application/json")

    return await run_in_threadpool(build_response)


@router.post("/classify")
def classify_cutouts(
    form: Annotated[CutoutForm, Form(media_type="multipart/form-data")], context: Context
) -> list[CutoutClassification]:
    """Classifies single red cells for malaria. Nothing is stored."""
    return [
        CutoutClassification(file=name, infected_probability=context.cutout_classifier.predict_file(data, name))
        for name, data in _iter_uploaded_images(form.files)
    ]


def _iter_uploaded_images(files: list[UploadFile]) -> Iterator[NamedBytes]:
    return iter_field_images((file.filename or f"file {number}", file.file) for number, file in enumerate(files, 1))
