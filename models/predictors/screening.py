"""The screening cascade: small networks that discard healthy cells before the malaria classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from models.preprocess.cell_crops import crop_cells
from models.runtime.model import BatchConfig, BatchShape, Model, Outputs
from models.runtime.model_loader import ModelLoader
from models.types import Array

_FIRST_STAGE_BATCH_CONFIG = BatchConfig(fixed_shapes=(BatchShape(512),), cpu_batch_size=32)
_LATER_STAGE_BATCH_CONFIG = BatchConfig(fixed_shapes=(BatchShape(128),), cpu_batch_size=32)


@dataclass(frozen=True)
class ScreeningPredictor:
    model: Model
    score_threshold: float

    @classmethod
    def load_cascade(cls, loader: ModelLoader) -> list[Self]:
        return [
            cls(
                loader.load_model(stage.network, _LATER_STAGE_BATCH_CONFIG if index else _FIRST_STAGE_BATCH_CONFIG),
                stage.score_threshold,
            )
            for index, stage in enumerate(loader.manifest.parameters.screening)
        ]

    def predict(self, image: Array, centers: Array) -> Array:
        """Return the infection score of the cell at each of `centers`, which must not be empty."""
        return self.postprocess(self.infer(self.preprocess(image, centers)))

    def preprocess(self, image: Array, centers: Array) -> Array:
        return crop_cells(image, centers, self.model.input_size)

    def infer(self, crops: Array) -> Outputs:
        return self.model.run(crops)

    def postprocess(self, outputs: Outputs) -> Array:
        return outputs["infected"]


def screen_cells(cascade: Sequence[ScreeningPredictor], image: Array, centers: Array) -> tuple[Array, Array]:
    """Return each cell's score from the last stage that it reached, and whether it passed every stage."""
    scores, is_passed = np.zeros(len(centers)), np.ones(len(centers), bool)
    for stage in cascade:
        if is_passed.any():
            scores[is_passed] = stage.predict(image, centers[is_passed])
            is_passed &= scores >= stage.score_threshold
    return scores, is_passed
