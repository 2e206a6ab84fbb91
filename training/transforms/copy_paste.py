"""Extracts real parasites that have their own boxes, to be pasted into the cells of other sources."""

from dataclasses import dataclass

import cv2
import numpy as np

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.stain import to_density
from models.types import Array
from training.datasets.fields import Field
from training.datasets.labels import UNKNOWN, Labels
from training.simulator.canvas import estimate_stain_strength


@dataclass(frozen=True)
class ParasitePatch:
    residual: Array
    """Optical density above the host's, at a typical stain strength."""
    width: float
    stage: int
    species: int


def extract_parasite_patch(field: Field, label: Labels) -> ParasitePatch | None:
    """Return None if `label` is a whole cell, has no stage, or touches the field's border."""
    touches_border = (label.xyxy < 1).any() or (label.xyxy[0, 2:] > np.array(field.flat.shape[1::-1]) - 1).any()
    if not label.is_any("plasmodium")[0] or label.stage[0] == UNKNOWN or touches_border:
        return None
    size = get_box_sizes(label.xyxy)[0] * 1.1 + 4
    width, height = size.round().astype(int).tolist()
    density = to_density(cv2.getRectSubPix(field.flat, (width, height), get_box_centers(label.xyxy)[0].tolist()))
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    alpha = ((1 - np.hypot(x, y)) * size.min() / 4).clip(0, 1)[..., None]
    residual = (density - field.cell_density) * alpha / estimate_stain_strength(field.cell_strength)
    return ParasitePatch(residual, float(size.max()), int(label.stage[0]), int(label.species[0]))
