"""NIH cut-outs as optical density above each cell's median color, to be pasted into other sources' fields.

Healthy cut-outs are extracted exactly as infected ones are, so that pasting carries no information.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from models.image_ops import resize_image
from models.predictors.cutouts import compute_cutout_mask, compute_cutout_residual
from models.preprocess.cell_crops import CELL_DIAMETER
from models.types import Array
from training.datasets.nih_cells import Cutout, read_cutouts
from training.workspace import Workspace, map_in_processes

NIH_CELL_STRENGTH = 0.11
_NIH_CELL_DIAMETER = 126
_SPOT_SIZE = 25
_MIN_RING_DENSITY = 0.13
_MAX_BLEMISH_DENSITY = 0.22


@dataclass(frozen=True)
class NihPatches:
    cells: list[Array]
    """Whole cells: three channels of density, then the mask."""
    infected: Array
    rings: Array
    blemishes: Array
    """The most ring-like spot of each healthy cell."""


def load_nih_patches(workspace: Workspace) -> NihPatches | None:
    def extract_all_patches() -> NihPatches | None:
        cutouts = [cell for cell in read_cutouts(workspace.data, "train") if not cell.disputed]
        if not cutouts:
            return None
        cells, all_spots = zip(*map_in_processes(_extract_patches, cutouts, "extracting cut-outs"), strict=True)
        spots = np.stack(all_spots)
        infected, peak = np.array([cell.infected for cell in cutouts]), spots[..., 1].max(axis=(1, 2))
        rings, blemishes = (
            spots[infected & (peak > _MIN_RING_DENSITY)],
            spots[~infected & (peak < _MAX_BLEMISH_DENSITY)],
        )
        return NihPatches(list(cells), infected, rings, blemishes)

    return workspace.load_or_build("nih-patches", extract_all_patches)


def _extract_patches(cutout: Cutout) -> tuple[Array, Array]:
    rgb = cutout.read_pixels()
    mask = compute_cutout_mask(rgb)
    cell = resize_image(
        np.dstack([compute_cutout_residual(rgb, mask), mask]).astype(np.float32), CELL_DIAMETER / _NIH_CELL_DIAMETER
    )
    return cell.astype(np.float16), _crop_chromatin_spot(cell[..., :3]).astype(np.float16)


def _crop_chromatin_spot(residual: Array) -> Array:
    # Chromatin absorbs green; shading and the cell's rim absorb all colours alike.
    chromatin_signal = residual[..., 1] - 0.5 * residual[..., 0] - 0.3 * residual[..., 2]
    peak_xy = cv2.minMaxLoc(cv2.GaussianBlur(chromatin_signal, (0, 0), 1.5))[3]
    padded = np.pad(residual, ((_SPOT_SIZE, _SPOT_SIZE), (_SPOT_SIZE, _SPOT_SIZE), (0, 0)))
    x, y = np.array(peak_xy) + _SPOT_SIZE - _SPOT_SIZE // 2
    distance = np.hypot(*(np.indices((_SPOT_SIZE, _SPOT_SIZE)) - _SPOT_SIZE // 2))
    window = ((_SPOT_SIZE / 2 - distance) / 4).clip(0, 1).astype(np.float32)
    return padded[y : y + _SPOT_SIZE, x : x + _SPOT_SIZE] * window[..., None]
