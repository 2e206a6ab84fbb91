"""Stain normalization, which reduces the differences in stain intensity and hue between labs."""

import cv2
import numpy as np

from models.image_ops import compute_channel_mean, compute_median_color, compute_percentile
from models.preprocess.field_of_view import WHITE
from models.types import Array

TYPICAL_DENSITY = 0.3
DETECTOR_STAIN_STRENGTH = 0.75
"""The strength of normalization for the detector, from 0 (none) to 1 (full)."""
MALARIA_STAIN_STRENGTH = 0.15
"""The same for the cell classifiers. More would amplify a pale smear's debris and fade a dark smear's rings."""
_DENSITY_LUT = -np.log(np.arange(256).clip(1) / WHITE).astype(np.float32)
_MIN_REFERENCE_DENSITY = 0.05


def to_density(flat: Array) -> Array:
    """Return each channel's optical density, relative to the WHITE background."""
    return cv2.LUT(flat, _DENSITY_LUT)


def from_density(density: Array) -> Array:
    return cv2.convertScaleAbs(cv2.exp(-density), alpha=WHITE)


def estimate_red_cell_density(flat: Array, region: Array) -> Array:
    """Return the median optical density of the stained pixels in `region`, a mask of red cells."""
    indices = np.flatnonzero(region)
    if len(indices) == 0:
        return np.full(3, TYPICAL_DENSITY)
    density = to_density(flat.reshape(-1, 3)[indices[:: 1 + len(indices) // 5000]])
    mean_density = compute_channel_mean(density)
    return compute_median_color(
        density[mean_density >= min(0.5 * compute_percentile(mean_density, 75), mean_density.max())]
    )


def normalize_stain(flat: Array, cell_density: Array, strength: float = DETECTOR_STAIN_STRENGTH) -> Array:
    """Scale optical density by `cell_density`, and compress it so that dark nuclei keep their detail.

    The scaling is partial in both hue and intensity: a channel that the cells do not absorb contains only noise,
    and pale red cells do not imply equally pale chromatin.
    """
    reference = np.maximum(0.4 * cell_density.clip(0) + 0.6 * cell_density.mean(), _MIN_REFERENCE_DENSITY)
    density = 1.3 * _DENSITY_LUT[:, None] * (reference.mean() / reference) ** 0.75
    density *= (TYPICAL_DENSITY / reference.mean()) ** strength
    lut = (WHITE / (1 + density.clip(-0.5))).round().clip(0, 255).astype(np.uint8)
    return cv2.LUT(flat, lut[None])


def stretch_contrast(flat: Array) -> Array:
    """Normalize by the image's 90th percentile of density, before the red cell density is known."""
    mean_density = compute_percentile(compute_channel_mean(to_density(flat[::4, ::4])), 90)
    return normalize_stain(flat, np.full(3, mean_density))
