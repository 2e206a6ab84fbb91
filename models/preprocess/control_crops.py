"""Negative controls: objects from the bare glass of a slide, pasted onto its own healthy cells.

Dirt settles on cells and glass alike, but Plasmodium lives only in cells. So the classifier's scores for these
crops estimate how many of the slide's flagged cells are dirt.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.cell_crops import CELL_DIAMETER, CROP_SIZE, crop_cells
from models.preprocess.field_of_view import WHITE
from models.preprocess.stain import MALARIA_STAIN_STRENGTH, normalize_stain
from models.preprocess.tiling import DETECTOR_DIAMETER, DETECTOR_TO_CLASSIFIER_SCALE, Tile
from models.types import Array

_MAX_CONTROL_COUNT = 24
_MAX_SPOT_TRANSMITTANCE = 0.87
_SPOT_SPACING = 11
_CELL_MARGIN = 0.16 * DETECTOR_DIAMETER
"""A ring on a cell's rim protrudes by about this much."""
_MAX_AREA_RATIO = 3
"""With less glass than this, one object on it would outweigh many flagged cells."""
_SPOT_OFFSET = np.array([5, 4])
_SPOT_RADIUS = np.hypot(
    *(np.indices((CROP_SIZE, CROP_SIZE), np.float32) - CROP_SIZE / 2 - _SPOT_OFFSET[::-1, None, None])
)
_SPOT_ALPHA = ((0.3 * CELL_DIAMETER - _SPOT_RADIUS) / 3).clip(0, 1).astype(np.float32)[..., None]


@dataclass(frozen=True)
class ControlCrops:
    image: Array
    """The crops side by side, normalized for the malaria classifier."""
    centers: Array
    weight: float
    """The number of such objects that each crop stands for on the tile's cells."""


def make_control_crops(tile: Tile, occupied_xyxy: Array, host_xyxy: Array) -> ControlCrops | None:
    """Paste the spots outside `occupied_xyxy` onto the cells `host_xyxy`. Boxes are in detector coordinates."""
    is_occupied = np.zeros(tile.detector_pixels.shape[:2], np.uint8)
    axes = get_box_sizes(occupied_xyxy) + 2 * _CELL_MARGIN
    for center, size in zip(get_box_centers(occupied_xyxy).tolist(), axes.tolist(), strict=True):
        cv2.ellipse(is_occupied, (center, size, 0), 1, cv2.FILLED)
    is_glass = is_occupied == 0
    spots = _find_spots(tile, is_glass)
    if not (len(spots) and len(host_xyxy)):
        return None

    step = -(-len(spots) // _MAX_CONTROL_COUNT)
    spot_centers = spots[::step] * DETECTOR_TO_CLASSIFIER_SCALE - _SPOT_OFFSET
    host_centers = np.resize(get_box_centers(host_xyxy), spot_centers.shape) * DETECTOR_TO_CLASSIFIER_SCALE
    spot_crops, hosts = np.split(
        crop_cells(tile.classifier_pixels, np.vstack([spot_centers, host_centers]), CROP_SIZE), 2
    )
    composites = hosts * (1 - _SPOT_ALPHA * (1 - spot_crops * np.float32(1 / WHITE)))
    image = normalize_stain(cv2.convertScaleAbs(np.hstack(composites)), tile.cell_density, MALARIA_STAIN_STRENGTH)
    centers = np.column_stack([np.arange(len(hosts)) + 0.5, np.full(len(hosts), 0.5)]) * CROP_SIZE
    cell_area = np.pi / 4 * get_box_sizes(occupied_xyxy).prod(axis=1).sum()
    unmasked_fraction = tile.field_of_view.unmasked_area / np.prod(tile.field_of_view.rgb.shape[:2])
    glass_area = max(unmasked_fraction * is_occupied.size - is_occupied.sum(), cell_area / _MAX_AREA_RATIO)
    return ControlCrops(image, centers, float(cell_area / glass_area * len(spots) / len(hosts)))


def _find_spots(tile: Tile, is_glass: Array) -> Array:
    """Return the xy of each local minimum of green, the channel that stain absorbs most, in the tile's core."""
    green = cv2.GaussianBlur(cv2.extractChannel(tile.detector_pixels, 1), (3, 3), 0)
    is_minimum = green == cv2.erode(green, np.ones((_SPOT_SPACING,) * 2, np.uint8))
    is_spot = is_glass & is_minimum & (green < _MAX_SPOT_TRANSMITTANCE * WHITE)
    # A plateau has several minima.
    xy = cv2.connectedComponentsWithStats(is_spot.astype(np.uint8))[3][1:] + 0.5
    return xy[tile.is_in_core(np.tile(xy, 2)) & (tile.measure_rim_distance(xy) > 0.5)]
