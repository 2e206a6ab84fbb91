"""Real promastigote crops as optical-density patches. Their boxes and attributes are derived by rule."""

import csv
import zlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from models.images.decoding import decode_image
from models.types import Array
from training.workspace import Workspace

SOURCE = "promastigote-crops"
CROP_PIXELS_PER_MICRON = 11
_VALIDATION_MODULUS = 8
_MIN_BODY_DENSITY = 0.2
_MIN_PARASITE_LENGTH = 6 * CROP_PIXELS_PER_MICRON
_BACKGROUND_WINDOW = 28


@dataclass(frozen=True)
class PromastigotePatch:
    density: Array
    """Optical density relative to the crop's background, at CROP_PIXELS_PER_MICRON."""
    mask: Array
    """True on the body and the flagellum."""
    background: Array
    """A patch of the same size from the same crop, with no body in it."""


def list_promastigote_crops(data_directory: Path, split: str) -> list[Path]:
    """The source has no val split, so one in _VALIDATION_MODULUS of its training groups is held out."""
    index_path = data_directory / SOURCE / "index.csv"
    if not index_path.exists():
        return []
    with index_path.open(newline="", encoding="utf-8") as index:
        return [index_path.parent / row["file"] for row in csv.DictReader(index) if _get_split(row) == split]


def load_promastigote_patches(workspace: Workspace) -> list[PromastigotePatch]:
    def extract_patches() -> list[PromastigotePatch]:
        crops = (
            decode_image(path.read_bytes(), path.name) for path in list_promastigote_crops(workspace.data, "train")
        )
        return [patch for rgb in crops if (patch := extract_promastigote_patch(rgb))]

    return workspace.load_or_build("promastigote-patches", extract_patches)


def extract_promastigote_patch(rgb: Array) -> PromastigotePatch | None:
    """Return None for a crop that is too small or too faint to show a promastigote."""
    if min(rgb.shape[:2]) <= _BACKGROUND_WINDOW:
        return None
    density = -np.log(rgb.astype(np.float32).clip(1))
    green = cv2.GaussianBlur(density[..., 1], (0, 0), 1.5)
    density -= np.median(density[green <= np.percentile(green, 70)], axis=0)
    green = cv2.GaussianBlur(density[..., 1], (0, 0), 1.5)
    if green.max() < _MIN_BODY_DENSITY:
        return None
    mask = _segment_parasite(green)
    if np.ptp(np.argwhere(mask), axis=0).max() < _MIN_PARASITE_LENGTH:
        return None
    return PromastigotePatch(density, mask, _tile_background(density, green))


def _get_split(row: dict[str, str]) -> str:
    is_held_out = row["split"] == "train" and zlib.crc32(row["group"].encode()) % _VALIDATION_MODULUS == 0
    return "val" if is_held_out else row["split"]


def _segment_parasite(green: Array) -> Array:
    """Keep the stained components that are the darkest or are long enough to be part of a flagellum."""
    ridges = cv2.morphologyEx(green, cv2.MORPH_TOPHAT, np.ones((13, 13), np.uint8))
    is_stained = (green > 0.2 * green.max()) | (ridges > 2.6 * np.median(ridges) + 0.008)
    _, components, stats, _ = cv2.connectedComponentsWithStats(is_stained.astype(np.uint8))
    keep = stats[:, 2:4].max(axis=1) > 2.5 * CROP_PIXELS_PER_MICRON
    keep[components.flat[green.argmax()]], keep[0] = True, False
    return keep[components]


def _tile_background(density: Array, green: Array) -> Array:
    side, (height, width) = _BACKGROUND_WINDOW, green.shape
    peaks = cv2.dilate(np.abs(green), np.ones((side, side), np.uint8), anchor=(0, 0))
    x, y = cv2.minMaxLoc(peaks[: height - side, : width - side])[2]
    return np.pad(density[y : y + side, x : x + side], ((0, height - side), (0, width - side), (0, 0)), "reflect")
