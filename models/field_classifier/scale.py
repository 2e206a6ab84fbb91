"""A cheap look at a thumbnail, which tells the size and colour of the red cells."""

from dataclasses import dataclass

import cv2
import numpy as np

from models.image_ops import compute_percentile, find_darkest_window
from models.preprocess.field_of_view import WHITE, FieldOfView
from models.preprocess.stain import estimate_red_cell_density, stretch_contrast
from models.runtime.model import Model
from models.types import Array

SURVEY_STRIDE = 8
VIEW_SIZE = 256
_TRUSTED_DIAMETERS = (8, 48)
_BEST_DIAMETER = 18
_FEWEST_CELLS = 2
_MAX_LOOKS = 4
_MAX_ZOOM = 0.4
"""At this scale even the smallest usable red cells would have been seen."""


@dataclass(frozen=True)
class RedCellSurvey:
    diameter: float
    density: Array


def survey_red_cells(network: Model, area: FieldOfView) -> RedCellSurvey | None:
    """Looks again, closer or from further away, until the cells are a size that the network judges well."""
    shorter, longer = sorted(area.rgb.shape[:2])
    scale = max(VIEW_SIZE / longer, VIEW_SIZE / 2 / shorter)
    found = None
    for _ in range(_MAX_LOOKS):
        seen = _look(network, _view(area, scale))
        if seen is None:
            if scale >= _MAX_ZOOM:
                return None
            scale, found = min(3 * scale, 1), None
            continue
        found = RedCellSurvey(seen.diameter / scale, seen.density)
        if _TRUSTED_DIAMETERS[0] <= seen.diameter <= _TRUSTED_DIAMETERS[1] or found.diameter < _TRUSTED_DIAMETERS[0]:
            break
        scale = min(_BEST_DIAMETER / found.diameter, 1)
    return found


def _view(area: FieldOfView, scale: float) -> Array:
    """The most stained part. It is found in the thumbnail, so that a scan is never flattened whole."""
    if scale == area.thumbnail_scale:
        return area.thumbnail
    to_area = max(area.rgb.shape) / max(area.thumbnail.shape)
    if (side := VIEW_SIZE / scale) < max(area.rgb.shape) - 1:
        rows, columns = find_darkest_window(area.thumbnail, max(1, round(side / to_area)))
        x, y = np.minimum(np.array([columns.start, rows.start]) * to_area, np.array(area.rgb.shape[1::-1]) - side).clip(
            0
        )
        area = area.crop(int(x), int(y), int(x + side), int(y + side))
    return area.correct_illumination(scale)[:VIEW_SIZE, :VIEW_SIZE]


def _look(network: Model, flat: Array) -> RedCellSurvey | None:
    below, right = (-side % SURVEY_STRIDE for side in flat.shape[:2])
    flat = cv2.copyMakeBorder(flat, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(WHITE,) * 3)
    outputs = network.run(stretch_contrast(flat)[None])
    is_cell, diameters = outputs["red_cells"][0], outputs["diameter"][0]
    among_cells = is_cell > 0.5
    if not among_cells.any():
        return None
    diameter = compute_percentile(diameters[among_cells], 50)
    if among_cells.sum() * SURVEY_STRIDE**2 < _FEWEST_CELLS * max(diameter, 2 * SURVEY_STRIDE) ** 2 * np.pi / 4:
        return None
    region = among_cells.repeat(SURVEY_STRIDE, axis=0).repeat(SURVEY_STRIDE, axis=1)
    return RedCellSurvey(diameter, estimate_red_cell_density(flat, region))
