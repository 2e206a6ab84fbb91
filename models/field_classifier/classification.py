"""The field classifier's output, which selects and configures a pipeline."""

from dataclasses import dataclass, field

import numpy as np

from models.predictors.detector import DetectorOutput
from models.preprocess.stain import TYPICAL_DENSITY
from models.preprocess.tiling import Tile
from models.rejections import RejectionCode
from models.results import ScaleSource
from models.taxonomy import Preparation
from models.types import Array


@dataclass(frozen=True)
class FieldClassification:
    """If `rejection` is set, the other attributes have their defaults."""

    preparation: Preparation | None = None
    cell_diameter: float = 0
    """The diameter of a red cell in the decoded image's pixels, whether or not the field has any."""
    cell_density: Array = field(default_factory=lambda: np.full(3, TYPICAL_DENSITY))
    """The optical density of a typical red cell, for each channel."""
    sharpness: float = 0
    rejection: RejectionCode | None = None
    scale_source: ScaleSource | None = None
    cached_tile: tuple[Tile, DetectorOutput] | None = None
    """The only tile of a small field, if the classifier has already run the detector on it."""
