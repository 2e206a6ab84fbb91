"""Enforces body size, queue and disk limits, before reading the body where possible."""

import shutil

from fastapi.concurrency import run_in_threadpool
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.context import AppContext
from app.ingest.filenames import sanitize_name
from app.ingest.limits import MAX_SPECIMEN_BYTES
from worker.errors import StorageError

_MAX_MEGABYTES_BY_PATH = {"/analyze": MAX_SPECIMEN_BYTES // 10**6, "/classify": 200}
_DEFAULT_MAX_MEGABYTES = 5
_TAIL_BYTES = 1024


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, context: AppContext) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, limit_megabytes = (
            Headers(scope=scope),
            _MAX_MEGABYTES_BY_PATH.get(scope["path"], _DEFAULT_MAX_MEGABYTES),
        )
        size_error = HTTPException(413, f"the request is larger than the limit of {limit_megabytes:,} MB")
        content_length, received_bytes = int(headers.get("content-length", 0)), None
        boundary, tail = parse_options_header(headers.get("content-type"))[1].get(b"boundary"), b""

        async def receive_and_validate() -> Message:
            nonlocal received_bytes, tail
            if received_bytes is None:
                if content_length > limit_megabytes * 10**6:
                    raise size_error
                if scope["path"] == "/analyze":
                    await run_in_threadpool(
                        self._check_capacity, content_length, get_scoped_idempotency_key(HTTPConnection(scope))
                    )
            message = await receive()
            received_bytes = (received_bytes or 0) + len(body := message.get("body", b""))
            if received_bytes > limit_megabytes * 10**6:
                raise size_error
            if boundary and message["type"] == "http.request":
                tail = (tail + body[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                # Starlette silently drops a truncated last part, which would lose a field image.
                if not message.get("more_body") and b"\r\n--" + boundary + b"--" not in tail:
                    raise HTTPException(400, "the multipart body is truncated: it has no closing boundary")
            return message

        await self._app(scope, receive_and_validate, send)

    def _check_capacity(self, content_length: int, idempotency_key: str | None) -> None:
        settings, storage = self._context.settings, self._context.storage
        try:
            # A 503 means that nothing was stored, which is false for a retry of a stored upload.
            if idempotency_key and storage.specimens.find_by_idempotency_key(idempotency_key):
                return
            unfinished_count = storage.queue.count_unfinished_fields().total()
        except StorageError as error:
            raise HTTPException(503, str(error)) from None
        if unfinished_count >= settings.max_queued_fields:
            raise HTTPException(503, f"the queue is full: {unfinished_count:,} fields are waiting")
        # The upload is briefly on disk twice (spooled and stored), and the database needs space for results.
        if shutil.disk_usage(settings.data_dir).free < 2 * content_length + settings.min_free_megabytes * 10**6:
            raise HTTPException(503, "the disk is full; free some space, or delete old reports")


def get_scoped_idempotency_key(request: HTTPConnection) -> str | None:
    """Prefix the Idempotency-Key header with the API key's name, so that clients cannot collide."""
    key = request.headers.get("idempotency-key")
    return sanitize_name(f"{request.state.key_name or ''}:{key}") if key else None
