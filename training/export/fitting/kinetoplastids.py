"""Fits the kinetoplastid predictor's parameters, and the operating points of its organism groups.

Real kinetoplastids are too few to fit to alone, so simulated ones are added.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

from models.box_ops import boxes_contain_points, compute_iou, get_box_centers
from models.bundle.calibration import OperatingPoint
from models.bundle.parameters import KinetoplastidParameters
from models.predictors.detections import MIN_CONFIDENCE
from models.taxonomy import GROUP_OF, KINETOPLASTIDS, Group
from models.types import Array
from training.datasets.labels import CATEGORIES
from training.evaluation.kinetoplastids import find_false_positives, label_candidates, label_species_calls
from training.evaluation.malaria import group_by_slide
from training.evaluation.predictions import FieldPrediction
from training.export.fitting.operating_points import UNCALIBRATED_POINT, count_scores_above, measure_operating_point
from training.export.fitting.thresholds import fit_precision_threshold, fit_recall_threshold
from training.export.raw_outputs import FittingInput, RawField, RawProposals

_MIN_MATCH_IOU = 0.3
_MIN_SAMPLE_SIZE = 10
_MIN_PROPOSAL_RECALL = 0.99
_PROPOSAL_THRESHOLD_BOUNDS = (MIN_CONFIDENCE, 0.2)
_ENSEMBLE_WEIGHT_BOUNDS = (0.25, 0.75)
"""Neither network decides alone: validation has too few labs to show where each of them fails."""
_BOX_WEIGHTS = np.linspace(0, 1, 5)

_THRESHOLDS = np.arange(0.1, 0.96, 0.025).round(3)
_MAX_FALSE_POSITIVES_PER_FIELD = 0.01
_MIN_THRESHOLDS = {"trypanosoma": 0.15}
"""Validation allows lower thresholds, but a new lab's slides have more artifacts."""
_MIN_FALSE_POSITIVE_RATES = {1: 0.7, 0.1: 0.15}
"""Per square millimeter."""
_SPECIES_THRESHOLDS = (0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 1.0)
"""The certainty is the mean of two networks' probabilities, so even the lowest needs both to agree."""
_MIN_SIMULATED_SPECIES_PRECISION = 0.99


@dataclass(frozen=True)
class _MatchedProposals(RawProposals):
    """The highest-scoring proposal of each labelled parasite that has one."""

    label_xyxy: Array
    organism: Array
    is_simulated: Array


def fit_kinetoplastid_parameters(fitting_input: FittingInput) -> KinetoplastidParameters:
    initial = fitting_input.bundle.manifest.parameters.kinetoplastids
    fields = [(field, field.proposals) for field in fitting_input.fields if field.proposals]
    if not fields:
        return initial
    positives = _MatchedProposals.concatenate([_match_proposals(*pair) for pair in fields])
    negatives = RawProposals.concatenate([_select_false_proposals(*pair) for pair in fields])
    proposal_threshold = fit_recall_threshold(positives.confidence, _MIN_PROPOSAL_RECALL, _PROPOSAL_THRESHOLD_BOUNDS)
    box_weights = {
        organism: _fit_box_weight(matches)
        for organism in initial.detector_box_weights
        if len(matches := positives[positives.organism == organism]) >= _MIN_SAMPLE_SIZE
    }
    return KinetoplastidParameters(
        proposal_threshold=proposal_threshold or initial.proposal_threshold,
        ensemble_weight=_fit_ensemble_weight(positives, negatives) or initial.ensemble_weight,
        detector_box_weights=initial.detector_box_weights | box_weights,
    )


def fit_kinetoplastid_operating_point(
    fields: list[FieldPrediction], simulated_fields: list[FieldPrediction], group: Group
) -> OperatingPoint:
    """Fit Platt scaling, then choose the lowest threshold that gives at most one false positive in 100 real fields."""
    organisms = [organism for organism in KINETOPLASTIDS if GROUP_OF[organism] == group]
    fields = [field for field in fields if field.image.complete_for.issuperset(organisms)]
    scaling, slides = _fit_platt_scaling(*label_candidates(fields + simulated_fields, group)), group_by_slide(fields)
    false_scores_by_slide = [
        scaling.calibrate_score(
            np.array([box.confidence for field in slide for box in find_false_positives(field, group, threshold=0)])
        ).tolist()
        for slide in slides
    ]
    allowed_thresholds = [
        threshold
        for threshold in _THRESHOLDS[_MIN_THRESHOLDS.get(group, 0) <= _THRESHOLDS]
        if count_scores_above(false_scores_by_slide, threshold).sum() <= _MAX_FALSE_POSITIVES_PER_FIELD * len(fields)
    ]
    threshold = float(min(allowed_thresholds, default=_THRESHOLDS[-1]))
    searched_areas = [sum(field.findings.searched_mm2 for field in slide) for slide in slides]
    point = measure_operating_point(threshold, false_scores_by_slide, searched_areas, _MIN_FALSE_POSITIVE_RATES)
    point.slope, point.intercept = scaling.slope, scaling.intercept
    if len(organisms) > 1:
        point.species_threshold = _fit_species_threshold(fields, simulated_fields, group)
    label_count = sum(len(field.image.labels.select_confirmed(*organisms)) for field in fields)
    if label_count >= _MIN_SAMPLE_SIZE:
        scores, is_true = label_candidates(fields, group)
        found_count = (point.calibrate_score(scores[is_true]) >= threshold).sum()
        point.recall = float(np.clip(round(found_count / label_count, 2), 0.01, 1))
    return point


def _fit_species_threshold(
    fields: list[FieldPrediction], simulated_fields: list[FieldPrediction], group: Group
) -> float:
    """Return the lowest threshold that misnames no real parasite, and at most 1% of the simulated ones."""
    real_calls, simulated_calls = (label_species_calls(subset, group) for subset in (fields, simulated_fields))
    if len(real_calls[0]) + len(simulated_calls[0]) < _MIN_SAMPLE_SIZE:
        return _SPECIES_THRESHOLDS[-1]
    return max(
        fit_precision_threshold(*real_calls, 1, _SPECIES_THRESHOLDS),
        fit_precision_threshold(*simulated_calls, _MIN_SIMULATED_SPECIES_PRECISION, _SPECIES_THRESHOLDS),
    )


def _fit_platt_scaling(scores: Array, is_true: Array) -> OperatingPoint:
    if not 0 < is_true.sum() < len(is_true):
        return UNCALIBRATED_POINT
    regression = LogisticRegression().fit(_compute_logit(scores)[:, None], is_true)
    slope, intercept = max(float(regression.coef_[0, 0]), 0.1), float(regression.intercept_[0])
    return UNCALIBRATED_POINT.model_copy(update={"slope": round(slope, 3), "intercept": round(intercept, 3)})


def _match_proposals(field: RawField, proposals: RawProposals) -> _MatchedProposals:
    labels = field.image.labels.select_confirmed(*KINETOPLASTIDS)
    scores = (compute_iou(labels.xyxy, proposals.xyxy) >= _MIN_MATCH_IOU) * proposals.confidence
    is_matched = scores.any(axis=1)
    return _MatchedProposals(
        **vars(proposals[scores.argmax(axis=1)[is_matched]]),
        label_xyxy=labels.xyxy[is_matched],
        organism=np.array(CATEGORIES)[labels.category[is_matched]],
        is_simulated=np.full(is_matched.sum(), field.is_simulated),
    )


def _select_false_proposals(field: RawField, proposals: RawProposals) -> RawProposals:
    """Only a real field whose kinetoplastids are all labelled has any."""
    labels = field.image.labels[field.image.labels.is_any(*KINETOPLASTIDS)]
    is_on_label: Any = boxes_contain_points(labels.xyxy, get_box_centers(proposals.xyxy)).any(axis=0)
    return proposals[~is_on_label & (field.image.complete_for.issuperset(KINETOPLASTIDS) and not field.is_simulated)]


def _fit_ensemble_weight(positives: _MatchedProposals, negatives: RawProposals) -> float | None:
    """Return the classifier's share of the coefficients of a logistic regression on both networks' logits."""
    if min(len(positives), len(negatives)) < _MIN_SAMPLE_SIZE:
        return None
    logits = [
        np.column_stack([_compute_logit(rows.confidence), rows.classifier_logit]) for rows in (positives, negatives)
    ]
    is_true = np.repeat([True, False], [len(positives), len(negatives)])
    sample_weights = np.concatenate([_compute_domain_weights(positives), np.ones(len(negatives))])
    coefficients = LogisticRegression().fit(np.concatenate(logits), is_true, sample_weights).coef_[0].clip(1e-6)
    return round(float(np.clip(coefficients[1] / coefficients.sum(), *_ENSEMBLE_WEIGHT_BOUNDS)), 2)


def _fit_box_weight(matches: _MatchedProposals) -> float:
    """Return the weight of the detector's box that gives the highest mean IoU with the labels."""
    mean_ious = [
        np.average(
            compute_iou(weight * matches.xyxy + (1 - weight) * matches.classifier_xyxy, matches.label_xyxy).diagonal(),
            weights=_compute_domain_weights(matches),
        )
        for weight in _BOX_WEIGHTS
    ]
    return float(_BOX_WEIGHTS[np.argmax(mean_ious)])


def _compute_domain_weights(matches: _MatchedProposals) -> Array:
    """Give real and simulated parasites the same total weight."""
    return compute_sample_weight("balanced", matches.is_simulated)


def _compute_logit(scores: Array) -> Array:
    return logit(scores.clip(1e-4, 1 - 1e-4))
