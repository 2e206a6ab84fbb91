"""Finds the regions to mask: a border, the outside of an eyepiece's disc, labels, and a scan's missing tiles."""

import cv2
import numpy as np

from models.image_ops import compute_percentile, reduce_channels
from models.types import Array

_MAX_BLACK_LEVEL, _MIN_WHITE_LEVEL = 8, 248
_SAMPLES_PER_LINE = 200
_MAX_BORDER_CHROMA = 12


def find_content_bounds(rgb: Array) -> tuple[slice, slice]:
    """Return the rows and columns inside a black or white border or caption."""
    rows = _trim_border(rgb[:, :: 1 + rgb.shape[1] // _SAMPLES_PER_LINE])
    return rows, _trim_border(rgb[rows][:: 1 + (rows.stop - rows.start) // _SAMPLES_PER_LINE].swapaxes(0, 1))


def _trim_border(lines: Array) -> slice:
    if not _is_border(lines[[0, -1]]).any() or (is_border := _is_border(lines)).all():
        return slice(0, len(lines))
    return slice(int(is_border.argmin()), len(lines) - int(is_border[::-1].argmin()))


def _is_border(lines: Array) -> Array:
    """Test each of `lines`. A border line has no color, so cropping overexposed background loses no cell."""
    low, high = (reduce_channels(ufunc, lines) for ufunc in (np.minimum, np.maximum))
    return ((high - low).max(axis=1) <= _MAX_BORDER_CHROMA) & (
        ((low >= _MIN_WHITE_LEVEL) | (high <= _MAX_BLACK_LEVEL)).mean(axis=1) > 0.6
    )


def find_disc_outline(thumbnail: Array) -> Array | None:
    brightness = reduce_channels(np.maximum, thumbnail)
    max_brightness = compute_percentile(brightness.astype(np.float32), 99)
    for threshold in (0.45, 0.72):
        # Erosion removes specular highlights and the chromatic fringe at the disc's edge.
        bright_mask = cv2.erode((brightness > threshold * max_brightness).astype(np.uint8), np.ones((3, 3), np.uint8))
        large_contours = [
            contour for contour in _find_contours(bright_mask) if cv2.contourArea(contour) > 0.003 * bright_mask.size
        ]
        if not large_contours:
            return None
        hull = cv2.convexHull(np.concatenate(large_contours))[:, 0]
        outside = brightness[fill_polygon(hull, bright_mask.shape) == 0] / max_brightness
        # A dark cell in a corner also lies outside the hull, but it is small, not black and not uniform.
        if outside.size >= 0.02 * bright_mask.size:
            lower_quartile, median, upper_quartile = (compute_percentile(outside, percent) for percent in (25, 50, 75))
            is_uniform = upper_quartile - lower_quartile < 0.05
            if median <= 0.3 or (outside.size >= 0.15 * bright_mask.size and median < 0.65 and is_uniform):
                return hull + 0.5
    return None


def find_excluded_regions(thumbnail: Array, mask: Array) -> list[Array]:
    """Return the contours of black regions, such as a scan's missing tiles, and of white rectangular labels."""
    black, white = (
        cv2.dilate(cv2.inRange(thumbnail, np.full(3, low), np.full(3, high)) & mask, np.ones((3, 3), np.uint8))
        for low, high in ((0.0, float(_MAX_BLACK_LEVEL)), (float(_MIN_WHITE_LEVEL), 255.0))
    )
    # The upper bound excludes a black outline, whose interior is not black.
    regions = [
        contour for contour in _find_contours(black) if 0.005 * mask.size < cv2.contourArea(contour) < 1.2 * black.sum()
    ]
    for contour in _find_contours(white):
        *_, width, height = cv2.boundingRect(contour)
        is_rectangle = cv2.contourArea(contour) > 0.9 * (width - 1) * (height - 1)
        if is_rectangle and 0.003 * mask.size < width * height < 0.15 * mask.size:
            regions.append(contour)
    return regions


def fill_polygon(polygon: Array, shape: tuple[int, ...]) -> Array:
    return cv2.fillConvexPoly(np.zeros(shape, np.uint8), polygon.round().astype(np.int32), 1)


def _find_contours(mask: Array) -> list[Array]:
    return list(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
