"""Drawing in micrometres, and the curves that organisms are made of."""

from collections.abc import Mapping

import cv2
import numpy as np
from numpy.random import Generator

from models.taxonomy import AttributeValue
from models.types import Array
from training.simulator.canvas import Dye, Sprite, sample_smooth_noise

_OVERSAMPLING = 2
_MARGIN_MICRONS = 1.3
_FRACTIONAL_BITS = 4
_OUTLINE_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)


def make_rotation(angle: float) -> Array:
    """Return the matrix R for which `points @ R` rotates row vectors by `angle`."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def make_ellipse(center: Array, length: float, width: float, angle: float = 0.0) -> Array:
    return (
        np.stack([length * np.cos(_OUTLINE_ANGLES), width * np.sin(_OUTLINE_ANGLES)], axis=1) / 2 @ make_rotation(angle)
        + center
    )


def sample_blob(rng: Generator, center: Array, length: float, width: float, roughness: float) -> Array:
    """Return an ellipse at a random angle, whose radius is perturbed by harmonics of amplitude `roughness`."""
    orders = np.arange(2, 7)[:, None]
    harmonics = (
        rng.normal(0, roughness, (5, 1)) * 2 / orders * np.cos(orders * _OUTLINE_ANGLES + rng.uniform(0, 7, (5, 1)))
    )
    outline = make_ellipse(np.zeros(2), length, width, rng.uniform(0, np.pi))
    return outline * (1 + harmonics.sum(axis=0)).clip(0.3)[:, None] + center


def integrate_path(start: Array, headings: Array, length: float) -> Array:
    steps = np.stack([np.cos(headings), np.sin(headings)], axis=1) * length / len(headings)
    return start + np.cumsum(steps, axis=0)


def compute_normals(headings: Array) -> Array:
    return np.stack([-np.sin(headings), np.cos(headings)], axis=1)


def join_edges(first_edge: Array, second_edge: Array) -> Array:
    return np.concatenate([first_edge, second_edge[::-1]])


class Sketch:
    """Layers of dye large enough to hold `extent`, the points that also define the sprite's box."""

    def __init__(self, extent: Array, pixels_per_micron: float, box_slack: float = 0.3) -> None:
        self._box_slack = box_slack
        self._scale = pixels_per_micron * _OVERSAMPLING
        self._min_corner, self._max_corner = extent.min(axis=0), extent.max(axis=0)
        self._origin = self._min_corner - _MARGIN_MICRONS
        width, height = np.ceil((self._max_corner + _MARGIN_MICRONS - self._origin) * pixels_per_micron).astype(int)
        self._size = int(width), int(height)
        self._shape = height * _OVERSAMPLING, width * _OVERSAMPLING
        self._layers: dict[Dye | None, Array] = {}

    def fill_polygon(self, dye: Dye, polygon: Array, amount: float) -> None:
        cv2.fillPoly(self._get_layer(dye), [self._to_fixed_point(polygon)], float(amount), shift=_FRACTIONAL_BITS)

    def draw_line(self, dye: Dye, points: Array, width: float, amount: float) -> None:
        thickness = max(1, round(width * self._scale))
        # Thickness is a whole number of pixels, so `amount` compensates for the rounding.
        amount *= width * self._scale / (thickness if thickness == 1 else thickness + 1)
        cv2.polylines(
            self._get_layer(dye),
            [self._to_fixed_point(points)],
            False,
            float(amount),
            thickness,
            shift=_FRACTIONAL_BITS,
        )

    def draw_dots(self, dye: Dye, points: Array, diameters: Array, amount: float) -> None:
        for (x, y), diameter in zip(self._to_fixed_point(points).tolist(), diameters, strict=True):
            radius = int(diameter / 2 * self._scale * 2**_FRACTIONAL_BITS)
            cv2.circle(self._get_layer(dye), (x, y), radius, float(amount), cv2.FILLED, shift=_FRACTIONAL_BITS)

    def set_opacity(self, polygon: Array, opacity: float) -> None:
        cv2.fillPoly(self._get_layer(None), [self._to_fixed_point(polygon)], float(opacity), shift=_FRACTIONAL_BITS)

    def apply_texture(self, rng: Generator, dye: Dye, grain: float, depth: float) -> None:
        self._get_layer(dye)[:] *= (
            1 + depth * sample_smooth_noise(rng, self._shape, max(1.5, grain * self._scale))
        ).clip(0)

    def to_sprite(self, category: str | None = None, attributes: Mapping[str, AttributeValue] | None = None) -> Sprite:
        empty = np.zeros(self._size[::-1], np.float32)
        downsampled = {dye: cv2.resize(layer, self._size) for dye, layer in self._layers.items()}
        scale = self._scale / _OVERSAMPLING
        corners = np.array([self._min_corner - self._box_slack, self._max_corner + self._box_slack])
        return Sprite(
            dyes=cv2.merge([downsampled.get(dye, empty) for dye in Dye]),
            cover=downsampled.get(None, empty),
            anchor=-self._origin * scale,
            category=category,
            xyxy=((corners - self._origin) * scale).ravel(),
            attributes=attributes or {},
        )

    def _get_layer(self, dye: Dye | None) -> Array:
        if dye not in self._layers:
            self._layers[dye] = np.zeros(self._shape, np.float32)
        return self._layers[dye]

    def _to_fixed_point(self, points: Array) -> Array:
        return (((points - self._origin) * self._scale - 0.5) * 2**_FRACTIONAL_BITS).astype(np.int32)
