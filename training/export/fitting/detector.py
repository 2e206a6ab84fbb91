"""Fits the detector's thresholds for blood cells."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from models.box_ops import boxes_contain_points, get_box_centers
from models.bundle.parameters import DetectorParameters
from models.taxonomy import BLOOD_CELLS
from models.types import Array
from training.export.fitting.malaria import FLAG_SCORE, match_malaria_labels
from training.export.fitting.thresholds import fit_recall_threshold
from training.export.raw_outputs import MIN_CELL_SCORE, FittingInput, RawCells, RawField

_MIN_CELL_RECALL = 0.99
_COUNT_THRESHOLD_MARGIN = 0.75
_COUNT_THRESHOLD_BOUNDS = (0.25, 0.45)
_MIN_INFECTED_CELL_RECALL = 0.99


def fit_detector_parameters(fitting_input: FittingInput) -> DetectorParameters:
    initial, fields = fitting_input.bundle.manifest.parameters.detector, fitting_input.thin_fields
    count_threshold = _fit_count_threshold(fields) or initial.cell_count_threshold
    candidate_threshold = fit_recall_threshold(
        _collect_infected_cell_scores(fields), _MIN_INFECTED_CELL_RECALL, (MIN_CELL_SCORE, count_threshold)
    )
    return DetectorParameters(
        cell_candidate_threshold=candidate_threshold or min(initial.cell_candidate_threshold, count_threshold),
        cell_count_threshold=count_threshold,
    )


def _fit_count_threshold(fields: list[tuple[RawField, RawCells]]) -> float | None:
    """Return three quarters of the threshold that keeps 99% of the detections that match a labelled blood cell.

    Precision is not used: labellers skip the cells at an image's edge, which would push the threshold too high.
    """
    scores = []
    for field, cells in fields:
        for class_name in field.image.complete_for.intersection(BLOOD_CELLS):
            categories = (class_name, "infected_cell") if class_name == "red_cell" else (class_name,)
            label_centers = get_box_centers(field.image.labels.select_confirmed(*categories).xyxy)
            class_cells = cells.select_counted(class_name)
            pair_scores = boxes_contain_points(class_cells.xyxy, label_centers) * class_cells.confidence[:, None]
            scores += [score for score in pair_scores[linear_sum_assignment(pair_scores, maximize=True)] if score]
    return fit_recall_threshold(np.array(scores), _MIN_CELL_RECALL, _COUNT_THRESHOLD_BOUNDS, _COUNT_THRESHOLD_MARGIN)


def _collect_infected_cell_scores(fields: list[tuple[RawField, RawCells]]) -> Array:
    """For each labelled parasite that the classifier flags, return the highest detector score of a flagged host."""
    scores = []
    for field, cells in fields:
        flagged_cells = cells[cells.malaria_score >= FLAG_SCORE]
        is_match = match_malaria_labels(field, flagged_cells)[1]
        scores += [flagged_cells.confidence[column].max() for column in is_match.T if column.any()]
    return np.array(scores)
