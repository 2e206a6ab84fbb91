"""Fits the score thresholds of the screening cascade."""

import math

import numpy as np

from models.bundle.parameters import ScreeningStage
from training.export.fitting.malaria import FLAG_SCORE
from training.export.fitting.thresholds import fit_recall_threshold
from training.export.raw_outputs import FittingInput

_MAX_MISS_RATE = 0.005
_THRESHOLD_BOUNDS = (0, 0.15)


def fit_screening_cascade(fitting_input: FittingInput) -> list[ScreeningStage]:
    """Keep at least 99.5% of the cells that the malaria classifier flags. The stages share the 0.5% equally."""
    parameters = fitting_input.bundle.manifest.parameters
    flagged_scores = [
        scores
        for _, cells in fitting_input.thin_fields
        for scores in cells.screening_scores[
            (cells.malaria_score >= FLAG_SCORE) & (cells.confidence >= parameters.detector.cell_candidate_threshold)
        ]
    ]
    stages = []
    for index, stage in enumerate(parameters.screening):
        stage_scores = np.array([scores[index] for scores in flagged_scores])
        threshold = fit_recall_threshold(
            stage_scores, 1 - _MAX_MISS_RATE / len(parameters.screening), _THRESHOLD_BOUNDS
        )
        if threshold is None:
            # The flagged cells are too few to raise the threshold, but any of them can lower it.
            threshold = math.floor(1e4 * float(stage_scores.min(initial=1))) / 1e4
            threshold = min(threshold, stage.score_threshold)
        stages.append(ScreeningStage(network=stage.network, score_threshold=threshold))
    return stages
