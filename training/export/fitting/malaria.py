"""Fits the malaria classifier's parameters and its operating point."""

from itertools import compress

import numpy as np
from scipy.stats import binomtest

from models.bundle.calibration import OperatingPoint
from models.bundle.parameters import MalariaParameters, TtaStep
from models.taxonomy import STAGES, Stage
from models.types import Array
from training.datasets.labels import UNKNOWN, Labels
from training.evaluation.malaria import MALARIA_CATEGORIES, group_by_slide, is_labelled, score_cells, select_uninfected
from training.evaluation.predictions import FieldPrediction
from training.export.fitting.operating_points import measure_operating_point
from training.export.fitting.thresholds import fit_precision_threshold
from training.export.raw_outputs import FittingInput, RawCells, RawField, find_host_cells

_THRESHOLDS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99)
FLAG_SCORE = _THRESHOLDS[0]
"""The first pass precedes the fit of the threshold, so it regards a cell as flagged from the lowest one."""
_F_BETA = 1.5
_F_SCORE_TOLERANCE = 1.0
_MAX_FALSE_PER_1000 = 0.5
_MAX_RAISED_THRESHOLD = 0.8
"""False cells that score higher are left to the slide's allowance, because removing them would cost too much recall."""
_MIN_FALSE_POSITIVE_RATES = {1: 5e-4, 0.1: 2e-4, 0.01: 5e-5}
"""Per red cell. Validation slides come mostly from labs that were trained on, and a new lab's have more artifacts."""
_UNSEEN_LAB_RATE_SLOPE = 6e-3
"""In a lab that was held out of training, the false-positive rate was about this times (1 - threshold)."""
_MIN_PER_CONTROL = 0.35
"""Controls overestimate on real slides, where platelets avoid red cells. Dirt does not, so the discount is bounded."""

_MIN_SAMPLE_SIZE = 20
_TTA_QUARTER_TURNS = (2, 1, 3)
_MIN_SCORE_CHANGE = 0.1
_TTA_PERCENTILES = (2.5, 97.5)
_STAGE_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)
_MIN_STAGE_PRECISION, _MIN_GAMETOCYTE_PRECISION = 0.5, 0.8
"""A gametocyte is excluded from the parasitemia, so a wrong one costs more."""
_HIGH_PRECISION_THRESHOLDS = (0.95, 0.98, 0.99, 0.995, 0.999)
_HIGH_PRECISION = 0.95


def fit_malaria_parameters(fitting_input: FittingInput) -> MalariaParameters:
    manifest = fitting_input.bundle.manifest
    initial, min_cell_score = manifest.parameters.malaria, manifest.parameters.detector.cell_candidate_threshold
    fields = [(field, cells[cells.confidence >= min_cell_score]) for field, cells in fitting_input.thin_fields]
    view_scores = np.concatenate([np.empty((0, 4)), *(cells.view_scores for _, cells in fields)])
    return MalariaParameters(
        tta_steps=fit_tta_steps(view_scores) or initial.tta_steps,
        stage_thresholds=initial.stage_thresholds | _fit_stage_thresholds(fields, manifest.classes.stages),
        high_precision_threshold=_fit_high_precision_threshold(fields) or initial.high_precision_threshold,
    )


def fit_tta_steps(view_scores: Array) -> list[TtaStep] | None:
    """Give each step the range of scores that holds 95% of the cells that the remaining rotations would still change.

    A cell changes if its mean score so far differs by over 0.1 from its mean over all four rotations. Cells that
    neither mean flags are disregarded.
    """
    steps, applied_turns, final_scores = [], [0], view_scores.mean(axis=1)
    for quarter_turns in _TTA_QUARTER_TURNS:
        scores = view_scores[:, applied_turns].mean(axis=1)
        will_change = (np.abs(scores - final_scores) > _MIN_SCORE_CHANGE) & (
            np.maximum(scores, final_scores) >= FLAG_SCORE
        )
        if will_change.sum() < _MIN_SAMPLE_SIZE:
            break
        min_score, max_score = np.percentile(scores[will_change], _TTA_PERCENTILES).round(3).tolist()
        steps.append(TtaStep(quarter_turns=quarter_turns, min_score=min_score, max_score=max_score))
        applied_turns.append(quarter_turns)
    return steps or None


def fit_malaria_operating_point(fields: list[FieldPrediction]) -> OperatingPoint | None:
    """Choose the lowest threshold whose F-score is near the best, because an unseen lab gets lower scores.

    Then raise it until uninfected slides have at most `_MAX_FALSE_PER_1000` false cells, because the F-score is
    dominated by infected slides and most specimens are uninfected. Return None if `fields` have no malaria labels.
    """
    fields = [field for field in fields if is_labelled(field)]
    metrics = [score_cells(fields, threshold) for threshold in _THRESHOLDS]
    if not metrics[0]["labels"]:
        return None
    recall, precision = np.array([(row["recall"], row["precision"] or 0) for row in metrics]).T
    f_score = (1 + _F_BETA**2) * recall * precision / (_F_BETA**2 * precision + recall).clip(1)
    threshold = min(compress(_THRESHOLDS, f_score >= f_score.max() - _F_SCORE_TOLERANCE))
    uninfected_fields = select_uninfected(fields)
    while (
        threshold < _MAX_RAISED_THRESHOLD
        and (score_cells(uninfected_fields, threshold)["false_per_1000"] or 0) > _MAX_FALSE_PER_1000
    ):
        threshold = _THRESHOLDS[_THRESHOLDS.index(threshold) + 1]
    uninfected_slides = group_by_slide(uninfected_fields)
    point = measure_operating_point(
        threshold,
        [
            [cell.confidence for field in slide for cell in field.select_candidates("malaria", threshold=0)]
            for slide in uninfected_slides
        ],
        [sum(field.findings.red_cells or 0 for field in slide) for slide in uninfected_slides],
        {
            fraction: max(min_rate, _UNSEEN_LAB_RATE_SLOPE * fraction * (1 - threshold))
            for fraction, min_rate in _MIN_FALSE_POSITIVE_RATES.items()
        },
    )
    _fit_slide_estimators(point, uninfected_fields)
    point.recall = _estimate_worst_recall(fields, threshold)
    return point


def _fit_slide_estimators(point: OperatingPoint, uninfected_fields: list[FieldPrediction]) -> None:
    """Set each level's false positives per near miss and per flagged control, from the pooled counts."""
    scores = np.array(
        [cell.confidence for field in uninfected_fields for cell in field.select_candidates("malaria", threshold=0)]
    )
    controls = [control for field in uninfected_fields for control in field.findings.control_scores]
    near_miss_count = (scores < point.threshold).sum()
    for level in point.false_positive_rates:
        false_count = (scores >= level.confidence).sum()
        level.per_near_miss = round(float(false_count / max(near_miss_count, _MIN_SAMPLE_SIZE)), 4)
        control_count = sum(control.weight for control in controls if control.confidence >= level.confidence)
        level.per_control = round(float(np.clip((false_count + 1) / (control_count + 1), _MIN_PER_CONTROL, 1)), 3)


def _estimate_worst_recall(fields: list[FieldPrediction], threshold: float) -> float:
    """Return the lowest 95% lower bound of a source's recall. Sources with few labels count only in the total."""
    sources = {field.image.source for field in fields}
    rows = [score_cells([field for field in fields if field.image.source == name], threshold) for name in sources]
    rows = [row for row in rows if row["labels"] >= _MIN_SAMPLE_SIZE] + [score_cells(fields, threshold)]
    bounds = (
        binomtest(round(row["recall"] / 100 * row["labels"]), row["labels"]).proportion_ci(method="wilson").low
        for row in rows
    )
    return max(0.01, round(float(min(bounds)), 2))


def match_malaria_labels(field: RawField, cells: RawCells) -> tuple[Labels, Array]:
    """Return the field's malaria labels, and whether each cell (rows) is near enough to host each (columns)."""
    labels = field.image.labels.select_confirmed(*MALARIA_CATEGORIES)
    return labels, find_host_cells(cells.xyxy, labels, field.cell_diameter)


def _fit_stage_thresholds(fields: list[tuple[RawField, RawCells]], stages: list[Stage]) -> dict[Stage, float]:
    """For each stage that is predicted often enough, return the lowest probability that reaches its precision."""
    true_stages, rows = [], []
    for field, cells in fields:
        labels, is_match = match_malaria_labels(field, cells)
        for label_stage, host_scores in zip(labels.stage, is_match.T * cells.malaria_score, strict=True):
            if label_stage != UNKNOWN and host_scores.max(initial=0) >= FLAG_SCORE:
                true_stages.append(STAGES[label_stage])
                rows.append(cells.stage_probabilities[host_scores.argmax()])
    probabilities, thresholds = np.reshape(rows, (-1, len(stages))), {}
    for index, stage in enumerate(stages):
        if (is_predicted := probabilities.argmax(axis=1) == index).sum() >= _MIN_SAMPLE_SIZE:
            min_precision = _MIN_GAMETOCYTE_PRECISION if stage == "gametocyte" else _MIN_STAGE_PRECISION
            is_correct = np.array(true_stages)[is_predicted] == stage
            thresholds[stage] = fit_precision_threshold(
                probabilities[is_predicted, index], is_correct, min_precision, _STAGE_THRESHOLDS
            )
    return thresholds


def _fit_high_precision_threshold(fields: list[tuple[RawField, RawCells]]) -> float | None:
    """Return the lowest score above which 95% of cells host a labelled parasite."""
    scores: list[float] = []
    is_infected: list[bool] = []
    for field, cells in fields:
        if field.image.complete_for.intersection(MALARIA_CATEGORIES):
            scores += cells.malaria_score.tolist()
            is_infected += [row.any() for row in match_malaria_labels(field, cells)[1]]
    if sum(is_infected) < _MIN_SAMPLE_SIZE:
        return None
    return fit_precision_threshold(np.array(scores), np.array(is_infected), _HIGH_PRECISION, _HIGH_PRECISION_THRESHOLDS)
