"""Confidence intervals, detection limits, and the test of a specimen's count against false positives."""

import math
from collections import defaultdict
from collections.abc import Sequence

from models.bundle.calibration import FalsePositiveRate
from models.results import Candidate, FieldResult
from models.taxonomy import GROUP_OF, Group

_Z_95 = 1.959964
_SIGNIFICANCE_LEVEL = 0.01
_MIN_RED_CELL_EXPOSURE = 100
"""A field with only a few red cells has as many artefacts as any other."""
_CONTAMINATED_RATE, _MIN_CONTAMINATED_COUNT = 2e-3, 3


def compute_wilson_interval(count: int, total: int) -> tuple[float, float]:
    """Return the 95% interval of the proportion `count / total`."""
    center, denominator = count + _Z_95**2 / 2, total + _Z_95**2
    half_width = _Z_95 * math.sqrt(count * (total - count) / total + _Z_95**2 / 4)
    return max(0.0, (center - half_width) / denominator), min(1.0, (center + half_width) / denominator)


def compute_detection_limit(effective_sample_size: float) -> float:
    """Return the Poisson rate per cell or field at which 95% of searches flag a parasite.

    `effective_sample_size` is the number of cells or fields examined, times the recall.
    """
    return -math.log(0.05) / effective_sample_size


def compute_tail_probability(count: int, mean: float, shape: float) -> float:
    """Return P(X >= `count`) for a negative binomial: false positives cluster by slide, so Poisson is too narrow."""
    failure_probability = mean / (shape + mean)
    mass, cumulative = (1 - failure_probability) ** shape, 0.0
    for value in range(count):
        cumulative += mass
        mass *= failure_probability * (value + shape) / (value + 1)
    return max(0.0, 1 - cumulative)


def exceeds_false_positives(
    group: Group, fields: Sequence[FieldResult], flagged: Sequence[Sequence[Candidate]]
) -> bool:
    """Return whether, at any confidence level, more of `group` is flagged than false positives explain.

    `fields` are the counted fields that were searched for `group`. `flagged` holds, for each of them, its candidates
    above the threshold that no reviewer has rejected. Each preparation is tested with its own operating point.
    """
    indices_by_preparation = defaultdict(list)
    for index, field in enumerate(fields):
        indices_by_preparation[field.preparation].append(index)
    p_values = []
    for indices in indices_by_preparation.values():
        point = fields[indices[0]].calibration.operating_points[group]
        exposure = _compute_exposure(group, [fields[index] for index in indices])
        for level in point.false_positive_rates:
            count = sum(candidate.confidence >= level.confidence for index in indices for candidate in flagged[index])
            slide_estimate = _estimate_slide_false_positives(group, [fields[index] for index in indices], level)
            p_values.append(
                compute_tail_probability(count, max(level.rate * exposure, slide_estimate), point.dispersion)
            )
    return min(p_values) < _SIGNIFICANCE_LEVEL / len(p_values)


def is_contaminated(fields: Sequence[FieldResult]) -> bool:
    """Return whether the slide's own evidence predicts enough false infected cells to hide a light infection."""
    if not (searched := [field for field in fields if "malaria" in field.calibration.operating_points]):
        return False
    level = searched[0].calibration.operating_points["malaria"].false_positive_rates[0]
    expected_count = _estimate_slide_false_positives("malaria", searched, level)
    return expected_count >= max(_MIN_CONTAMINATED_COUNT, _CONTAMINATED_RATE * _compute_exposure("malaria", searched))


def _estimate_slide_false_positives(group: Group, fields: Sequence[FieldResult], level: FalsePositiveRate) -> float:
    """Return the larger of two estimates at `level`: from the near misses, and from the objects on bare glass."""
    near_miss_count = sum(
        GROUP_OF[candidate.organism] == group and not field.calibration.is_above_threshold(candidate)
        for field in fields
        for candidate in field.candidates
    )
    controls = [control for field in fields for control in field.control_scores] if group == "malaria" else []
    control_count = sum(control.weight for control in controls if control.confidence >= level.confidence)
    return max(level.per_near_miss * near_miss_count, level.per_control * control_count)


def _compute_exposure(group: Group, fields: Sequence[FieldResult]) -> float:
    """Return the amount examined, in the unit of `FalsePositiveRate.rate`."""
    if group == "malaria":
        return max(sum(field.red_cells or 0 for field in fields), _MIN_RED_CELL_EXPOSURE)
    return sum(field.searched_mm2 for field in fields)
