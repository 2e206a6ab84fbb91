"""Threshold searches that several predictors share."""

from collections.abc import Sequence

import numpy as np

from models.types import Array

_UNSEEN_LAB_MARGIN = 0.5
"""Scores are lower in a lab that was not trained on, and what a recall threshold discards cannot be recovered."""


def fit_recall_threshold(
    positive_scores: Array, min_recall: float, bounds: tuple[float, float], margin: float = _UNSEEN_LAB_MARGIN
) -> float | None:
    """Return `margin` times the highest threshold that keeps `min_recall` of `positive_scores`, clipped to `bounds`.

    Return None if the scores are too few for even one to be missed, since their minimum would only be noise.
    """
    allowed_miss_count = int(round((1 - min_recall) * len(positive_scores), 6))
    if not allowed_miss_count:
        return None
    threshold = margin * np.sort(positive_scores)[allowed_miss_count]
    return round_to_significant_digits(np.clip(threshold, *bounds), 2)


def fit_precision_threshold(
    scores: Array, is_correct: Array, min_precision: float, thresholds: Sequence[float]
) -> float:
    """Return the first of the ascending `thresholds` at which precision is `min_precision`, or else the last."""
    for threshold in thresholds:
        if is_correct[scores >= threshold].sum() >= min_precision * (scores >= threshold).sum():
            return threshold
    return thresholds[-1]


def round_to_significant_digits(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")
