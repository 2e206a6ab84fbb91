"""Operations on xyxy boxes."""

import cv2
import numpy as np

from models.types import Array


def get_box_centers(xyxy: Array) -> Array:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2


def get_box_sizes(xyxy: Array) -> Array:
    return xyxy[:, 2:] - xyxy[:, :2]


def make_boxes(xy: Array, size: Array | float) -> Array:
    return np.concatenate([xy - size / 2, xy + size / 2], axis=1)


def boxes_contain_points(xyxy: Array, xy: Array) -> Array:
    """Return whether each box (rows) contains each point (columns)."""
    is_inside = (xyxy[:, None, :2] <= xy) & (xy <= xyxy[:, None, 2:])
    return is_inside[..., 0] & is_inside[..., 1]


def compute_intersection_areas(first_xyxy: Array, second_xyxy: Array) -> Array:
    """Return the area for each box of `first_xyxy` (rows) and of `second_xyxy` (columns)."""
    extent = np.minimum(first_xyxy[:, None, 2:], second_xyxy[:, 2:]) - np.maximum(
        first_xyxy[:, None, :2], second_xyxy[:, :2]
    )
    return extent.clip(0).prod(axis=2)


def compute_iou(first_xyxy: Array, second_xyxy: Array) -> Array:
    intersection = compute_intersection_areas(first_xyxy, second_xyxy)
    union = get_box_sizes(first_xyxy).prod(axis=1)[:, None] + get_box_sizes(second_xyxy).prod(axis=1) - intersection
    return intersection / union.clip(1e-9)


def apply_nms(xyxy: Array, scores: Array, max_iou: float) -> Array:
    """Return the indices of the boxes that non-maximum suppression keeps, by descending score."""
    xywh = np.concatenate([xyxy[:, :2], get_box_sizes(xyxy)], axis=1)
    return np.asarray(cv2.dnn.NMSBoxes(xywh.tolist(), scores.tolist(), 0.0, max_iou), dtype=np.int64)
