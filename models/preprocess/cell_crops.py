"""Square crops of blood cells, for the screening networks and the malaria classifier."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from models.preprocess.field_of_view import WHITE
from models.types import Array

CELL_DIAMETER = 40
"""The diameter of a red cell in the classifiers' input, in pixels."""
CROP_SIZE = 64
SCREEN_SIZE = 56


def crop_cells(image: Array, centers: Array, size: int) -> Array:
    """Return a `size` x `size` crop around each xy center, padded with WHITE beyond the edge of `image`."""
    margin = size // 2
    padded = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=(WHITE,) * 3)
    x, y = centers.round().astype(int).clip(0, image.shape[1::-1]).T
    return np.ascontiguousarray(sliding_window_view(padded, (size, size, 3))[y, x, 0])
