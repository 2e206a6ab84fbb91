"""Measures red cells by rule, to label the scale of training images that do not state it."""

import cv2
import numpy as np

from models.preprocess.stain import to_density
from models.types import Array


def make_stain_mask(flat: Array) -> Array:
    """Segment what is darker than the background, by Otsu's method."""
    strength = cv2.GaussianBlur(to_density(flat).mean(axis=2), (0, 0), 1)
    # Clipping keeps dark nuclei from pulling the threshold above pale red cells.
    max_strength = max(float(np.percentile(strength, 80)), 0.08)
    levels = (strength.clip(0, max_strength) * (255 / max_strength)).astype(np.uint8)
    return cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1].astype(bool)


def find_isolated_cells(flat: Array) -> Array:
    """Return the boxes of the isolated round objects of typical_area size and stain."""
    strength = to_density(flat).mean(axis=2)
    contours, _ = cv2.findContours(make_stain_mask(flat).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    rows = []
    for contour in contours:
        area, radius = cv2.contourArea(contour), cv2.minEnclosingCircle(contour)[1]
        if radius > 8 and area > 0.72 * np.pi * radius**2:
            x, y, width, height = cv2.boundingRect(contour)
            peak_density = np.percentile(strength[y : y + height, x : x + width], 90)
            rows.append((x, y, x + width, y + height, area, peak_density))
    if not rows:
        return np.empty((0, 4))
    table = np.array(rows)
    areas, peak_densities = table[:, 4], table[:, 5]
    # Weighting the median by area makes it robust to many small platelets.
    typical_area = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    has_typical_area = (areas > 0.6 * typical_area) & (areas < 1.6 * typical_area)
    return table[has_typical_area & (peak_densities < 1.4 * np.median(peak_densities[has_typical_area])), :4]
