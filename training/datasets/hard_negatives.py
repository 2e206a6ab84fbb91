"""The labelling detector's false kinetoplastids in the real training fields."""

import numpy as np

from models.box_ops import compute_intersection_areas
from models.predictors.detector import DetectorOutput
from models.taxonomy import KINETOPLASTIDS
from models.types import Array
from training.datasets.detections import LabellingDetector
from training.datasets.fields import SIMULATED, Field
from training.workspace import Workspace

_MAX_FALSE_DETECTIONS_PER_FIELD = 12


def mine_false_detections(workspace: Workspace, by_source: dict[str, list[Field]]) -> dict[str, list[Array]]:
    """For each real field, return its false kinetoplastids as rows of x0, y0, x1, y1, score."""
    detector = LabellingDetector(workspace)
    return {
        source: list(map(_select_false_detections, fields, detector.detect_in_source(source, fields)))
        for source, fields in by_source.items()
        if source != SIMULATED
    }


def _select_false_detections(field: Field, detections: DetectorOutput) -> Array:
    rows = np.column_stack([detections.kinetoplastids.xyxy, detections.kinetoplastids.confidence])
    parasites = field.labels[field.labels.is_any(*KINETOPLASTIDS)].xyxy
    is_false = ~compute_intersection_areas(rows[:, :4], parasites).any(axis=1)
    return rows[is_false & field.complete_for.issuperset(KINETOPLASTIDS)][:_MAX_FALSE_DETECTIONS_PER_FIELD]
