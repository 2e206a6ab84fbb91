import logging
import os
import signal
import ssl
import sys
import tempfile
from contextlib import closing, suppress

import uvicorn
from starlette.formparsers import MultiPartParser

from app.api import create_api
from app.context import AppContext
from app.middleware.authentication import is_loopback
from models.errors import SmearscopeError
from worker.executors.dispatcher import Dispatcher
from worker.lims.config import LimsConfig
from worker.lims.relay import OutboxRelay
from worker.logging_config import configure_logging
from worker.settings import Settings
from worker.storage.repositories import Storage

_SHUTDOWN_TIMEOUT_SECONDS = 60
_MAX_OPEN_FILES = 10_000
_SPOOL_THRESHOLD_BYTES = 128 * 1024

logger = logging.getLogger(__name__)


def run_server(settings: Settings, host: str, port: int) -> None:
    lims, storage = LimsConfig.load_file(settings.lims), Storage(settings)
    if not is_loopback(host) and all(key.revoked_at for key in storage.api_keys.list_keys()):
        raise SmearscopeError(f"will not listen on {host} with no API key: run `smearscope keys create NAME` first")
    _check_certificate(settings)
    _configure_upload_spooling(settings)
    # uvicorn re-raises the signal after shutdown. SystemExit unwinds the stack, so the worker finishes its fields.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    configure_logging()
    with closing(Dispatcher(settings, storage)) as dispatcher, closing(OutboxRelay(lims, storage)):
        if not is_loopback(host) and not settings.certificate:
            logger.warning("Keys and patient data are not encrypted: give a certificate, or use a TLS proxy")
        context = AppContext(settings, lims, storage, dispatcher, is_stopping=lambda: server.should_exit)
        config = uvicorn.Config(
            create_api(context, is_loopback(host)),
            host,
            port,
            lifespan="off",
            loop="asyncio",
            http="h11",
            ws="none",
            log_config=None,
            # A query string can contain a specimen id.
            access_log=False,
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.private_key,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        server: uvicorn.Server = uvicorn.Server(config)
        server.run()


def _check_certificate(settings: Settings) -> None:
    if settings.certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.certificate, settings.private_key)
        except OSError as error:
            raise SmearscopeError(
                f"the certificate {settings.certificate} and its key cannot be used: {error}"
            ) from None


def _configure_upload_spooling(settings: Settings) -> None:
    """Each uploaded file holds an open temporary file. The system's temp directory may be small, or a tmpfs."""
    tempfile.tempdir = str(settings.data_dir)
    MultiPartParser.spool_max_size = _SPOOL_THRESHOLD_BYTES
    if os.name == "posix":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE,
                (max(soft_limit, min(_MAX_OPEN_FILES, hard_limit if hard_limit > 0 else _MAX_OPEN_FILES)), hard_limit),
            )
