"""Resizing and reductions over pixels."""

import cv2
import numpy as np

from models.types import Array


def resize_image(image: Array, scale: float) -> Array:
    height, width = image.shape[:2]
    size = max(1, round(width * scale)), max(1, round(height * scale))
    # Halving and then interpolating is several times faster than one area resize by an odd factor.
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR if scale < 1 else cv2.INTER_CUBIC)


def reduce_channels(ufunc: np.ufunc, pixels: Array) -> Array:
    """Equal to `ufunc.reduce(pixels, axis=-1)`, which is over ten times slower on an axis of length 3."""
    return ufunc(ufunc(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def compute_channel_mean(pixels: Array) -> Array:
    return reduce_channels(np.add, pixels) / 3


def compute_percentile(values: Array, percent: float) -> float:
    return float(np.percentile(values, percent, method="nearest"))


def compute_median_color(colors: Array) -> Array:
    return np.percentile(colors, 50, axis=0, method="nearest").astype(float)


def find_darkest_window(image: Array, size: int) -> tuple[slice, slice]:
    """Return the rows and columns of the `size` x `size` window with the lowest mean green level."""
    step = max(1, size // 32)
    darkness = cv2.blur(255 - image[::step, ::step, 1], (size // step,) * 2, borderType=cv2.BORDER_CONSTANT)
    center = np.array(cv2.minMaxLoc(darkness)[3]) * step
    x, y = np.minimum(center - size // 2, np.array(image.shape[1::-1]) - size).clip(0).tolist()
    return slice(y, y + size), slice(x, x + size)
