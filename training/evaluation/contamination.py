"""Adds simulated dirt to a real photo, to test the false-positive allowance."""

import numpy as np
from numpy.random import Generator

from models.types import Array
from training.simulator.canvas import Canvas, sample_palette
from training.simulator.contaminants import add_contaminants

_TYPICAL_CELL_STRENGTH = 0.25
_BLUR_MICRONS = 0.15


def contaminate_image(rng: Generator, rgb: Array, cell_diameter: float, kind: str, per_cell_area: float) -> Array:
    """Scatter `per_cell_area` objects of `kind` over each area of one red cell, on cells and glass alike."""
    canvas = Canvas(
        np.zeros(rgb.shape, np.float32), cell_diameter, sample_palette(rng, _TYPICAL_CELL_STRENGTH), _BLUR_MICRONS
    )
    add_contaminants(rng, canvas, kind, round(per_cell_area * canvas.size.prod() / (np.pi / 4 * cell_diameter**2)))
    return (rgb * np.exp(-canvas.density)).round().astype(np.uint8)
