"""Real platelets and dirt from bare glass, the most common distractors for amastigotes and rings."""

from functools import partial

import cv2
import numpy as np

from models.box_ops import boxes_contain_points
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.stain import to_density
from models.types import Array
from training.datasets.fields import SIMULATED, Field
from training.simulator.canvas import estimate_stain_strength
from training.workspace import Workspace

_PATCH_RADIUS = 14
_SIZE_RANGE = (0.17 * CELL_DIAMETER, 0.6 * CELL_DIAMETER)
_MAX_PATCHES_PER_SOURCE = 1200


def load_debris_patches(workspace: Workspace, by_source: dict[str, list[Field]]) -> Array:
    """Return optical densities, rescaled to a typical stain strength."""

    def extract_source_patches(fields: list[Field]) -> Array:
        patches = [patch for field in fields if field.source != SIMULATED for patch in _extract_patches(field)]
        subsample = patches[:: 1 + len(patches) // _MAX_PATCHES_PER_SOURCE]
        return np.array(subsample, np.float32).reshape(-1, 2 * _PATCH_RADIUS + 1, 2 * _PATCH_RADIUS + 1, 3)

    return np.concatenate(
        [
            workspace.load_or_build(f"debris-{source}", partial(extract_source_patches, fields))
            for source, fields in by_source.items()
        ]
    )


def _extract_patches(field: Field) -> list[Array]:
    density = np.pad(to_density(field.flat), ((_PATCH_RADIUS, _PATCH_RADIUS), (_PATCH_RADIUS, _PATCH_RADIUS), (0, 0)))
    cell_green = max(float(field.cell_density[1]), 0.1)
    _, components, stats, xy = cv2.connectedComponentsWithStats((density[..., 1] > 0.5 * cell_green).astype(np.uint8))
    extent = stats[:, 2:4].max(axis=1)
    labelled = field.labels[~field.labels.is_any("platelet")].xyxy
    is_selected = (
        (_SIZE_RANGE[0] <= extent)
        & (extent <= _SIZE_RANGE[1])
        & ~boxes_contain_points(labelled, xy - _PATCH_RADIUS).any(axis=0)
    )
    is_selected &= ((xy > 1.6 * _PATCH_RADIUS) & (xy < np.array(components.shape[::-1]) - 1.6 * _PATCH_RADIUS)).all(
        axis=1
    )
    patches = []
    for index in np.flatnonzero(is_selected):
        x, y = xy[index].round().astype(int) - _PATCH_RADIUS
        window = np.s_[y : y + 2 * _PATCH_RADIUS + 1, x : x + 2 * _PATCH_RADIUS + 1]
        object_mask = cv2.dilate((components[window] == index).astype(np.float32), np.ones((5, 5), np.uint8))
        patch = density[window] * cv2.GaussianBlur(object_mask, (0, 0), 1)[..., None]
        # Fragments of red cells are no darker than red cells, and burned-in text is not purple.
        red, green, blue = patch.sum(axis=(0, 1))
        if patch[..., 1].max() > 1.3 * cell_green and green > 1.15 * min(red, blue):
            patches.append(patch / estimate_stain_strength(field.cell_strength))
    return patches
