"""Runs the detector on smaller windows wherever an image has more parasites than the decoder has queries."""

from itertools import pairwise, product

import numpy as np

from models.box_ops import boxes_contain_points, get_box_centers
from models.predictors.detections import MIN_CONFIDENCE
from models.runtime.model import Model, Outputs
from models.types import Array

MAX_STRIDE = 32
"""The detector's input sides must be multiples of it."""
MIN_QUERY_LIMIT = 100
"""No detector preset has fewer queries."""

_QUERY_OUTPUTS = ("parasite_xyxy", "species", "morphology")
_LOWEST_RANKED_QUERIES = 10
_BOUNDARY_TOLERANCE = 4
"""In pixels. Both windows keep a parasite on their boundary, and NMS merges the two boxes."""


def run_without_query_limit(model: Model, pixels: Array) -> Outputs:
    """Return the outputs of `model` for a batch of one image, with as many queries as the image needs."""
    outputs = model.run(pixels)
    if _is_saturated(outputs):
        outputs |= _run_quadrants(model, pixels, np.array([0, 0, pixels.shape[2], pixels.shape[1]]))
    return outputs


def _is_saturated(outputs: Outputs) -> bool:
    """Queries are in order of proposal score, so parasites among the last ones imply more beyond the limit."""
    scores = outputs["species"][0]
    return len(scores) >= MIN_QUERY_LIMIT and scores[-_LOWEST_RANKED_QUERIES:].sum(axis=1).max() >= MIN_CONFIDENCE


def _run_quadrants(model: Model, pixels: Array, core: Array) -> Outputs:
    x_spans, y_spans = (_bisect_span(start, end) for start, end in core.reshape(2, 2).T)
    parts = [_run_window(model, pixels, np.array([x0, y0, x1, y1])) for (x0, x1), (y0, y1) in product(x_spans, y_spans)]
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in _QUERY_OUTPUTS}


def _bisect_span(start: int, end: int) -> list[tuple[int, int]]:
    middle = start + (end - start) // (2 * MAX_STRIDE) * MAX_STRIDE
    return list(pairwise(sorted({start, middle, end})))


def _run_window(model: Model, pixels: Array, core: Array) -> Outputs:
    """Return the queries whose boxes are centered in `core`, in the coordinates of `pixels`."""
    core_size = (core[2:] - core[:2]).max()
    margin = MAX_STRIDE * (2 if core_size >= 4 * MAX_STRIDE else 1)
    x0, y0, x1, y1 = (core + np.repeat([-margin, margin], 2)).clip(0)
    outputs = model.run(np.ascontiguousarray(pixels[:, y0:y1, x0:x1]))
    # The smallest window is 26 micrometres across, in which MIN_QUERY_LIMIT parasites do not fit.
    if _is_saturated(outputs) and core_size > MAX_STRIDE:
        return _run_quadrants(model, pixels, core)
    outputs["parasite_xyxy"] += np.array([x0, y0, x0, y0], np.float32)
    bounds = core + np.repeat([-_BOUNDARY_TOLERANCE, _BOUNDARY_TOLERANCE], 2)
    is_in_core = boxes_contain_points(bounds[None], get_box_centers(outputs["parasite_xyxy"][0]))[0]
    return {name: outputs[name][:, is_in_core] for name in _QUERY_OUTPUTS}
