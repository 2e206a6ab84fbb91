"""Finds an image's field of view, and corrects the color and non-uniformity of its illumination."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from models.image_ops import compute_channel_mean, compute_median_color, resize_image
from models.preprocess.fov_mask import fill_polygon, find_content_bounds, find_disc_outline, find_excluded_regions
from models.types import Array

WHITE = 232
"""The background's level after illumination correction. It leaves headroom for refractile halos."""

_THUMBNAIL_SIZE = 256
_BLOCK_SIZE = 16


@dataclass(frozen=True)
class FieldOfView:
    """The illuminated region of an image: all of it, or the bounding box of an eyepiece's disc."""

    rgb: Array
    origin: tuple[int, int]
    outline: Array | None
    """The disc as a polygon, in fractions of the width and height of `rgb`."""
    background: Array
    """A low-resolution map of the background's color."""
    excluded_regions: tuple[Array, ...] = ()
    """Polygons to mask inside `outline`, in the same coordinates."""

    @classmethod
    def from_flattened(cls, flat: Array) -> "FieldOfView":
        """Wrap an image whose illumination is already corrected."""
        return cls(flat, (0, 0), None, np.full((2, 2, 3), WHITE, np.uint8))

    @property
    def unmasked_area(self) -> float:
        """In pixels."""
        mask = self._render_mask(self.thumbnail.shape[:2])
        return (1 if mask is None else float(mask.mean())) * self.rgb.shape[0] * self.rgb.shape[1]

    @property
    def thumbnail_scale(self) -> float:
        return min(1, _THUMBNAIL_SIZE / max(self.rgb.shape))

    @cached_property
    def thumbnail(self) -> Array:
        return self.correct_illumination(self.thumbnail_scale)

    def correct_illumination(self, scale: float) -> Array:
        """Return `rgb` resized by `scale`, with the background and every masked pixel at WHITE."""
        rgb = resize_image(self.rgb, scale)
        corrected = cv2.divide(rgb, cv2.resize(self.background, rgb.shape[1::-1]), scale=WHITE)
        mask = self._render_mask(rgb.shape[:2])
        return corrected if mask is None else cv2.copyTo(corrected, mask, np.full_like(corrected, WHITE))

    def crop(self, x0: int, y0: int, x1: int, y1: int) -> "FieldOfView":
        rgb, size = self.rgb[y0:y1, x0:x1], np.array(self.rgb.shape[1::-1])
        if rgb.shape == self.rgb.shape:
            return self
        offset, scale = (x0, y0) / size, rgb.shape[1::-1] / size
        grid_size = self.background.shape[1::-1]
        affine = np.hstack([np.diag(scale), (offset * grid_size + scale / 2 - 0.5)[:, None]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return FieldOfView(
            rgb,
            (self.origin[0] + x0, self.origin[1] + y0),
            None if self.outline is None else (self.outline - offset) / scale,
            cv2.warpAffine(self.background, affine, grid_size, flags=flags, borderMode=cv2.BORDER_REPLICATE),
            tuple((polygon - offset) / scale for polygon in self.excluded_regions),
        )

    def has_unmasked_pixels(self, x0: int, y0: int, x1: int, y1: int) -> bool:
        if (x1 - x0, y1 - y0) == self.rgb.shape[1::-1] or (mask := self._render_mask(self.thumbnail.shape[:2])) is None:
            return True
        # The polygons have only the thumbnail's resolution, so the box is padded.
        padded_box = np.array([x0, y0, x1, y1]) * self.thumbnail_scale + (-2, -2, 3, 3)
        left, top, right, bottom = padded_box.clip(0).astype(int)
        return bool(mask[top:bottom, left:right].any())

    def _render_mask(self, shape: tuple[int, ...]) -> Array | None:
        """Return 1 inside the field of view and 0 outside, or None if nothing is masked."""
        if self.outline is None and not self.excluded_regions:
            return None
        mask = np.ones(shape, np.uint8) if self.outline is None else fill_polygon(self.outline * shape[::-1], shape)
        for polygon in self.excluded_regions:
            cv2.fillPoly(mask, [(polygon * shape[::-1]).round().astype(np.int32)], 0)
        return mask


def find_field_of_view(rgb: Array) -> FieldOfView:
    rows, columns = find_content_bounds(rgb)
    rgb, origin = rgb[rows, columns], np.array([columns.start, rows.start])
    thumbnail = _make_thumbnail(rgb)
    outline, mask = find_disc_outline(thumbnail), np.ones(thumbnail.shape[:2], np.uint8)
    if outline is not None:
        outline = outline / thumbnail.shape[1::-1] * rgb.shape[1::-1]
        (x0, y0), (x1, y1) = np.floor(outline.min(axis=0)).astype(int), np.ceil(outline.max(axis=0)).astype(int)
        rgb, origin = rgb[y0:y1, x0:x1], origin + np.array([x0, y0])
        outline, thumbnail = (outline - (x0, y0)) / rgb.shape[1::-1], _make_thumbnail(rgb)
        mask = fill_polygon(outline * thumbnail.shape[1::-1], thumbnail.shape[:2])
    contours = find_excluded_regions(thumbnail, mask)
    background = _estimate_background(thumbnail, cv2.drawContours(mask, contours, -1, 0, cv2.FILLED))
    excluded_regions = tuple(contour[:, 0] / (np.array(mask.shape[::-1]) - 1) for contour in contours)
    return FieldOfView(rgb, (int(origin[0]), int(origin[1])), outline, background, excluded_regions)


def _make_thumbnail(rgb: Array) -> Array:
    height, width = rgb.shape[:2]
    scale = min(1, 2 * _THUMBNAIL_SIZE / max(height, width))
    size = max(2, round(width * scale)), max(2, round(height * scale))
    return resize_image(cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST), min(1, _THUMBNAIL_SIZE / max(size)))


def _estimate_background(thumbnail: Array, mask: Array) -> Array:
    """Fit a quadratic surface to the upper envelope of each block's brightest pixel, by reweighted least squares."""
    height, width = mask.shape
    luma = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY) * mask
    row_count, column_count = -(-height // _BLOCK_SIZE), -(-width // _BLOCK_SIZE)
    padded = np.pad(luma, ((0, row_count * _BLOCK_SIZE - height), (0, column_count * _BLOCK_SIZE - width)))
    blocks = padded.reshape(row_count, _BLOCK_SIZE, column_count, _BLOCK_SIZE).transpose(0, 2, 1, 3)
    brightest_indices = blocks.reshape(row_count, column_count, -1).argmax(axis=2)
    y = (np.arange(row_count)[:, None] * _BLOCK_SIZE + brightest_indices // _BLOCK_SIZE).ravel()
    x = (np.arange(column_count) * _BLOCK_SIZE + brightest_indices % _BLOCK_SIZE).ravel()
    terms, log_colors = _compute_quadratic_terms(x / width, y / height), np.log(thumbnail[y, x] + 1.0)

    weights = mask_weights = mask[y, x] + 1e-6
    ridge = np.diag([0.0] + [0.02] * 5)
    for _ in range(8):
        weighted_terms = terms.T * weights
        coefficients = np.linalg.solve(weighted_terms @ terms + ridge, weighted_terms @ log_colors)
        residuals = compute_channel_mean(terms @ coefficients - log_colors)
        weights = mask_weights / (1 + (residuals.clip(0) / 0.015) ** 2)

    grid_y, grid_x = (np.mgrid[:32, :32].reshape(2, -1) + 0.5) / 32
    envelope = np.exp(_compute_quadratic_terms(grid_x, grid_y) @ coefficients).reshape(32, 32, 3).astype(np.float32)
    # The brightest pixels are noise and halos, so the envelope is scaled to the median of the pixels near it.
    sample = thumbnail[::2, ::2]
    ratios = (sample / cv2.resize(envelope, sample.shape[1::-1])).reshape(-1, 3)
    background_ratios = ratios.compress((ratios[:, 1] > 0.94) & (mask[::2, ::2].ravel() > 0), axis=0)
    gain = compute_median_color(background_ratios) if len(background_ratios) else 1
    return (envelope * gain).round().clip(1, 255).astype(np.uint8)


def _compute_quadratic_terms(x: Array, y: Array) -> Array:
    x, y = 2 * x - 1, 2 * y - 1
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=1)
