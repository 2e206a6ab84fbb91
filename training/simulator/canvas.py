"""Sprites of dye, and the canvas of optical density onto which they are pasted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from models.preprocess.stain import TYPICAL_DENSITY
from models.taxonomy import RED_CELL_MICRONS, AttributeValue
from models.types import Array
from training.datasets.labels import Annotation


class Dye(IntEnum):
    HAEMOGLOBIN = 0
    CYTOPLASM = 1
    CHROMATIN = 2
    PIGMENT = 3


# The red, green and blue optical density of each dye, as different stains and cameras render it.
_HUES = {
    Dye.HAEMOGLOBIN: [(0.3, 1.6, 1.1), (0.7, 1.6, 0.7), (1.25, 1.2, 0.55), (0.5, 1.1, 1.4), (0.9, 1.2, 0.9),
                      (1.4, 1.0, 0.6)],
    Dye.CYTOPLASM: [(1.5, 1.3, 0.2), (0.9, 1.7, 0.4), (0.6, 1.8, 0.6), (1.2, 1.25, 0.55)],
    Dye.CHROMATIN: [(0.75, 1.85, 0.4), (0.3, 2.0, 0.7), (1.1, 1.8, 0.1), (1.0, 1.4, 0.6)],
    Dye.PIGMENT: [(0.75, 1.0, 1.25), (1.0, 1.0, 1.0), (0.45, 0.85, 1.7)],
}  # fmt: skip
_ALL_HUES = np.concatenate([_HUES[dye] for dye in Dye])
_DYE_HUE_MASK = np.eye(len(Dye)).repeat([len(_HUES[dye]) for dye in Dye], axis=1)


def sample_palette(rng: Generator, cell_strength: float) -> Array:
    """Return the RGB optical density of one unit of each dye (rows)."""
    hue_weights = _DYE_HUE_MASK * (rng.standard_gamma(0.4, len(_ALL_HUES)) + 1e-9)
    hues = hue_weights @ _ALL_HUES / hue_weights.sum(axis=1, keepdims=True)
    stain = estimate_stain_strength(cell_strength) * sample_log_uniform(rng, 0.7, 1.35)
    return (hues * np.array([cell_strength, stain, stain, 1.0])[:, None]).astype(np.float32)


def estimate_stain_strength(cell_strength: float) -> float:
    """Return the chromatin intensity (1 is typical) that goes with red cells of density `cell_strength`."""
    return (cell_strength / TYPICAL_DENSITY) ** 0.5


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def sample_smooth_noise(rng: Generator, shape: tuple[int, ...], grain: float) -> Array:
    """Return smooth noise of about unit variance, with features `grain` pixels across."""
    coarse = rng.standard_normal((int(shape[0] / grain) + 2, int(shape[1] / grain) + 2), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


@dataclass(frozen=True)
class Sprite:
    dyes: Array
    cover: Array
    """The opacity: the fraction of the underlying density that is removed, from 0 to 1."""
    anchor: Array
    """The point of the sprite that `Canvas.paste` puts at `xy`."""
    category: str | None = None
    xyxy: Array = field(default_factory=lambda: np.zeros(4))
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    palette: Array | None = None
    """The optical density of each channel of `dyes`, for a sprite that does not take the canvas's stain."""

    def reorient(self, orientation: int) -> Self:
        """Apply one of a square's eight symmetries. The bits of `orientation` flip x, flip y and transpose."""
        dyes, cover, points = self.dyes, self.cover, np.vstack([self.anchor, self.xyxy.reshape(2, 2)])
        for bit, axis in enumerate((1, 0)):
            if orientation >> bit & 1:
                dyes, cover = cv2.flip(dyes, axis), cv2.flip(cover, axis)
                points[:, bit] = cover.shape[axis] - points[:, bit]
        if orientation & 4:
            dyes, cover, points = cv2.transpose(dyes), cv2.transpose(cover), points[:, ::-1]
        return replace(self, dyes=dyes, cover=cover, anchor=points[0], xyxy=np.sort(points[1:], axis=0).ravel())


@dataclass
class Canvas:
    density: Array
    cell_diameter: float
    palette: Array
    blur_microns: float
    annotations: list[Annotation] = field(default_factory=list)

    @property
    def pixels_per_micron(self) -> float:
        return self.cell_diameter / RED_CELL_MICRONS

    @property
    def size(self) -> Array:
        return np.array(self.density.shape[1::-1])

    def sample_count(self, rng: Generator, density: float) -> int:
        """Sample how many objects lie on the canvas, at `density` per 10,000 square micrometres."""
        return int(rng.poisson(density * self.size.prod() / (100 * self.pixels_per_micron) ** 2))

    def paste(self, sprite: Sprite, xy: Array) -> Array:
        """Return the sprite's box on the canvas."""
        corner = np.round(xy - sprite.anchor).astype(int)
        xyxy = sprite.xyxy + np.concatenate([corner, corner])
        (x0, y0), (x1, y1) = corner.clip(0), np.minimum(corner + sprite.cover.shape[::-1], self.size)
        if x1 <= x0 or y1 <= y0:
            return xyxy
        visible = np.s_[y0 - corner[1] : y1 - corner[1], x0 - corner[0] : x1 - corner[0]]
        sigma = self.blur_microns * self.pixels_per_micron
        palette = self.palette if sprite.palette is None else sprite.palette
        stain = cv2.GaussianBlur(cv2.transform(sprite.dyes, palette.T), (0, 0), sigma)[visible]
        transmission = 1 - cv2.GaussianBlur(sprite.cover, (0, 0), sigma)[visible]
        # NumPy broadcasts over a short last axis several times more slowly than this.
        region = self.density[y0:y1, x0:x1]
        region *= cv2.merge([transmission] * 3)
        region += stain
        if sprite.category:
            left, top, right, bottom = xyxy.tolist()
            self.annotations.append(Annotation(sprite.category, (left, top, right, bottom), sprite.attributes))
        return xyxy
