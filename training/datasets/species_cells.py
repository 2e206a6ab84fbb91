"""Crops of MP-IDB's infected cells from every split, for the species study. No shipped network may train on them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from models.box_ops import get_box_centers
from models.errors import SmearscopeError
from models.images.decoding import decode_image
from models.preprocess.cell_crops import crop_cells
from models.preprocess.field_of_view import find_field_of_view
from models.types import Array
from training.datasets.coco import LabelledImage, read_split
from training.datasets.importers.mpidb import SOURCE as FOUR_SPECIES_SOURCE
from training.datasets.labels import UNKNOWN

SOURCES = (FOUR_SPECIES_SOURCE, "mpidb")
CROP_SIZE = 88
_FIELD_WIDTH = 1037
"""MP-IDB has one camera and one objective. At this image width its red cells are about 50 px across."""
_MERGE_DISTANCE = 25


@dataclass(frozen=True)
class SpeciesCells:
    """Parallel arrays with one row per cell."""

    pixels: Array
    species: Array
    """Indices into PLASMODIA."""
    patients: Array


def load_species_cells(data: Path, run: Path) -> SpeciesCells:
    """Read the crops from `run`, after cutting them from `data` if they are not there.

    The file is small and self-contained, so the study can run on a machine that lacks the images.
    """
    path = run / "species-cells.npz"
    if not path.exists():
        _write_cells(path, _extract_cells(data))
    with np.load(path) as archive:
        strip = np.asarray(cv2.imdecode(archive["png"], cv2.IMREAD_COLOR))
        return SpeciesCells(strip.reshape(-1, CROP_SIZE, CROP_SIZE, 3), archive["species"], archive["patients"])


def _write_cells(path: Path, cells: SpeciesCells) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _, png = cv2.imencode(".png", np.concatenate(cells.pixels), [cv2.IMWRITE_PNG_COMPRESSION, 9])
    temporary_path = path.with_suffix(".partial.npz")
    np.savez(temporary_path, png=png, species=cells.species, patients=cells.patients)
    temporary_path.replace(path)


def _extract_cells(data: Path) -> SpeciesCells:
    images = [
        image for split in ("train", "val", "test") for image in read_split(data, split) if image.source in SOURCES
    ]
    rows = [row for image in images for row in _crop_infected_cells(image)]
    if not rows:
        raise SmearscopeError(f"{data} has no parasite labelled with a species in {' or '.join(SOURCES)}")
    return SpeciesCells(*(np.array(column) for column in zip(*rows, strict=True)))


def _crop_infected_cells(image: LabelledImage) -> list[tuple[Array, int, str]]:
    """Return each cell's pixels, species and patient."""
    parasites = image.labels.select_confirmed("plasmodium")
    parasites = parasites[parasites.species != UNKNOWN]
    if not len(parasites):
        return []
    if image.group is None:
        raise SmearscopeError(f"{image.path} has no `group`, which the folds by patient need")
    rgb = decode_image(image.path.read_bytes(), str(image.path))
    field_of_view, scale = find_field_of_view(rgb), _FIELD_WIDTH / rgb.shape[1]
    centers = (get_box_centers(parasites.xyxy) - field_of_view.origin) * scale
    # Boxes in one cell would give near-identical crops, and leak between the folds.
    cell_count, cell_indices = connected_components(cdist(centers, centers) < _MERGE_DISTANCE)
    members = [np.flatnonzero(cell_indices == index) for index in range(cell_count)]
    cell_centers = np.array([centers[indices].mean(axis=0) for indices in members])
    crops = crop_cells(field_of_view.correct_illumination(scale), cell_centers, CROP_SIZE)
    return [(crop, parasites.species[indices[0]], image.group) for crop, indices in zip(crops, members, strict=True)]
