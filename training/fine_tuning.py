"""Fine-tunes a bundle on a lab's own labelled images."""

from dataclasses import replace
from pathlib import Path

from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from models.taxonomy import BLOOD_CELLS, KINETOPLASTIDS
from training import runner
from training.datasets.coco import read_split
from training.datasets.importers.lab import import_lab_dataset
from training.evaluation.predictions import predict_fields
from training.evaluation.scorecard import build_field_tables
from training.evaluation.tables import Table
from training.export.bundle import export_bundle
from training.tasks.base import Variant
from training.trainer import DeviceConfig
from training.workspace import Workspace

_TRAINING_CATEGORIES: dict[str, set[str]] = {
    "detector": {*KINETOPLASTIDS, *BLOOD_CELLS},
    **{name: {"infected_cell", "plasmodium"} for name in ("cells", "suspects", "malaria")},
    "kinetoplastids": {*KINETOPLASTIDS},
}
_DEFAULT_STEPS = 1000
_BATCH_SIZES = {"detector": 8, "cells": 64, "suspects": 32, "malaria": 32, "kinetoplastids": 16}


def select_networks(base: Bundle, labelled_categories: set[str]) -> list[str]:
    """Return the networks of `base` that learn from `labelled_categories`. Bundles differ in their screening stages."""
    return [
        name
        for name, categories in _TRAINING_CATEGORIES.items()
        if name in base.onnx and labelled_categories & categories
    ]


def fine_tune_bundle(
    dataset: Path,
    run: Path,
    base: Bundle,
    microns_per_pixel: float | None,
    config: runner.TrainingConfig,
    device_config: DeviceConfig,
) -> tuple[Bundle, dict[str, Table]]:
    """Return the new bundle, and tables that compare it with `base` on the test split, or on `val` if there is none."""
    workspace = Workspace(run / "data", run)
    if (run / "cache").exists():
        raise SmearscopeError(f"{run} contains another training run: delete it, or choose another --run")
    labelled_categories = import_lab_dataset(dataset, workspace.data, Analyzer(base), microns_per_pixel)
    split = "test" if read_split(workspace.data, "test") else "val"
    if not (read_split(workspace.data, "train") and read_split(workspace.data, "val")):
        raise SmearscopeError(
            f"{dataset} needs training images, and either validation images or at least 5 groups to hold one out"
        )
    for name in select_networks(base, labelled_categories):
        steps, batch_size = config.steps or _DEFAULT_STEPS, config.batch_size or _BATCH_SIZES[name]
        network_config = replace(config, steps=steps, batch_size=batch_size)
        runner.start_training(name, workspace, Variant(), network_config, device_config, base)
    tuned = export_bundle(workspace, base)

    images = read_split(workspace.data, split)
    before, after = (build_field_tables(predict_fields(Analyzer(bundle), images)) for bundle in (base, tuned))
    return tuned, {
        f"{title}, {split} split": {
            f"{name}, {label}": tables[title][name]
            for name in after[title]
            for label, tables in (("before", before), ("after", after))
            if name in tables[title]
        }
        for title in after
    }
