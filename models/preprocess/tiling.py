"""Splits a field of view into overlapping tiles, which bounds memory use and the detector's input size."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np

from models.box_ops import get_box_centers
from models.image_ops import resize_image
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import FieldOfView
from models.preprocess.stain import MALARIA_STAIN_STRENGTH, normalize_stain
from models.types import Array

DETECTOR_DIAMETER = 28
"""The diameter of a red cell in the detector's input, in pixels."""
DETECTOR_TO_CLASSIFIER_SCALE = CELL_DIAMETER / DETECTOR_DIAMETER
_CORE_SIZE = 800
_MARGIN = 96
_ROUNDING_ALLOWANCE = 32
"""A tile's bounds are rounded to image pixels and its size again at each resize, which can add a few pixels."""
MAX_TILE_SIZE = _CORE_SIZE + 2 * _MARGIN + _ROUNDING_ALLOWANCE
"""In detector pixels."""
_MIN_FRAME_FILL = 0.985
"""An outline that fills this much of its bounding box is a frame, which crops cells as the image's edge does."""


@dataclass(frozen=True)
class Tile:
    """A tile's pixels, after illumination correction and before stain normalization."""

    field_of_view: FieldOfView
    """The core and its margin."""
    core: Array
    """The xyxy region, in image coordinates, whose objects this tile reports."""
    cell_diameter: float
    """In image pixels."""
    cell_density: Array
    """The optical density of a typical red cell, for each channel."""
    classifier_pixels: Array
    """With red cells CELL_DIAMETER pixels across."""
    detector_pixels: Array
    """With red cells DETECTOR_DIAMETER pixels across."""

    def normalize_for_malaria(self) -> Array:
        """Return the image that the screening networks and the malaria classifier crop."""
        return normalize_stain(self.classifier_pixels, self.cell_density, MALARIA_STAIN_STRENGTH)

    def normalize_stain(self, pixels: Array) -> Array:
        """Normalize `pixels` of this tile for the detector or the kinetoplastid classifier."""
        return normalize_stain(pixels, self.cell_density)

    def is_in_core(self, xyxy: Array, tolerance: float = 0) -> Array:
        """Test the centers of boxes in detector coordinates against the core, grown by `tolerance` cell diameters.

        Two tiles can place one object on different sides of their boundary. With a tolerance, neither drops it.
        """
        centers, margin = get_box_centers(self.to_image_coordinates(xyxy)), tolerance * self.cell_diameter
        is_inside = (self.core[:2] - margin <= centers) & (centers < self.core[2:] + margin)
        return is_inside[:, 0] & is_inside[:, 1]

    def measure_rim_distance(self, xy: Array) -> Array:
        """Return how far inside the eyepiece's rim each point in detector coordinates lies, in cell diameters."""
        if self.field_of_view.outline is None:
            return np.full(len(xy), np.inf)
        rim = (self.field_of_view.outline * self.detector_pixels.shape[1::-1]).astype(np.float32)
        if cv2.contourArea(rim) > _MIN_FRAME_FILL * np.ptp(rim, axis=0).prod():
            return np.full(len(xy), np.inf)
        return np.array([cv2.pointPolygonTest(rim, point, True) for point in xy.tolist()]) / DETECTOR_DIAMETER

    def to_image_coordinates(self, xyxy: Array, clip: bool = True) -> Array:
        """Convert boxes from detector coordinates."""
        corners = (xyxy.astype(float) * self.cell_diameter / DETECTOR_DIAMETER).reshape(-1, 2)
        corners = corners.clip(0, self.field_of_view.rgb.shape[1::-1]) if clip else corners
        return (corners + self.field_of_view.origin).round(1).reshape(xyxy.shape)


@dataclass(frozen=True)
class TileRegion:
    """A tile whose pixels have not been computed."""

    field_of_view: FieldOfView
    """The whole field of view."""
    core: Array
    """In the coordinates of `field_of_view`."""
    cell_diameter: float

    def load_tile(self, cell_density: Array) -> Tile:
        margin = round(_MARGIN * self.cell_diameter / DETECTOR_DIAMETER)
        crop = self.field_of_view.crop(*(self.core + np.repeat([-margin, margin], 2)).clip(0).tolist())
        classifier_pixels = crop.correct_illumination(CELL_DIAMETER / self.cell_diameter)
        detector_pixels = resize_image(classifier_pixels, 1 / DETECTOR_TO_CLASSIFIER_SCALE)
        core = self.core + np.tile(self.field_of_view.origin, 2)
        return Tile(crop, core, self.cell_diameter, cell_density, classifier_pixels, detector_pixels)


def make_tile_regions(field_of_view: FieldOfView, cell_diameter: float) -> list[TileRegion]:
    """Return regions whose cores partition `field_of_view`, except those that are entirely masked."""
    scale = cell_diameter / DETECTOR_DIAMETER
    row_spans, column_spans = (_split_axis(length, scale) for length in field_of_view.rgb.shape[:2])
    return [
        TileRegion(field_of_view, np.array([left, top, right, bottom]), cell_diameter)
        for (top, bottom), (left, right) in product(row_spans, column_spans)
        if field_of_view.has_unmasked_pixels(left, top, right, bottom)
    ]


def _split_axis(length: int, detector_to_image_scale: float) -> Iterator[tuple[int, int]]:
    """A single tile needs no margins, so its core may be larger."""
    detector_length = length / detector_to_image_scale
    tile_count = 1 if detector_length <= _CORE_SIZE + 2 * _MARGIN else int(np.ceil(detector_length / _CORE_SIZE))
    return pairwise(round(length * index / tile_count) for index in range(tile_count + 1))
