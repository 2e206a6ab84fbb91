"""The field classifier's input format and output names, shared by training and serving."""

from typing import Literal, get_args

import cv2

from models.preprocess.field_of_view import WHITE
from models.preprocess.stain import stretch_contrast
from models.taxonomy import Preparation
from models.types import Array

FieldClass = Literal[Preparation, "no_smear"]
FIELD_CLASSES: tuple[FieldClass, ...] = get_args(FieldClass)
PREDICTED_DEFECTS = ("blur", "noise", "overexposure", "color_loss")
"""The columns of the `defects` output. Each increases as the image gets worse."""

VIEW_SIZE = 160
MASK_STRIDE = 8
WINDOW_CELL_DIAMETER = 24
"""The red-cell diameter, in view pixels, at which defects are predicted."""


def make_view(flat: Array) -> Array:
    """Normalize the contrast of a flattened image of at most VIEW_SIZE pixels a side, and pad it to that size."""
    bottom, right = (VIEW_SIZE - side for side in flat.shape[:2])
    return cv2.copyMakeBorder(stretch_contrast(flat), 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(WHITE,) * 3)
