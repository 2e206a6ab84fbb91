"""Real objects cut from the training split, to paste into the field classifier's composite fields."""

import csv
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from models.image_ops import resize_image
from models.images.decoding import decode_image
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import WHITE
from models.preprocess.stain import to_density
from models.taxonomy import RED_CELL_MICRONS
from models.types import Array
from training.datasets.fields import Field
from training.datasets.labels import Annotation
from training.datasets.promastigotes import CROP_PIXELS_PER_MICRON, list_promastigote_crops
from training.simulator.canvas import Canvas, sample_log_uniform
from training.transforms.augmentation import jitter_stain, warp_patch

THICK_PATCH_SOURCE = "thick/makerere-patches"
_PIXELS_PER_MICRON = CELL_DIAMETER / RED_CELL_MICRONS
_THICK_PATCH_SIZE = 40
_THICK_PATCH_SCALE = 0.55
_MAX_THICK_PATCHES = 600


@dataclass(frozen=True)
class Patch:
    density: Array
    """Optical density, already multiplied by the object's mask."""
    opacity: Array
    """The fraction of the background that the object hides."""

    def paste(self, rng: Generator, canvas: Canvas, xy: Array, scale: float, category: str) -> None:
        """Paste at a random angle and in a perturbed stain, moved inside the canvas if necessary."""
        size = min(round(1.3 * scale * max(self.opacity.shape)), int(canvas.size.min()))
        x, y = (xy - size / 2).clip(0, canvas.size - size).astype(int).tolist()
        density = jitter_stain(rng, self.density.astype(np.float32), np.ones(3))[0]
        layers = warp_patch(rng, np.dstack([density, self.opacity]), np.full(2, size / 2), size, scale)
        region = canvas.density[y : y + size, x : x + size]
        region *= 1 - layers[..., 3:]
        region += layers[..., :3] * sample_log_uniform(rng, 0.8, 1.25)
        canvas.annotations.append(Annotation(category, (x, y, x + size, y + size)))


def extract_white_cells(fields: list[Field]) -> tuple[list[Patch], list[Patch]]:
    """Return the labelled white cells whole, and their nuclei alone."""
    cells, nuclei = [], []
    for field in fields:
        for x0, y0, x1, y1 in field.labels.select_confirmed("white_cell").xyxy.astype(int).tolist():
            if min(x0, y0, field.flat.shape[1] - x1, field.flat.shape[0] - y1) < 2:
                continue
            density = to_density(field.flat[y0:y1, x0:x1])
            window = _make_elliptical_window(density.shape, 0.15)
            green = cv2.GaussianBlur(density[..., 1], (0, 0), 1)
            nucleus = ((green / np.percentile(green, 90) - 0.55) / 0.15).clip(0, 1) * window
            cells.append(_make_patch(density * window[..., None], window))
            nuclei.append(_make_patch(density * nucleus[..., None], nucleus))
    return cells, nuclei


def load_promastigotes(data: Path) -> list[Patch]:
    patches = []
    for path in list_promastigote_crops(data, "train"):
        rgb = decode_image(path.read_bytes(), path.name)
        patches.append(_subtract_background(resize_image(rgb, _PIXELS_PER_MICRON / CROP_PIXELS_PER_MICRON)))
    return patches


def load_thick_film_parasites(data: Path) -> list[Patch]:
    rows = [row for row in _read_training_rows(data / THICK_PATCH_SOURCE) if row["parasite"] == "1"]
    if not rows:
        return []
    path = data / THICK_PATCH_SOURCE / "patches.jpg"
    sheet = decode_image(path.read_bytes(), path.name)
    corners = [(int(row["x"]), int(row["y"])) for row in rows[:: 1 + len(rows) // _MAX_THICK_PATCHES]]
    crops = (sheet[y : y + _THICK_PATCH_SIZE, x : x + _THICK_PATCH_SIZE] for x, y in corners)
    return [_subtract_background(resize_image(crop, _THICK_PATCH_SCALE)) for crop in crops]


def _read_training_rows(directory: Path) -> list[dict[str, str]]:
    """A source that the data directory lacks has no rows."""
    if not directory.exists():
        return []
    with (directory / "index.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["split"] == "train"]


def _subtract_background(rgb: Array) -> Patch:
    density = -np.log(rgb.clip(1) / np.float32(WHITE))
    density -= np.median(np.concatenate([density[0], density[-1], density[:, 0], density[:, -1]]), axis=0)
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) / 3 for side in rgb.shape[:2])
    window = np.minimum.outer(rows, columns).clip(0, 1)
    return _make_patch(density * window[..., None], np.zeros_like(window))


def _make_elliptical_window(shape: tuple[int, ...], edge_fraction: float) -> Array:
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    return ((1 - np.hypot(x, y)) / edge_fraction).clip(0, 1)


def _make_patch(density: Array, opacity: Array) -> Patch:
    return Patch(density.astype(np.float16), opacity.astype(np.float16))
