"""Authenticates each request before its body is read."""

import re
from ipaddress import ip_address

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.error_responses import build_error_response
from worker.errors import StorageError
from worker.storage.api_keys import ApiKeyRepository

_PUBLIC_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")
_PUBLIC_PREFIXES = ("/page/", "/static-offline-docs/")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")
_PRIVACY_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class AuthenticationMiddleware:
    def __init__(self, app: ASGIApp, keys: ApiKeyRepository, is_loopback_only: bool) -> None:
        self._app, self._keys = app, keys
        self._requires_key = not is_loopback_only or bool(keys.list_keys())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_privacy_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_PRIVACY_HEADERS)
            await send(message)

        await (await self._authenticate_request(HTTPConnection(scope)) or self._app)(
            scope, receive, send_with_privacy_headers
        )

    async def _authenticate_request(self, request: HTTPConnection) -> Response | None:
        path = request.scope["path"]
        is_public = path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES)
        if is_public and (self._requires_key or _is_local_request(request)):
            return None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        key = bearer if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
        try:
            has_keys, request.state.key_name = await run_in_threadpool(self._keys.authenticate_key, key.strip())
        except StorageError as error:
            # Omit StorageError details: the request is unauthenticated.
            return build_error_response(503, str(error).partition(":")[0])
        self._requires_key |= has_keys
        if self._requires_key:
            if is_public or request.state.key_name:
                return None
            return build_error_response(
                401, "send a valid API key, as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"}
            )
        if not _is_local_request(request):
            return build_error_response(
                403, "no API key exists, so only direct same-origin requests to a loopback address are allowed"
            )
        return None


def _is_local_request(request: HTTPConnection) -> bool:
    """Reject a non-loopback Host (DNS rebinding), a cross-origin request (CSRF), and a proxied request."""
    # Not `request.url`, which falls back to the server's address when it cannot parse Host.
    headers, host = request.headers, request.headers.get("host", "")
    is_embedded = (
        headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document"
    )
    return (
        is_loopback(re.sub(r":\d+$", "", host).removeprefix("[").removesuffix("]").lower())
        and headers.get("origin") in (None, f"{request.scope['scheme']}://{host}")
        and not is_embedded
        and not any(name in headers for name in _PROXY_HEADERS)
    )
