import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from harness.images import get_simulated_field
from models.errors import SmearscopeError
from models.taxonomy import PLASMODIA
from training.datasets.coco import write_source
from training.datasets.labels import Annotation
from training.datasets.nih_cells import FOLD_COUNT
from training.datasets.species_cells import CROP_SIZE, SpeciesCells, load_species_cells
from training.runner import TrainingConfig
from training.studies import species as study
from training.trainer import DeviceConfig
from training.workspace import Workspace

MARKER_COLOR = (40, 0, 90)
PATIENT_LISTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=1, max_size=80)


def make_cells(rows):
    """`rows` holds each cell's species index and its patient's index within that species."""
    patients = np.array([f"{patient}-{species}" for species, patient in rows])
    return SpeciesCells(np.empty((len(rows), 0)), np.array([species for species, _ in rows]), patients)


def write_field(directory, patient, species, split, centers, width=1037):
    """Draw a square marker at each of `centers`, which are in the pixels of a 1037 px field."""
    rgb = get_simulated_field(width=1037, height=300, cell_diameter=50, clutter=0, white_cells=0)[0].copy()
    for x, y in centers:
        rgb[y - 5 : y + 5, x - 5 : x + 5] = MARKER_COLOR
    scale = width / 1037
    image = Image.fromarray(rgb).resize((width, round(300 * scale)))
    directory.mkdir(parents=True, exist_ok=True)
    image.save(directory / f"{patient}.bmp")
    boxes = scale * (np.tile(centers, 2) + np.array([-5, -5, 5, 5]))
    entry = {"file_name": f"{patient}.bmp", "width": width, "height": image.height, "split": split, "group": patient}
    return entry, [Annotation("plasmodium", tuple(box), {"species": species}) for box in boxes.tolist()]


@pytest.fixture
def workspace(tmp_path):
    fields = {
        "mp-idb-four-species": [
            ("a", "falciparum", "train", [(100, 100), (110, 104), (400, 150)]),
            ("b", "ovale", "test", [(700, 200)]),
        ],
        "mpidb": [("c", "falciparum", "test", [(900, 80)], 2074)],
        "another-source": [("d", "vivax", "train", [(500, 100)])],
    }
    for source, arguments in fields.items():
        directory = tmp_path / "data" / source
        write_source(directory, [write_field(directory, *each) for each in arguments], ["plasmodium"])
    return Workspace(tmp_path / "data", tmp_path / "run")


def test_crops_are_one_per_cell_centered_and_at_one_scale(workspace):
    cells = load_species_cells(workspace.data, workspace.run)
    assert cells.patients.tolist() == ["a", "a", "b", "c"]
    assert [PLASMODIA[index] for index in cells.species] == ["falciparum", "falciparum", "ovale", "falciparum"]
    for crop in cells.pixels[1:]:
        marker = np.argwhere(crop[..., 1] < 20)
        assert marker.mean(axis=0) == pytest.approx([CROP_SIZE / 2] * 2, abs=1.5)
        assert 60 <= len(marker) <= 110
        red, _, blue = crop[CROP_SIZE // 2, CROP_SIZE // 2]
        assert blue > red


def test_study_runs_from_prepared_crops_and_keeps_no_checkpoint(workspace):
    load_species_cells(workspace.data, workspace.run)
    shutil.rmtree(workspace.data)
    config = TrainingConfig(steps=1, batch_size=2, pretrained=False)
    tables = study.run_species_study(workspace, config, DeviceConfig("cpu"))
    summary = tables["Species of a cell"]["folds by patient"]
    assert (summary["cells"], summary["not_scored"]) == (3, "vivax, ovale, malariae")
    assert [path.name for path in workspace.run.rglob("*")] == ["species-cells.npz"]


def test_data_without_mp_idb_is_rejected(workspace):
    for source in ("mp-idb-four-species", "mpidb"):
        shutil.rmtree(workspace.data / source)
    with pytest.raises(SmearscopeError, match="no parasite labelled with a species"):
        load_species_cells(workspace.data, workspace.run)


@given(PATIENT_LISTS, st.integers(0, 100))
def test_folds_by_cell_are_stratified(rows, seed):
    cells = make_cells(rows)
    folds = study.assign_folds_by_cell(cells, seed)
    for species in set(cells.species):
        assert np.ptp(np.bincount(folds[cells.species == species], minlength=FOLD_COUNT)) <= 1


@given(PATIENT_LISTS)
def test_folds_by_patient_keep_patients_whole_and_spread_each_species(rows):
    cells = make_cells(rows)
    folds = study.assign_folds_by_patient(cells)
    assert len(set(zip(cells.patients, folds, strict=True))) == len(set(cells.patients))
    for species in set(cells.species):
        is_member = cells.species == species
        assert len(set(folds[is_member])) == min(FOLD_COUNT, len(set(cells.patients[is_member])))


def test_scores_exclude_a_species_with_one_patient():
    cells = make_cells([(0, 0), (0, 0), (0, 1), (1, 0), (1, 1), (2, 0)])
    probabilities = np.eye(4)[[0, 0, 0, 1, 3, 0]]
    summary, table = study.score_species(cells, study.assign_folds_by_patient(cells), probabilities)
    assert (summary["cells"], summary["accuracy"], summary["mean_recall"]) == (5, 80, 75)
    assert (summary["majority_class_accuracy"], summary["not_scored"]) == (60, "ovale, malariae")
    assert [table["vivax"][column] for column in ("precision", "recall", "as_malariae")] == [100, 50, 1]
    assert table["ovale"] == {"cells": 1, "patients": 1, "fewest_training_patients": 0}


def test_no_cell_is_predicted_by_a_network_that_trained_on_it(tmp_path, monkeypatch, two_step_configs):
    """A lookup table stands in for the network: it gives vivax for a memorized cell, and falciparum for any other."""
    cell_count = 20
    pixels = np.arange(cell_count, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((8, 8, 3), np.uint8)
    cells = SpeciesCells(pixels, np.zeros(cell_count, int), np.arange(cell_count) // 2)

    def predict_by_lookup(task, network, batch):
        is_memorized = np.isin(batch[:, 0, 0, 0], task.pixels)
        assert len(task.pixels) == cell_count * (FOLD_COUNT - 1) / FOLD_COUNT
        return (torch.eye(4)[is_memorized.astype(int)],)

    monkeypatch.setattr(study, "load_species_cells", lambda *_: cells)
    monkeypatch.setattr(study.SpeciesTask, "predict", predict_by_lookup)
    monkeypatch.setattr(study.SpeciesTask, "build_network", lambda *_: nn.Sequential(nn.Flatten(), nn.Linear(192, 4)))
    summaries = study.run_species_study(Workspace(tmp_path, tmp_path), *two_step_configs)["Species of a cell"]
    assert [(row["cells"], row["accuracy"]) for row in summaries.values()] == [(cell_count, 100)] * 2
