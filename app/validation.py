from collections.abc import Iterable, Mapping
from typing import Any


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format Pydantic's errors as one line of `field: message` pairs."""
    fields_and_messages = (
        (next((part for part in reversed(error["loc"]) if isinstance(part, str)), "input"), error["msg"])
        for error in errors
    )
    return "; ".join(f"{name[:60]}: {message}" for name, message in fields_and_messages)
