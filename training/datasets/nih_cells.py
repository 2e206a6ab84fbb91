"""Reads the index of the NIH cut-out cells, and assigns their patients to folds."""

import csv
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.images.decoding import decode_image
from models.types import Array

NIH_CELLS = "nih-cells"
FOLD_COUNT = 5


@dataclass(frozen=True)
class Cutout:
    path: Path
    infected: bool
    disputed: bool
    patient: str
    split: str

    def read_pixels(self) -> Array:
        return decode_image(self.path.read_bytes(), self.path.name)


def read_cutouts(data: Path, *splits: str) -> list[Cutout]:
    directory = data / NIH_CELLS
    if not directory.exists():
        return []
    with (directory / "index.csv").open(newline="") as index_file:
        return [
            Cutout(
                directory / row["file"],
                row["label"] == "parasitized",
                row["disputed"] == "1",
                row["patient"],
                row["split"],
            )
            for row in csv.DictReader(index_file)
            if row["split"] in splits
        ]


def assign_patient_folds(cells: list[Cutout]) -> Array:
    """Return each cell's fold. Each patient, in descending order of cell count, is assigned to the smallest fold."""
    fold_sizes, fold_by_patient = np.zeros(FOLD_COUNT), {}
    for patient, cell_count in Counter(cell.patient for cell in cells).most_common():
        fold_by_patient[patient] = fold_sizes.argmin()
        fold_sizes[fold_by_patient[patient]] += cell_count
    return np.array([fold_by_patient[cell.patient] for cell in cells])
