"""Tight crops of single red cells that come without their fields."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.image_ops import resize_image
from models.images.decoding import decode_image
from models.preprocess.cell_crops import CELL_DIAMETER
from models.taxonomy import PLASMODIA, STAGES
from models.types import Array
from training.datasets.labels import UNKNOWN
from training.workspace import Workspace

CELL_CROPS = "cell-crops"
_BOX_TO_CELL_RATIO = 1.05


@dataclass(frozen=True)
class CellPatch:
    source: str
    """The first directory of its path in the index."""
    density: Array
    """Optical density, then an alpha channel."""
    cell_density: Array
    infected: bool
    stage: int
    species: int


def load_cell_patches(workspace: Workspace, without: tuple[str, ...]) -> list[CellPatch]:
    """`without` may name CELL_CROPS, or the source that some of the crops were cut from."""
    directory = workspace.data / CELL_CROPS
    if CELL_CROPS in without or not directory.exists():
        return []
    patches = workspace.load_or_build("cell-patches", lambda: _read_patches(directory))
    return [patch for patch in patches if patch.source not in without]


def _read_patches(directory: Path) -> list[CellPatch]:
    rows_by_field = defaultdict(list)
    with (directory / "index.csv").open(newline="", encoding="utf-8-sig") as index:
        for row in csv.DictReader(index):
            rows_by_field[row["file"].split("/")[0], row["group"]].append(row)
    return [patch for (source, _), rows in rows_by_field.items() for patch in _read_field(directory, source, rows)]


def _read_field(directory: Path, source: str, rows: list[dict[str, str]]) -> list[CellPatch]:
    images = [
        resize_image(
            decode_image((directory / row["file"]).read_bytes(), row["file"]),
            _BOX_TO_CELL_RATIO * CELL_DIAMETER / float(row["cell_diameter"]),
        )
        for row in rows
    ]
    # The crops' corners are the only background there is.
    background = np.percentile(np.concatenate([image.reshape(-1, 3) for image in images]), 98, axis=0)
    densities = [np.log(background / image.clip(1)).astype(np.float32) for image in images]
    masks = [_make_alpha(image.shape) for image in images]
    colors = [np.median(density[mask > 0.99], axis=0) for density, mask in zip(densities, masks, strict=True)]
    hemoglobin_colors = [color for color, row in zip(colors, rows, strict=True) if row["stage"] in ("", "ring")]
    cell_density = np.median(hemoglobin_colors or colors, axis=0)
    return [
        CellPatch(
            source,
            np.dstack([density, mask]),
            cell_density,
            row["infected"] == "1",
            STAGES.index(row["stage"]) if row["stage"] else UNKNOWN,
            PLASMODIA.index(row["species"]) if row["species"] else UNKNOWN,
        )
        for density, mask, row in zip(densities, masks, rows, strict=True)
    ]


def _make_alpha(shape: tuple[int, ...]) -> Array:
    """Return a feathered superellipse, which excludes the neighbouring cells in the box's corners."""
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    radius = (np.abs(x) ** 2.3 + np.abs(y) ** 2.3) ** (1 / 2.3)
    return ((1.02 - radius) * min(shape[:2]) / 4).clip(0, 1).astype(np.float32)
