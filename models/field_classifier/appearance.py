"""Measures of a tile, by which it is told from what is no smear, and its focus is judged."""

from functools import cached_property

import cv2
import numpy as np

from models.box_ops import get_box_sizes
from models.image_ops import (
    compute_channel_mean,
    compute_median_color,
    compute_percentile,
    find_darkest_window,
    reduce_channels,
    resize_image,
)
from models.predictors.detector import DetectorOutput
from models.preprocess.stain import to_density
from models.preprocess.tiling import Tile
from models.types import Array

_FOCUS_WINDOW = 320
_COARSENESS = 4
_LIKELY = 0.25
_COUNTED = 0.35


class Appearance:
    """Each is measured when asked for, since a plain blood film needs few of them."""

    def __init__(self, search: Tile, found: DetectorOutput) -> None:
        self._search, self._found = search, found
        self._density = to_density(resize_image(search.detector_pixels, 1 / _COARSENESS))
        strength = compute_channel_mean(self._density)
        self._is_darkest = strength >= compute_percentile(strength, 99)
        self._is_stained = self._is_darkest | (strength > max(0.5 * search.cell_density.mean(), 0.04))
        self._hues = _hues(self._density.reshape(-1, 3)[np.flatnonzero(self._is_stained)[::3]])

    @cached_property
    def sharpness(self) -> float:
        """The share of the edges' slope that a slight blur takes away, which is nothing if they were soft already."""
        flat = self._search.classifier_pixels
        window = self._search.normalize_stain(flat[find_darkest_window(flat, _FOCUS_WINDOW)])
        green = cv2.GaussianBlur(cv2.extractChannel(window, 1).astype(np.float32), (0, 0), 0.7)
        fine, soft = (cv2.magnitude(*_gradients(image)) for image in (green, cv2.GaussianBlur(green, (0, 0), 1.5)))
        edges = np.flatnonzero(soft > max(compute_percentile(soft[::3, ::3], 97), 1e-3))
        return 1 - float(soft.take(edges).mean() / fine.take(edges).mean()) if len(edges) else 0.0

    @property
    def red_cell_confidence(self) -> float:
        cells = self._found.blood_cells
        confidence = cells.confidence[(cells.class_name == "red_cell") & (cells.confidence >= _COUNTED)]
        return compute_percentile(confidence, 50) if len(confidence) else 0

    @cached_property
    def glass(self) -> float:
        """The share of the tile that is bare."""
        return float((reduce_channels(np.maximum, np.abs(self._density)) < 0.06).mean())

    @cached_property
    def nuclei(self) -> float:
        """The share of the tile that nucleated cells cover."""
        covered = (
            get_box_sizes(self._found.blood_cells.select_counted("white_cell").xyxy / _COARSENESS).prod(axis=1).sum()
        )
        return float(covered / self._is_stained.size)

    @property
    def explained(self) -> float:
        """The share of the stain that lies in something the detector knows."""
        known = np.zeros(self._is_stained.shape, bool)
        for kind in (self._found.blood_cells, self._found.kinetoplastids):
            for x0, y0, x1, y1 in (kind.xyxy[kind.confidence > _LIKELY].clip(0) / _COARSENESS).astype(int).tolist():
                known[y0 : y1 + 1, x0 : x1 + 1] = True
        return float(known[self._is_stained].mean())

    @property
    def green(self) -> float:
        """The share of the stain that lets green through best, which no dye of a smear does."""
        return float((self._hues[:, 1] < 0.3).mean())

    @property
    def hue_spread(self) -> float:
        return compute_percentile(np.linalg.norm(self._hues - compute_median_color(self._hues), axis=1), 50)

    @property
    def purple(self) -> float:
        """Green's share of the density of the darkest parts. Chromatin's is well over a third."""
        return compute_percentile(_hues(self._density[self._is_darkest])[:, 1], 50)


def _hues(density: Array) -> Array:
    density = density.clip(1e-3)
    return density / reduce_channels(np.add, density)[:, None]


def _gradients(image: Array) -> tuple[Array, Array]:
    return cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
