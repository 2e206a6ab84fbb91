"""Leishmania and trypanosomes as a report shows them: recall, false positives and attributes."""

from typing import Any

import numpy as np

from models.box_ops import boxes_contain_points, compute_iou, get_box_centers
from models.results import Candidate
from models.taxonomy import ATTRIBUTES, GROUP_OF, KINETOPLASTIDS, Group
from models.types import Array
from training.datasets.labels import CATEGORIES, UNKNOWN
from training.evaluation.predictions import FieldPrediction, bootstrap_ratio_interval, stack_boxes, to_percent

GROUPS: tuple[Group, ...] = ("leishmania", "trypanosoma")
_CONFIDENCE_BINS = (0.05, 0.25, 0.5, 0.75, 0.9, 1.0)


def score_attributes(fields: list[FieldPrediction]) -> dict[str, dict[str, Any]]:
    """Score the reported boxes with an IoU of 0.5 or more, and the majority-class baseline."""
    true_positives = [
        (field.image.labels.select_confirmed(*KINETOPLASTIDS).morphology, find_true_positives(field))
        for field in fields
    ]
    rows = {}
    for column, attribute in enumerate(ATTRIBUTES):
        by_field = [
            [
                (true_values[label, column], np.argmax(candidate.morphology[attribute.name]))
                for label, candidate in candidates.items()
                if true_values[label, column] != UNKNOWN
                and candidate.morphology
                and attribute.name in candidate.morphology
            ]
            for true_values, candidates in true_positives
        ]
        correct_counts, scored_counts = [sum(a == b for a, b in pairs) for pairs in by_field], list(map(len, by_field))
        majority_count = np.bincount([truth for pairs in by_field for truth, _ in pairs], minlength=1).max()
        if sum(scored_counts):
            rows[attribute.name] = {
                "parasites": sum(scored_counts),
                "accuracy": to_percent(sum(correct_counts), sum(scored_counts)),
                "interval": bootstrap_ratio_interval(correct_counts, scored_counts),
                "commonest_value": to_percent(majority_count, sum(scored_counts)),
            }
    return rows


def score_threshold(fields: list[FieldPrediction]) -> dict[str, Any]:
    """Score the detections above the default thresholds, regardless of their species."""
    labels = [len(field.image.labels.select_confirmed(*KINETOPLASTIDS)) for field in fields]
    true_positives, false_positive_count = (
        [len(find_true_positives(field)) for field in fields],
        sum(len(find_false_positives(field, *GROUPS)) for field in fields),
    )
    return {
        "fields": len(fields),
        "labels": sum(labels),
        "recall": to_percent(sum(true_positives), sum(labels)),
        "interval": bootstrap_ratio_interval(true_positives, labels),
        "false": false_positive_count,
        "false_per_100_fields": to_percent(false_positive_count, len(fields)),
    }


def score_reliability(fields: list[FieldPrediction]) -> dict[str, dict[str, Any]]:
    """Compare the mean confidence with the precision, in each of _CONFIDENCE_BINS."""
    confidence, is_true = label_candidates(fields, *GROUPS)
    bins = np.searchsorted(_CONFIDENCE_BINS, confidence) - 1
    return {
        f"{_CONFIDENCE_BINS[index]:g} to {_CONFIDENCE_BINS[index + 1]:g}": {
            "findings": int((bins == index).sum()),
            "mean_confidence": to_percent(confidence[bins == index].mean(), 1),
            "on_a_parasite": to_percent(is_true[bins == index].mean(), 1),
        }
        for index in np.unique(bins[bins >= 0])
    }


def label_candidates(fields: list[FieldPrediction], *groups: Group) -> tuple[Array, Array]:
    """Return the confidence of each true or false positive, and whether it is true."""
    rows = []
    for field in fields:
        group_candidates = field.select_candidates(*groups, threshold=0)
        rows += [
            (candidate.confidence, True)
            for candidate in find_true_positives(field, threshold=0).values()
            if candidate in group_candidates
        ]
        rows += [(candidate.confidence, False) for candidate in find_false_positives(field, *groups, threshold=0)]
    table = np.array(rows).reshape(-1, 2)
    return table[:, 0], table[:, 1].astype(bool)


def find_false_positives(field: FieldPrediction, *groups: Group, threshold: float | None = None) -> list[Candidate]:
    """Return the candidates that are centered in no labelled parasite and in no ignore region."""
    candidates = field.select_candidates(*groups, threshold=threshold)
    labels = field.image.labels[field.image.labels.is_any(*KINETOPLASTIDS)]
    is_on_label = boxes_contain_points(labels.xyxy, get_box_centers(stack_boxes(candidates))).T
    return [candidate for candidate, row in zip(candidates, is_on_label, strict=True) if not row.any()]


def find_true_positives(field: FieldPrediction, threshold: float | None = None) -> dict[int, Candidate]:
    """Map the index of each found label to the most confident candidate with an IoU of 0.5 or more."""
    candidates = field.select_candidates(*GROUPS, threshold=threshold)
    is_match = compute_iou(field.image.labels.select_confirmed(*KINETOPLASTIDS).xyxy, stack_boxes(candidates)) >= 0.5
    return {label: candidates[row.argmax()] for label, row in enumerate(is_match) if row.any()}


def label_species_calls(fields: list[FieldPrediction], group: Group) -> tuple[Array, Array]:
    """Return the species certainty of each detection of `group` on a labelled parasite, and whether it is correct."""
    rows = []
    for field in fields:
        categories = field.image.labels.select_confirmed(*KINETOPLASTIDS).category
        rows += [
            (candidate.species_certainty or 0, candidate.organism == CATEGORIES[categories[label_index]])
            for label_index, candidate in find_true_positives(field).items()
            if GROUP_OF[candidate.organism] == group
        ]
    table = np.array(rows).reshape(-1, 2)
    return table[:, 0], table[:, 1].astype(bool)


def score_species_calls(fields: list[FieldPrediction]) -> dict[str, dict[str, Any]]:
    """Count the parasites reported as trypanosomes that get the correct species, a wrong one, or none."""
    counts = np.zeros(3, int)
    for field in fields:
        certainties, is_correct = label_species_calls([field], "trypanosoma")
        is_named = certainties >= field.findings.calibration.operating_points["trypanosoma"].species_threshold
        counts += (is_named & is_correct).sum(), (is_named & ~is_correct).sum(), (~is_named).sum()
    return (
        {"trypanosoma": dict(zip(("correct", "wrong", "not_named"), counts.tolist(), strict=True))}
        if counts.any()
        else {}
    )
