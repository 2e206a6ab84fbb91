"""Region-of-interest crops around the detector's proposals, for the kinetoplastid classifier."""

from collections.abc import Callable

import cv2
import numpy as np

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import WHITE
from models.types import Array

ROI_SIZE = 160
_MIN_ROI_SIDE = 1.6 * CELL_DIAMETER
_MAX_ROI_SIDE = 8 * CELL_DIAMETER


def compute_roi_sides(xyxy: Array) -> Array:
    """Return sizes that include a flagellum outside the box, or an amastigote's host cell."""
    return (1.25 * get_box_sizes(xyxy).max(axis=1) + 0.4 * CELL_DIAMETER).clip(_MIN_ROI_SIDE, _MAX_ROI_SIDE)


def crop_roi(image: Array, box: Array, normalize: Callable[[Array], Array] = np.asarray) -> Array:
    """`image` has red cells CELL_DIAMETER pixels across. A fourth channel masks `box`, and encodes the scale."""
    (side,), (center,) = compute_roi_sides(box[None]), get_box_centers(box[None])
    scale = ROI_SIZE / side
    # OpenCV's coordinates refer to pixel centers, and box coordinates to pixel corners.
    affine = np.hstack([np.eye(2) * scale, (ROI_SIZE / 2 - 0.5 - (center - 0.5) * scale)[:, None]])
    rgb = cv2.warpAffine(image, affine, (ROI_SIZE,) * 2, borderValue=(WHITE,) * 3)
    x0, y0, x1, y1 = (to_roi_coordinates(box[None], box[None])[0] * ROI_SIZE).round().astype(int).clip(0)
    box_mask = np.zeros(rgb.shape[:2], np.uint8)
    box_mask[y0:y1, x0:x1] = round(255 * (side / _MAX_ROI_SIDE) ** 0.5)
    return cv2.merge([*cv2.split(normalize(rgb)), box_mask])


def to_roi_coordinates(xyxy: Array, proposal_xyxy: Array) -> Array:
    """Convert `xyxy` to fractions of the ROIs around `proposal_xyxy`."""
    return (xyxy - np.tile(get_box_centers(proposal_xyxy), 2)) / compute_roi_sides(proposal_xyxy)[:, None] + 0.5


def from_roi_coordinates(roi_xyxy: Array, proposal_xyxy: Array) -> Array:
    return (roi_xyxy - 0.5) * compute_roi_sides(proposal_xyxy)[:, None] + np.tile(get_box_centers(proposal_xyxy), 2)
