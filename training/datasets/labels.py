"""Labelled boxes, whether they come from a COCO file or from the simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from models.taxonomy import ATTRIBUTES, BLOOD_CELLS, KINETOPLASTIDS, PLASMODIA, STAGES, AttributeValue
from models.types import Array

CATEGORIES = (*BLOOD_CELLS, "infected_cell", "plasmodium", *KINETOPLASTIDS)
UNKNOWN = -1


@dataclass(frozen=True)
class Annotation:
    category: str
    xyxy: tuple[float, float, float, float]
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    ignore: bool = False


@dataclass(frozen=True)
class Labels:
    """Parallel arrays with one row for each box. A label that was not given is UNKNOWN."""

    xyxy: Array
    category: Array
    morphology: Array
    stage: Array
    species: Array
    ignore: Array

    @classmethod
    def from_annotations(cls, annotations: Sequence[Annotation]) -> Self:
        morphology = [[_get_value_index(a, each.name, each.values) for each in ATTRIBUTES] for a in annotations]
        return cls(
            xyxy=np.array([a.xyxy for a in annotations], np.float32).reshape(-1, 4),
            category=np.array([CATEGORIES.index(a.category) for a in annotations], np.int64),
            morphology=np.array(morphology, np.int64).reshape(-1, len(ATTRIBUTES)),
            stage=np.array([_get_value_index(a, "stage", STAGES) for a in annotations], np.int64),
            species=np.array([_get_value_index(a, "species", PLASMODIA) for a in annotations], np.int64),
            ignore=np.array([a.ignore for a in annotations], bool),
        )

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(self, c.name), getattr(other, c.name)]) for c in fields(self)))

    def is_any(self, *categories: str) -> Array:
        return np.array([name in categories for name in CATEGORIES])[self.category]

    def select_confirmed(self, *categories: str) -> Self:
        return self[self.is_any(*categories) & ~self.ignore]

    def select_ignored(self, *categories: str) -> Self:
        return self[self.is_any(*categories) & self.ignore]

    def transform(self, affine: Array) -> Self:
        """Apply the 2x3 `affine`. Each new box bounds the old box's inscribed ellipse, so rotation does not grow it."""
        center = (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2 @ affine[:, :2].T + affine[:, 2]
        half_size = np.sqrt(((self.xyxy[:, 2:] - self.xyxy[:, :2]) / 2) ** 2 @ affine[:, :2].T ** 2)
        return replace(self, xyxy=np.hstack([center - half_size, center + half_size]).astype(np.float32))


def _get_value_index(annotation: Annotation, name: str, values: Sequence[AttributeValue]) -> int:
    return values.index(annotation.attributes[name]) if name in annotation.attributes else UNKNOWN
