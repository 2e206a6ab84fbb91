"""The manifest's record of how a bundle was trained and calibrated."""

import json
from collections import Counter
from typing import Any

from models.bundle.loader import Bundle
from training.checkpoints import read_checkpoint
from training.datasets.coco import read_split
from training.datasets.nih_cells import read_cutouts
from training.export.validation import ValidationSet
from training.recipes.recipe import RECIPE_FILE
from training.workspace import Workspace


def describe_checkpoint(workspace: Workspace, name: str) -> dict[str, Any]:
    checkpoint = read_checkpoint(workspace, name)
    return {
        **checkpoint["schedule"],
        **checkpoint["variant"],
        "started_from": checkpoint["started_from"],
        "device": checkpoint["device"],
        **({"taught_by": checkpoint["teacher"]["version"]} if checkpoint.get("teacher") else {}),
        "steps_done": checkpoint["step"],
        "minutes": round(checkpoint["seconds"] / 60, 1),
    }


def describe_base_network(base: Bundle, name: str) -> dict[str, Any]:
    return {"copied_from": base.manifest.version} | base.manifest.training["networks"][name]


def describe_data(validation: ValidationSet, trained_networks: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Describe the data of this run. A source is listed as trained on unless all of its networks excluded it."""
    workspace, recipe_path = validation.workspace, validation.workspace.run / RECIPE_FILE
    # `cutouts` reads no fields, so its `without` says nothing about them.
    exclusions = [entry["without"] for name, entry in trained_networks.items() if name != "cutouts"]
    sources = [image.source for image in read_split(workspace.data, "train")]
    return {
        "training_fields": Counter(name for name in sources if any(name not in excluded for excluded in exclusions)),
        "training_cutouts": sum(not cell.disputed for cell in read_cutouts(workspace.data, "train")),
        "calibration_fields": Counter(image.source for image in validation.real_images),
        "excluded_from_calibration": sorted(validation.excluded_sources),
        **({"recipe": json.loads(recipe_path.read_bytes())} if recipe_path.exists() else {}),
    }
