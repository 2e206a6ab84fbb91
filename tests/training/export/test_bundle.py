"""Export from a run directory that holds only checkpoints."""

from dataclasses import asdict

import pytest

from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from training.checkpoints import write_checkpoint
from training.datasets.coco import read_split
from training.export.bundle import assemble_bundle, export_bundle
from training.simulator.dataset import write_dataset, write_fields
from training.stored_networks import read_stored_network
from training.tasks.base import Variant
from training.workspace import Workspace


def write_shipped_checkpoint(workspace, name, without=()):
    stored = read_stored_network(Bundle.read(), name)
    checkpoint = {"average": stored["weights"], "variant": asdict(Variant(stored["preset"], without)), "schedule": {}}
    write_checkpoint(workspace, name, checkpoint | {"step": 1, "seconds": 1, "started_from": None, "device": "cpu"})


def test_export_reads_neither_the_test_split_nor_an_excluded_source(tmp_path):
    workspace, shipped = Workspace(tmp_path / "data", tmp_path / "run"), Bundle.read()
    write_dataset(workspace.data, 2, seed=0)
    for source in ("untrained", "uncalibrated"):
        write_fields(workspace.data / source, 1, 1, ("train", "val"))
    for split in ("train", "val", "test"):
        for image in read_split(workspace.data, split):
            if (split, image.source) != ("val", "simulated-fields"):
                image.path.unlink()
    write_shipped_checkpoint(workspace, "cells", without=("untrained",))

    export_bundle(workspace, shipped, without=["uncalibrated"]).write(tmp_path / "bundle")

    bundle = Bundle.read(tmp_path / "bundle")
    provenance = bundle.manifest.training
    assert provenance["calibration_fields"] == {"simulated-fields": 2}
    assert provenance["training_fields"] == {"simulated-fields": 2, "uncalibrated": 1}
    assert [name for name, entry in provenance["networks"].items() if "copied_from" not in entry] == ["cells"]
    assert [name for name in shipped.int8 if bundle.int8[name] != shipped.int8[name]] == ["cells"]
    assert bundle.manifest.parameters.kinetoplastids == shipped.manifest.parameters.kinetoplastids


def test_an_unknown_excluded_source_is_an_error(tmp_path):
    with pytest.raises(SmearscopeError, match="no source misspelled"):
        export_bundle(Workspace(tmp_path, tmp_path), without=["misspelled"])


def test_networks_that_share_a_class_list_cannot_have_different_ones(tmp_path):
    workspace, base = Workspace(tmp_path, tmp_path), Bundle.read()
    base.manifest.classes.kinetoplastids.pop()
    write_shipped_checkpoint(workspace, "detector")
    with pytest.raises(SmearscopeError, match="train `kinetoplastids` as well"):
        assemble_bundle(workspace, base)
