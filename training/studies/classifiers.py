"""Compares presets of the cut-out classifier with the shipped one."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from models.predictors.cutouts import CutoutClassifier
from training import runner
from training.checkpoints import load_trained_network, read_checkpoint
from training.datasets.nih_cells import NIH_CELLS, Cutout, read_cutouts
from training.evaluation.cutouts import predict_cutouts, score_predictions
from training.evaluation.tables import Table
from training.export.onnx_conversion import to_onnx
from training.networks.spcnn import PAPER_PRESETS
from training.tasks.base import Variant
from training.trainer import DeviceConfig
from training.workspace import Workspace


def compare_classifiers(
    workspace: Workspace,
    presets: list[str],
    split: str,
    narrow_minutes: float | None,
    config: runner.TrainingConfig,
    device_config: DeviceConfig,
) -> Table:
    """Train or resume each preset, export it, and score it on the undisputed cells through the serving predictor.

    With `narrow_minutes`, each of the paper's presets is initialized from a narrow copy trained for that long.
    """
    cells = [cell for cell in read_cutouts(workspace.data, split) if not cell.disputed]
    if not cells:
        raise SmearscopeError(f"{workspace.data / NIH_CELLS} has no undisputed cells in its {split} split to score")
    trials = {preset: replace(workspace, trial=preset) for preset in presets}
    for preset, trial in trials.items():
        if narrow_minutes and preset in PAPER_PRESETS:
            runner.train_narrow_then_wide(trial, Variant(preset), narrow_minutes, config, device_config)
        else:
            runner.start_or_resume_training("cutouts", trial, Variant(preset), config, device_config)
    table = {"shipped": _evaluate_model(Bundle.read().onnx["cutouts"], cells)}
    for preset, trial in trials.items():
        task, network = load_trained_network(trial, "cutouts")
        model = to_onnx(task, network)
        table[preset] = _evaluate_model(model, cells) | {
            "parameters": f"{sum(parameter.numel() for parameter in network.parameters()):,}",
            "training_samples": _format_sample_counts(trial),
        }
    return table


def count_training_samples(checkpoint: dict[str, Any]) -> int:
    return checkpoint["step"] * checkpoint["schedule"]["batch_size"]


def _format_sample_counts(trial: Workspace) -> str:
    checkpoint = read_checkpoint(trial, "cutouts")
    sample_count = f"{count_training_samples(checkpoint):,}"
    if narrow_trial := checkpoint["started_from"]:
        narrow_checkpoint = read_checkpoint(replace(trial, trial=narrow_trial), "cutouts")
        return f"{count_training_samples(narrow_checkpoint):,} narrow, then {sample_count}"
    return sample_count


def _evaluate_model(model: bytes, cells: list[Cutout]) -> dict[str, Any]:
    classifier, start_time = CutoutClassifier(model), time.perf_counter()
    scores = predict_cutouts(classifier, cells)
    milliseconds_per_cell = 1000 * (time.perf_counter() - start_time) / len(cells)
    return score_predictions(scores, np.array([cell.infected for cell in cells])) | {
        "MB": round(len(model) / 1e6, 1),
        "ms_per_cell": round(milliseconds_per_cell, 1),
    }
