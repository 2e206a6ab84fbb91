"""The result of analyzing one field.

It is stored as JSON, so a new attribute needs a default, and any other change a new schema version with a migration.
"""

import base64
import math
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, Field, model_validator

from models.bundle.calibration import Calibration
from models.bundle.migration import migrate_calibration
from models.rejections import RejectionCode
from models.taxonomy import Organism, Plasmodium, Preparation, Stage
from models.types import Array

Box = tuple[float, float, float, float]
ScaleSource = Literal["given", "red_cells"]


class HeatMap(BaseModel):
    """Grad-CAM, as a square grid over `box`, which may extend beyond the image."""

    box: Box
    grid: str
    """Base64 of the row-major uint8 values, scaled so that the maximum is 255."""

    @classmethod
    def from_array(cls, box: Box, heat: Array) -> Self:
        levels = (heat * (255 / max(heat.max(), 1e-6))).round().astype(np.uint8)
        return cls(box=box, grid=base64.b64encode(levels.tobytes()).decode())

    @property
    def levels(self) -> Array:
        values = np.frombuffer(base64.b64decode(self.grid), np.uint8)
        return values.reshape(math.isqrt(len(values)), -1)

    @property
    def peak(self) -> tuple[float, float]:
        top_left, bottom_right = np.reshape(self.box, (2, 2))
        x, y = (top_left + find_heat_map_peak(self.levels) * (bottom_right - top_left)).round(1).tolist()
        return x, y


def find_heat_map_peak(heat: Array) -> Array:
    """Return the maximum's xy as fractions of the map's size, with sub-cell precision."""
    upsampled = cv2.resize(heat.astype(np.float32), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    return (np.array(cv2.minMaxLoc(upsampled)[3]) + 0.5) / len(upsampled)


class Candidate(BaseModel):
    """A possible parasite, whether or not it reaches the operating threshold."""

    organism: Organism
    box: Box
    confidence: float
    stage: Stage | None = None
    plasmodium: dict[Plasmodium, float] | None = None
    """For an infected cell, the probability of each species."""
    heat_map: HeatMap | None = None
    species_certainty: float | None = None
    """For a kinetoplastid, the predicted species' fraction of all species' scores."""
    morphology: dict[str, list[float]] | None = None
    """For a kinetoplastid, the probability of each value of each attribute."""

    @property
    def morphology_vector(self) -> list[int] | None:
        if self.morphology is None:
            return None
        return [probabilities.index(max(probabilities)) for probabilities in self.morphology.values()]


class ControlScore(BaseModel):
    """The malaria score of an object from the slide's bare glass, pasted onto a healthy cell."""

    confidence: float
    weight: float
    """The expected number of such objects on the field's cells."""


class FieldResult(BaseModel):
    schema_version: Literal[2] = 2
    width: int
    height: int
    model_version: str
    device: str
    calibration: Calibration
    """For this preparation. Stored here so that a report does not change when the bundle does."""
    preparation: Preparation | None = None
    """None if the field was rejected."""
    rejection_code: RejectionCode | None = None
    """Version 1 results have only `rejection_reason`."""
    rejection_reason: str | None = None
    """The cause and its remedy."""
    note: str | None = None
    fingerprint: str | None = None
    """Identifies other images of the same view."""
    sharpness: float = 0
    cell_diameter: float | None = None
    """The diameter of a red cell in image pixels, as measured, given or assumed."""
    scale_source: ScaleSource | None = None
    """None where the scale was only assumed."""
    searched_mm2: float = 0
    red_cells: int | None = None
    """None where the field was not assessed for malaria."""
    white_cells: int | None = None
    platelets: int | None = None
    candidates: list[Candidate] = []
    control_scores: list[ControlScore] = []
    red_cell_boxes: list[list[float]] = Field([], exclude=True)
    """For evaluation only: they are too many to store."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, stored: Any) -> Any:
        """Version 1 has no `schema_version` or `preparation`, and always has the key `refusal`."""
        if not isinstance(stored, dict) or "refusal" not in stored:
            return stored
        return stored | {
            "calibration": migrate_calibration(stored["calibration"]),
            "preparation": None if stored["refusal"] else "tissue" if stored.get("red_cells") is None else "thin",
            "rejection_reason": stored["refusal"],
            "fingerprint": stored.get("view"),
        }

    def scale_coordinates(self, factor: float) -> None:
        """Convert from the coordinates of a reduced image to those of the original."""

        def scale_boxes(boxes: Any) -> Any:
            return (np.array(boxes) * factor).round(1).tolist()

        self.cell_diameter = self.cell_diameter and self.cell_diameter * factor
        self.red_cell_boxes = scale_boxes(self.red_cell_boxes)
        for candidate in self.candidates:
            candidate.box = tuple(map(min, scale_boxes(candidate.box), 2 * [float(self.width), float(self.height)]))  # type: ignore[assignment]
            if candidate.heat_map:
                candidate.heat_map.box = tuple(scale_boxes(candidate.heat_map.box))
