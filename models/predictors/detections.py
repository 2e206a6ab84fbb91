"""Detected objects, as parallel arrays with one row for each object."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from models.types import Array

MIN_CONFIDENCE = 0.05
"""Candidates below this score are not stored."""


@dataclass(frozen=True)
class Detections:
    xyxy: Array
    confidence: Array

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


@dataclass(frozen=True)
class CellDetections(Detections):
    class_name: Array
    is_counted: Array
    """False for a low score or a small fragment of a red cell. Such a cell is still classified."""

    @property
    def is_counted_red_cell(self) -> Array:
        return self.is_counted & (self.class_name == "red_cell")

    def select_counted(self, class_name: str) -> Self:
        return self[self.is_counted & (self.class_name == class_name)]


@dataclass(frozen=True)
class KinetoplastidDetections(Detections):
    class_scores: Array
    """One column for each of the manifest's `classes.kinetoplastids`."""
    morphology: Array
    """The probabilities of the values of each of the manifest's `classes.attributes`, concatenated."""
