"""The SPCNN paper's species experiment: four-way classification of single cells, by cross-validation.

The folds include test-split cells, so the task is not in the registry and its checkpoints are deleted.
"""

import math
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from models.errors import SmearscopeError
from models.preprocess.field_of_view import WHITE
from models.taxonomy import PLASMODIA
from models.types import Array
from training.datasets.nih_cells import FOLD_COUNT
from training.datasets.species_cells import CROP_SIZE, SpeciesCells, load_species_cells
from training.evaluation.cutouts import score_binary
from training.evaluation.predictions import to_percent
from training.evaluation.tables import Table
from training.networks.layers import PIXEL_MEAN
from training.networks.transfer import TruncatedEfficientNet
from training.runner import TrainingConfig
from training.tasks.base import Batch, Task
from training.trainer import DeviceConfig, Schedule, Trainer
from training.transforms import batch_augmentation
from training.workspace import Workspace

_BACKBONE_SIZE = 128
_INFERENCE_BATCH_SIZE = 8


class SpeciesTask(Task):
    """Trains on `pixels` and `species`, the cells outside one fold."""

    name = "species"
    presets = ("truncated_b0",)
    steps = 350
    batch_size = 64
    learning_rate = 2e-3
    half_precision = True
    outputs = ("species",)
    input_shape = (CROP_SIZE, CROP_SIZE, 3)

    def __init__(self, pixels: Array, species: Array) -> None:
        super().__init__()
        self.pixels, self.species = pixels, species

    def build_network(self, pretrained: bool) -> nn.Module:
        return TruncatedEfficientNet(pretrained, 3, PIXEL_MEAN, _BACKBONE_SIZE, len(PLASMODIA))

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        # Every species is sampled equally often: three cells in four are P. falciparum.
        weights = 1 / np.bincount(self.species)[self.species]

        def sample_batch(rng: Generator, batch_size: int) -> Batch:
            indices = rng.choice(len(weights), batch_size, p=weights / weights.sum())
            return {"pixels": torch.tensor(self.pixels[indices]), "species": torch.tensor(self.species[indices])}

        return sample_batch

    def compute_losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        absorption = WHITE - batch["pixels"].permute(0, 3, 1, 2).float()
        # The scale range is narrow because the host cell's size is a feature of the species.
        absorption = batch_augmentation.apply_random_affine(absorption, 0.8, (0.93, 1.07), 0.05, max_shift=0.07)
        absorption = batch_augmentation.jitter_gain(absorption, shared_sigma=0.12, channel_sigma=0.06)
        # The two sources differ in compression, and one is all P. falciparum.
        absorption = batch_augmentation.jitter_sharpness(absorption, probability=0.5)
        absorption = batch_augmentation.add_gaussian_noise(absorption, probability=0.5, max_sigma=3)
        logits = network((WHITE - absorption).clamp(0, 255).permute(0, 2, 3, 1).contiguous()).float()
        return {"species": functional.cross_entropy(logits, batch["species"], label_smoothing=0.1)}

    def predict(self, network: nn.Module, pixels: Tensor) -> tuple[Tensor, ...]:
        """Average the probabilities over four rotations."""
        views = torch.cat([pixels.rot90(turn_count, (1, 2)) for turn_count in range(4)])
        return (network(views).softmax(dim=1).reshape(4, len(pixels), -1).mean(dim=0),)


def run_species_study(workspace: Workspace, config: TrainingConfig, device_config: DeviceConfig) -> dict[str, Table]:
    cells = load_species_cells(workspace.data, workspace.run)
    if (patient_count := len(set(cells.patients))) < 2:
        raise SmearscopeError(f"the species study needs at least 2 patients, but its cells have {patient_count}")
    tables: dict[str, Table] = {"Species of a cell": {}}
    for method, folds in (
        ("folds by cell", assign_folds_by_cell(cells, config.seed)),
        ("folds by patient", assign_folds_by_patient(cells)),
    ):
        probabilities = np.zeros((len(folds), len(PLASMODIA)))
        for fold in np.unique(folds):
            probabilities[folds == fold] = _train_and_predict(cells, folds == fold, workspace, config, device_config)
        summary, tables[f"Each species, {method}"] = score_species(cells, folds, probabilities)
        tables["Species of a cell"][method] = summary
    return tables


def assign_folds_by_cell(cells: SpeciesCells, seed: int) -> Array:
    """Random folds, stratified by species. A patient's cells are on both sides of each split."""
    order = np.lexsort((np.random.default_rng(seed).random(len(cells.species)), cells.species))
    return order.argsort() % FOLD_COUNT


def assign_folds_by_patient(cells: SpeciesCells) -> Array:
    """Round-robin over patients sorted by species, so that no fold holds out all of a species' several patients."""
    _, first_indices, patient_indices = np.unique(cells.patients, return_index=True, return_inverse=True)
    order = cells.species[first_indices].argsort(kind="stable")
    return (order.argsort() % FOLD_COUNT)[patient_indices]


def score_species(cells: SpeciesCells, folds: Array, probabilities: Array) -> tuple[dict[str, Any], Table]:
    """Return the summary and a row per species. A species that some fold's training set lacks is not scored."""
    training_patient_counts = {
        species: min(len(set(cells.patients[(cells.species == species) & (folds != fold)])) for fold in set(folds))
        for species in range(len(PLASMODIA))
    }
    scored_species = [species for species, count in training_patient_counts.items() if count]
    is_scored = np.isin(cells.species, scored_species)
    labels, scores, scored_folds = cells.species[is_scored], probabilities[is_scored], folds[is_scored]
    predicted = scores.argmax(axis=1)
    is_correct = predicted == labels

    table: Table = {}
    for species, name in enumerate(PLASMODIA):
        is_member = cells.species == species
        table[name] = {
            "cells": int(is_member.sum()),
            "patients": len(set(cells.patients[is_member])),
            "fewest_training_patients": training_patient_counts[species],
        }
        if species in scored_species:
            table[name] |= _score_one_species(labels == species, predicted, scores[:, species], species)
    recalls = [is_correct[labels == species].mean() for species in scored_species]
    fold_accuracies = [is_correct[scored_folds == fold].mean() for fold in np.unique(scored_folds)]
    return {
        "cells": len(labels),
        "accuracy": to_percent(is_correct.sum(), len(labels)),
        "mean_recall": to_percent(sum(recalls), len(recalls)),
        "majority_class_accuracy": to_percent(np.bincount(labels, minlength=1).max(), len(labels)),
        "fold_accuracies": ", ".join(f"{100 * accuracy:.1f}" for accuracy in fold_accuracies),
        "not_scored": ", ".join(name for index, name in enumerate(PLASMODIA) if index not in scored_species) or "none",
    }, table


def _score_one_species(is_member: Array, predicted: Array, scores: Array, species: int) -> dict[str, Any]:
    """One-versus-rest metrics, then the species' row of the confusion matrix."""
    return score_binary(is_member, predicted == species, scores) | {
        f"as_{name}": int((predicted[is_member] == index).sum()) for index, name in enumerate(PLASMODIA)
    }


def _train_and_predict(
    cells: SpeciesCells, is_held_out: Array, workspace: Workspace, config: TrainingConfig, device_config: DeviceConfig
) -> Array:
    task = SpeciesTask(cells.pixels[~is_held_out], cells.species[~is_held_out])
    schedule = Schedule(config.steps or task.steps, config.batch_size or task.batch_size, config.seed, config.minutes)
    with TemporaryDirectory() as checkpoint_directory:
        fold_workspace = Workspace(workspace.data, Path(checkpoint_directory))
        trainer = Trainer(task, fold_workspace, schedule, device_config, config.pretrained)
        trainer.train()
    trainer.network.load_state_dict(trainer.average)
    indices = np.flatnonzero(is_held_out)
    # Pad the last batch: cuDNN benchmarks its kernels again for each new shape.
    batches = np.resize(indices, (math.ceil(len(indices) / _INFERENCE_BATCH_SIZE), _INFERENCE_BATCH_SIZE))
    with torch.no_grad():
        outputs = [
            task.predict(trainer.network.eval(), torch.tensor(cells.pixels[batch], device=trainer.device))[0]
            for batch in batches
        ]
    return torch.cat(outputs)[: len(indices)].cpu().numpy()
