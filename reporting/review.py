"""The schema of a review. Reviews are stored as JSON, so a new key needs a default."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from models.results import Box
from models.taxonomy import ATTRIBUTES, AttributeValue, Organism, Plasmodium, Stage
from reporting.specimen import SingleLineText

_ATTRIBUTE_VALUES = {attribute.name: attribute.values for attribute in ATTRIBUTES}
Comment = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^[\P{Cc}\n]*$")]


class Labels(BaseModel):
    """An omitted label keeps its value."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    stage: Stage | None = None
    species: Literal[Plasmodium, "undetermined"] | None = Field(
        None, description="For plasmodium. `undetermined` also makes a trypanosome Trypanosoma sp."
    )
    morphology: dict[str, AttributeValue] = Field({}, examples=[{"dot_count": 2}])

    @field_validator("morphology")
    @classmethod
    def _validate_morphology(cls, morphology: dict[str, AttributeValue]) -> dict[str, AttributeValue]:
        for name, value in morphology.items():
            if name not in _ATTRIBUTE_VALUES:
                raise ValueError(f"attribute {name!r} is not one of {', '.join(_ATTRIBUTE_VALUES)}")
            if value not in _ATTRIBUTE_VALUES[name]:
                raise ValueError(
                    f"{name} is {value!r}, but must be one of {', '.join(map(str, _ATTRIBUTE_VALUES[name]))}"
                )
        return morphology


class Amendment(Labels):
    detection: SingleLineText = Field(examples=["1-3"])
    verdict: Literal["accepted", "rejected", "undecided"] = Field("accepted", description="`undecided` reverts it.")
    organism: Organism | None = None


class Addition(Labels):
    """A parasite that the model missed."""

    field: int = Field(ge=1, description="The field's number, from 1.")
    box: Box
    organism: Organism


class _ReviewContent(BaseModel):
    reviewer: SingleLineText
    changes: list[Amendment | Addition] = Field([], max_length=10_000)
    comment: Comment | None = Field(None, description="Replaces the report's comment. An empty one removes it.")
    sign_off: bool = False


class ReviewRequest(_ReviewContent):
    model_config = ConfigDict(extra="forbid")

    revision: int = Field(ge=0, description="The report revision that the changes are based on.")


class Review(_ReviewContent):
    revision: int = Field(description="The report revision that this review created.")
    at: datetime
    key_name: str | None = Field(description="The name of the request's API key.")
