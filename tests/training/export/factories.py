"""Synthetic inputs of the fitting functions."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from models.bundle.loader import Bundle
from models.results import Candidate, FieldResult
from training.datasets.coco import LabelledImage
from training.datasets.labels import CATEGORIES, Labels
from training.evaluation.predictions import FieldPrediction
from training.export.calibration import UNCALIBRATED
from training.export.raw_outputs import RawCells, RawField

CELL_DIAMETER = 50


def make_box_row(count):
    """Return `count` boxes, far enough apart that none matches another's label."""
    return np.array([[200 * index, 0, 200 * index + CELL_DIAMETER, CELL_DIAMETER] for index in range(count)], float)


def make_image(annotations, slide="slide"):
    return LabelledImage("source", Path("x"), slide, Labels.from_annotations(annotations), frozenset(CATEGORIES))


def make_prediction(annotations, boxes, organism="plasmodium", confidence=0.9, slide="slide", **attributes):
    result = FieldResult(
        width=300, height=300, model_version="test", device="cpu", calibration=UNCALIBRATED, red_cells=100,
        cell_diameter=CELL_DIAMETER, searched_mm2=0.01,
        candidates=[Candidate(organism=organism, box=box, confidence=confidence, **attributes) for box in boxes],
    )  # fmt: skip
    return FieldPrediction(make_image(annotations, slide), result)


def make_raw_cells(count, confidence=0.9, malaria_score=0.0, screening_scores=1.0, stage_probabilities=(1, 0, 0, 0)):
    """Each argument is one value for all cells, or has a row for each."""
    return RawCells(
        xyxy=make_box_row(count),
        confidence=np.broadcast_to(confidence, count),
        class_name=np.full(count, "red_cell"),
        is_counted=np.ones(count, bool),
        screening_scores=np.broadcast_to(screening_scores, (count, 2)),
        view_scores=np.broadcast_to(np.reshape(malaria_score, (-1, 1)), (count, 4)),
        stage_probabilities=np.broadcast_to(stage_probabilities, (count, 4)),
    )


def make_fitting_input(annotations=(), cells=None, proposals=None):
    field = RawField(make_image(annotations), CELL_DIAMETER, cells, proposals)
    return SimpleNamespace(bundle=Bundle.read(), fields=[field], thin_fields=[(field, cells)] if cells else [])
