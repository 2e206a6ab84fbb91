"""Assembles the HTTP API and the page."""

import mimetypes
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Security
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from app.context import AppContext
from app.error_responses import EXCEPTION_HANDLERS, document_errors
from app.ingest.limits import MAX_FIELDS
from app.middleware.admission import AdmissionMiddleware
from app.middleware.authentication import AuthenticationMiddleware
from app.routes import deliveries, images, monitoring, reports, reviews, uploads

_PAGE_DIRECTORY = Path(__file__).parent / "page"
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
)


def create_api(context: AppContext, is_loopback_only: bool) -> FastAPI:
    api = FastAPIOffline(
        title="smearscope",
        summary="Finds malaria, Leishmania and trypanosomes in photos of a stained smear.",
        version=version("smearscope"),
        redoc_url=None,
        form_limits={"max_files": MAX_FIELDS},
        exception_handlers=EXCEPTION_HANDLERS,
        swagger_ui_parameters={"validatorUrl": None},
    )
    api.state.context = context
    api.add_middleware(AdmissionMiddleware, context=context)
    api.add_middleware(AuthenticationMiddleware, keys=context.storage.api_keys, is_loopback_only=is_loopback_only)
    # This only documents the key. A dependency would check it after the whole upload had been read.
    bearer_scheme = Security(HTTPBearer(auto_error=False, description="Needed once any API key has been created."))
    for module in (uploads, reports, reviews, images, deliveries):
        api.include_router(module.router, dependencies=[bearer_scheme], responses=document_errors(401, 403, 422, 503))
    api.include_router(monitoring.router)
    # Windows reads MIME types from the registry, which may map .js to text/plain.
    mimetypes.add_type("text/javascript", ".js")
    api.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    api.add_api_route("/", _get_index_page, include_in_schema=False)
    return api


async def _get_index_page() -> FileResponse:
    return FileResponse(_PAGE_DIRECTORY / "index.html", headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})
