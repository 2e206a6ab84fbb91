"""Scores infected cells in whole fields."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from models.box_ops import boxes_contain_points, get_box_centers, get_box_sizes
from models.results import Candidate
from models.taxonomy import KINETOPLASTIDS, STAGES
from models.types import Array
from training.datasets.labels import UNKNOWN, Labels
from training.evaluation.predictions import FieldPrediction, stack_boxes, to_percent

MALARIA_CATEGORIES = ("infected_cell", "plasmodium")


@dataclass(frozen=True)
class Matches:
    box_of_label: Array
    """The index of each label's box, or UNKNOWN."""
    is_true: Array
    is_false: Array
    """A box that is neither true nor false lies in an ignore region."""


def match_cells(xyxy: Array, labels: Labels, max_width: float = np.inf) -> Matches:
    """Assign each label to the nearest box that contains its center. A box takes one cell, or several parasites."""
    expected = labels.select_confirmed(*MALARIA_CATEGORIES)
    distance = np.linalg.norm(get_box_centers(xyxy)[:, None] - get_box_centers(expected.xyxy), axis=2)
    is_eligible = boxes_contain_points(xyxy, get_box_centers(expected.xyxy))
    is_eligible &= (get_box_sizes(xyxy).max(axis=1) <= max_width)[:, None]
    is_cell = expected.is_any("infected_cell")
    box_of_label = np.full(len(expected), UNKNOWN)
    for box, label in sorted(np.argwhere(is_eligible).tolist(), key=lambda pair: distance[pair[0], pair[1]]):
        if box_of_label[label] == UNKNOWN and not (is_cell[label] and box in box_of_label):
            box_of_label[label] = box
    is_true = np.isin(np.arange(len(xyxy)), box_of_label)
    is_ignored = boxes_contain_points(labels[labels.ignore].xyxy, get_box_centers(xyxy)).any(axis=0)
    return Matches(box_of_label, is_true, ~is_true & ~is_ignored)


def is_labelled(field: FieldPrediction) -> bool:
    """Return whether `field` is a thin film in which every infected cell has a label."""
    return field.image.preparation == "thin" and bool(field.image.complete_for.intersection(MALARIA_CATEGORIES))


def match_field(field: FieldPrediction, threshold: float | None = None) -> tuple[list[Candidate], Matches]:
    flagged = field.select_candidates("malaria", threshold=threshold)
    return flagged, match_cells(stack_boxes(flagged), field.image.labels, 2 * (field.findings.cell_diameter or 0))


def score_cells(fields: list[FieldPrediction], threshold: float | None = None) -> dict[str, Any]:
    matches = [match_field(field, threshold)[1] for field in fields]
    label_count = sum(len(each.box_of_label) for each in matches)
    found_count = sum(int((each.box_of_label != UNKNOWN).sum()) for each in matches)
    true_count = sum(int(each.is_true.sum()) for each in matches)
    false_count = sum(int(each.is_false.sum()) for each in matches)
    red_cell_count = sum(field.findings.red_cells or 0 for field in fields)
    return {
        "fields": len(fields),
        "rejected": sum(field.findings.rejection_reason is not None for field in fields),
        "red_cells": red_cell_count,
        "labels": label_count,
        "false": false_count,
        "recall": to_percent(found_count, label_count),
        "precision": to_percent(true_count, true_count + false_count) if label_count else None,
        "false_per_1000": to_percent(10 * false_count, red_cell_count),
    }


def compute_worst_slide_recall(fields: list[FieldPrediction]) -> float | None:
    recalls = (score_cells(slide)["recall"] for slide in group_by_slide(fields))
    return min((recall for recall in recalls if recall is not None), default=None)


def score_stages(fields: list[FieldPrediction]) -> dict[str, Any]:
    """Score each found label that has a stage, and the top detection of each image that has a stage and no boxes.

    A stage that was left open counts as wrong.
    """
    pairs: list[tuple[str, str | None]] = [
        (STAGES[label.stage[0]], cell.stage)
        for label, cell in _iter_true_positives(fields)
        if label.stage[0] != UNKNOWN
    ]
    for field in fields:
        if field.image.stage:
            pairs += [(field.image.stage, cell.stage) for cell in field.select_candidates("malaria")[:1]]
    if not pairs:
        return {}
    counts = Counter(expected for expected, _ in pairs)
    correct = Counter(expected for expected, predicted in pairs if expected == predicted)
    asexual_predictions = [predicted for expected, predicted in pairs if expected != "gametocyte"]
    return {
        "cells": len(pairs),
        "accuracy": to_percent(correct.total(), len(pairs)),
        "commonest_value": to_percent(max(counts.values()), len(pairs)),
        "mean_recall": to_percent(sum(correct[stage] / count for stage, count in counts.items()), len(counts)),
        "left_open": to_percent(sum(predicted is None for _, predicted in pairs), len(pairs)),
        "asexual_called_gametocyte": to_percent(asexual_predictions.count("gametocyte"), len(asexual_predictions)),
        **{stage: f"{correct[stage]} of {counts[stage]}" if counts[stage] else None for stage in STAGES},
    }


def score_unboxed_images(fields: list[FieldPrediction]) -> dict[str, Any]:
    """Score the images that are known to show malaria, but have no boxes."""
    fields = [field for field in fields if field.image.species and not len(field.image.labels)]
    flagged_count = sum(bool(field.select_candidates("malaria")) for field in fields)
    return {"fields": len(fields), "flagged": flagged_count} if fields else {}


def score_heat_maps(fields: list[FieldPrediction]) -> dict[str, Any]:
    """Score the reported cells that contain a parasite with its own box."""
    is_on_parasite: dict[int, bool] = defaultdict(bool)
    for label, cell in _iter_true_positives(fields):
        if label.is_any("plasmodium")[0] and cell.heat_map:
            is_on_parasite[id(cell)] |= bool(boxes_contain_points(label.xyxy, np.array([cell.heat_map.peak]))[0, 0])
    if not is_on_parasite:
        return {}
    cell_count = len(is_on_parasite)
    return {"cells": cell_count, "peak_on_the_parasite": to_percent(sum(is_on_parasite.values()), cell_count)}


def score_red_cells(fields: list[FieldPrediction]) -> dict[str, Any]:
    """A boxed cell is found if it matches, one to one, a counted cell whose box contains its center."""
    boxed_count = found_count = 0
    for field in fields:
        if "red_cell" in field.image.complete_for:
            xy = get_box_centers(field.image.labels.select_confirmed("red_cell", "infected_cell").xyxy)
            is_match = boxes_contain_points(np.array(field.findings.red_cell_boxes).reshape(-1, 4), xy)
            boxed_count += len(xy)
            found_count += is_match[linear_sum_assignment(is_match, maximize=True)].sum()
    labelled_count = boxed_count or sum(field.image.red_cell_count or 0 for field in fields)
    counted_count = sum(field.findings.red_cells or 0 for field in fields)
    if not labelled_count:
        return {}
    return {
        "labelled": labelled_count,
        "found": to_percent(found_count, boxed_count),
        "counted": counted_count,
        "counted_per_100_labelled": to_percent(counted_count, labelled_count),
    }


def group_by_slide(fields: list[FieldPrediction]) -> list[list[FieldPrediction]]:
    """A source that has no `group` keys is treated as one slide."""
    by_slide = defaultdict(list)
    for field in fields:
        by_slide[field.image.source, field.image.group].append(field)
    return list(by_slide.values())


def select_uninfected(fields: list[FieldPrediction]) -> list[FieldPrediction]:
    """Return the fields of slides with no parasite of any kind. On the other slides, labellers miss some."""
    return [
        field
        for slide in group_by_slide(list(filter(is_labelled, fields)))
        if not any(field.image.labels.is_any(*MALARIA_CATEGORIES, *KINETOPLASTIDS).any() for field in slide)
        for field in slide
    ]


def _iter_true_positives(fields: list[FieldPrediction]) -> Iterator[tuple[Labels, Candidate]]:
    for field in fields:
        flagged, matches = match_field(field)
        labels = field.image.labels.select_confirmed(*MALARIA_CATEGORIES)
        for row in np.flatnonzero(matches.box_of_label != UNKNOWN):
            yield labels[np.array([row])], flagged[matches.box_of_label[row]]
