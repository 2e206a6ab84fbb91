"""Logs JSON lines to standard error. Records must contain no specimen ids or file names."""

import logging
import traceback
from typing import Any

from pythonjsonlogger.json import JsonFormatter

_ERROR_ONLY_LOGGERS = ("alembic", "celery", "kombu", "httpx", "httpcore", "tifffile", "python_multipart")


class _RedactingFormatter(JsonFormatter):
    def formatException(self, ei: Any) -> str:
        """Omit the exception's message, which could contain patient data."""
        return "".join([*traceback.format_tb(ei[2]), ei[0].__name__])


def configure_logging() -> None:
    handler = logging.StreamHandler()
    renamed_fields = {"levelname": "level", "name": "logger"}
    formatter = _RedactingFormatter(
        "{levelname}{name}{message}", style="{", rename_fields=renamed_fields, timestamp=True
    )
    formatter._skip_fields.add("color_message")
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _ERROR_ONLY_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
