"""Maps exceptions to JSON error responses whose `detail` names the cause."""

import logging
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from app.ingest.filenames import sanitize_name
from app.validation import format_validation_errors
from models.errors import BundleError, SmearscopeError
from reporting.formats.registry import UnfinishedReportError
from worker.errors import ConflictError, NotFoundError, StorageError

_STATUS_BY_EXCEPTION: dict[type, int] = {
    NotFoundError: 404,
    ConflictError: 409,
    UnfinishedReportError: 409,
    StorageError: 503,
    BundleError: 503,
}
_RETRY_AFTER_SECONDS = 30
_DESCRIPTION_BY_STATUS = {
    400: "The body is malformed or truncated.",
    401: "An API key is needed.",
    403: "With no API keys, only this machine's own programs and pages are served.",
    404: "No resource has this id.",
    409: "The request conflicts with the stored state.",
    413: "The request is too large.",
    422: "A file, a field or a parameter cannot be used. Nothing was stored.",
    503: "The disk or the queue is full, or the storage is unavailable. Nothing was stored; retry after Retry-After.",
}

logger = logging.getLogger(__name__)


class ErrorResponse(BaseModel):
    detail: str = Field(examples=["notes.pdf: not a JPEG, PNG, TIFF, BMP, WebP or HEIC image"])


def document_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorResponse, "description": _DESCRIPTION_BY_STATUS[status]} for status in statuses}


def build_error_response(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    retry_header = {"Retry-After": str(_RETRY_AFTER_SECONDS)} if status == 503 else {}
    return JSONResponse({"detail": sanitize_name(detail[:1000])}, status, retry_header | (headers or {}))


async def handle_exception(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return build_error_response(422, format_validation_errors(error.errors()))
    if isinstance(error, HTTPException):
        # FastAPI reports an OSError while spooling the body (a full disk) as a 400.
        if not isinstance(error.__cause__, OSError):
            return build_error_response(error.status_code, error.detail, dict(error.headers or {}))
        error = StorageError(f"the upload cannot be stored: {error.__cause__.strerror}")
    if isinstance(error, StorageError):
        logger.error("Request failed with a storage error: %s", error)
    return build_error_response(_STATUS_BY_EXCEPTION.get(type(error), 422), str(error))


EXCEPTION_HANDLERS: dict[Any, Any] = dict.fromkeys(
    (SmearscopeError, RequestValidationError, HTTPException), handle_exception
)
