"""The inputs of a report: a specimen's details, and the state of each of its fields."""

import unicodedata
import uuid
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from models.results import FieldResult
from models.taxonomy import SpecimenType

Status = Literal["queued", "running", "done", "failed"]
_CONTROL_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")


def _validate_single_line(text: object) -> object:
    if not isinstance(text, str):
        return text
    if any(unicodedata.category(character) in _CONTROL_CATEGORIES for character in text.strip()):
        raise ValueError("must not contain line breaks or control characters")
    return text.strip() or None


def _normalize_decimal(text: object) -> object:
    return text.strip().replace(",", ".") or None if isinstance(text, str) else text


def _normalize_keyword(text: object) -> object:
    return text.strip().lower() or None if isinstance(text, str) else text


_BoundedText = Annotated[str, StringConstraints(max_length=200)]
_MicronsPerPixel = Annotated[float, Field(ge=0.005, le=5)]
SingleLineText = Annotated[_BoundedText, BeforeValidator(_validate_single_line)]
OptionalText = Annotated[_BoundedText | None, BeforeValidator(_validate_single_line)]
"""A single line of user input. A blank string becomes None."""


class SpecimenDetails(BaseModel):
    """The optional details that a lab submits with a specimen."""

    specimen_id: OptionalText = Field(
        None, description="The lab's own identifier for the specimen.", examples=["2027-00412"]
    )
    patient_id: OptionalText = Field(None, description="Forwarded to the LIMS.", examples=[None])
    order_id: OptionalText = Field(None, description="Forwarded to the LIMS.", examples=[None])
    specimen_type: Annotated[SpecimenType | None, BeforeValidator(_normalize_keyword)] = Field(
        None, description="If omitted, the field classifier determines it."
    )
    microns_per_pixel: Annotated[_MicronsPerPixel | None, BeforeValidator(_normalize_decimal)] = Field(
        None, description="If omitted, it is measured from the red cells.", examples=[0.117]
    )
    urgent: bool = Field(False, description="Queues it ahead of every non-urgent specimen.")


class Specimen(SpecimenDetails):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    received_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class FieldState(BaseModel):
    filename: str
    sha256: str
    status: Status
    findings: FieldResult | None = None
    error: str | None = None
