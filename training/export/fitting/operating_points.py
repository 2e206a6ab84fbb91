"""Measures an operating point's false-positive rates, and how false positives cluster by slide."""

import numpy as np

from models.bundle.calibration import FalsePositiveRate, OperatingPoint
from models.types import Array
from training.export.fitting.thresholds import round_to_significant_digits

UNCALIBRATED_POINT = OperatingPoint(
    threshold=0.5, false_positive_rates=[FalsePositiveRate(confidence=0.5, rate=1, per_control=1)]
)
"""Leaves scores unscaled, so that the pipeline can run before its calibration exists, and scores controls."""

_MIN_DISPERSION, _MAX_DISPERSION = 1, 2
"""Few slides estimate it poorly. Below 1, a parasitemia of 0.5% could not be distinguished from a dirty slide."""
_MIN_FALSE_POSITIVE_COUNT = 10


def measure_operating_point(
    threshold: float, false_scores_by_slide: list[list[float]], exposures: list[float], min_rates: dict[float, float]
) -> OperatingPoint:
    """`exposures` holds each slide's red cell count or searched area.

    For each key k of `min_rates`, a rate is measured at the confidence 1 - k * (1 - `threshold`).
    """
    rates = []
    for fraction, min_rate in min_rates.items():
        confidence = round(1 - (1 - threshold) * fraction, 4)
        false_count = count_scores_above(false_scores_by_slide, confidence).sum()
        rate = max(false_count / sum(exposures) if sum(exposures) else 0, min_rate)
        rates.append(FalsePositiveRate(confidence=confidence, rate=round_to_significant_digits(rate, 3)))
    dispersion = _estimate_dispersion(count_scores_above(false_scores_by_slide, threshold), exposures)
    return OperatingPoint(threshold=threshold, false_positive_rates=rates, dispersion=dispersion)


def count_scores_above(scores_by_slide: list[list[float]], threshold: float) -> Array:
    return np.array([sum(score >= threshold for score in scores) for scores in scores_by_slide])


def _estimate_dispersion(counts: Array, exposures: list[float]) -> float:
    """Use the method of moments. With too few false positives, return the conservative bound."""
    if counts.sum() < _MIN_FALSE_POSITIVE_COUNT:
        return _MIN_DISPERSION
    expected_counts = counts.sum() * np.array(exposures) / sum(exposures)
    excess_variance = max(((counts - expected_counts) ** 2 - expected_counts).sum(), 1e-9)
    return round(float(np.clip((expected_counts**2).sum() / excess_variance, _MIN_DISPERSION, _MAX_DISPERSION)), 2)
