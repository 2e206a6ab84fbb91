"""The released format 2 bundle, read from the repository's history."""

import io
import json
import shutil
import subprocess
import tarfile
from collections import Counter

import pytest

from harness.environment import ROOT, skip_unless
from models.analyzer import Analyzer
from models.bundle import migration
from models.bundle.loader import Bundle
from models.bundle.manifest import REQUIRED_NETWORKS
from models.errors import BundleError
from tests.models.assertions import get_positives

FORMAT_2_COMMIT = "59004ae"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    command = ["git", "archive", FORMAT_2_COMMIT, "models/weights", "samples/simulated-field.jpg"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    skip_unless(archive.returncode == 0, f"commit {FORMAT_2_COMMIT} is not in this clone")
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    return directory


@pytest.fixture
def directory(release, tmp_path):
    return shutil.copytree(release / "models" / "weights", tmp_path / "bundle")


def test_a_format_2_bundle_gives_the_results_of_its_release(release, directory):
    image = (release / "samples" / "simulated-field.jpg").read_bytes()
    result = Analyzer(Bundle.read(directory), threads=1).analyze(image, "field.jpg")
    organism_counts = Counter(candidate.organism for candidate in get_positives(result))
    assert organism_counts == {"plasmodium": 6, "trypanosoma_brucei": 2}
    assert result.red_cells == pytest.approx(141, rel=0.03)


def test_migration_keeps_the_weights_calibration_and_provenance(directory, tmp_path):
    stored, bundle = json.loads((directory / "manifest.json").read_text()), Bundle.read(directory)
    for name in ("detector", "cells", "suspects", "malaria", "kinetoplastids", "cutouts"):
        assert bundle.onnx[name] == (directory / f"{name}.onnx").read_bytes()
        assert bundle.manifest.training["networks"][name] == stored["training"]["networks"][name]
    assert [stage.network for stage in bundle.manifest.parameters.screening] == ["cells", "suspects"]
    for preparation in ("thin", "tissue", "culture"):
        point = bundle.manifest.calibration[preparation].operating_points["leishmania"].model_dump()
        levels = point.pop("false_positive_rates")
        point["false_alarms"] = [{key: level[key] for key in ("confidence", "rate")} for level in levels]
        assert stored["calibration"]["leishmania"].items() <= point.items()
    assert bundle.manifest.measured == stored["measured"]
    assert bundle.manifest.version.startswith("20270104-")
    assert bundle.manifest.version != stored["version"]
    bundle.write(tmp_path / "rewritten")
    assert Bundle.read(tmp_path / "rewritten") == bundle


def test_an_edited_format_2_threshold_changes_the_version(directory):
    original_version = Bundle.read(directory).manifest.version
    stored = json.loads((directory / "manifest.json").read_text())
    stored["calibration"]["malaria"]["threshold"] = 0.5
    (directory / "manifest.json").write_text(json.dumps(stored))
    assert Bundle.read(directory).manifest.version != original_version


def test_a_network_that_format_2_lacks_comes_from_the_shipped_bundle(directory, monkeypatch):
    monkeypatch.setattr(migration, "_FORMAT_2_NETWORKS", set(migration._FORMAT_2_NETWORKS) - {"detector"})
    monkeypatch.delitem(migration._FORMAT_2_PARAMETERS, "detector")
    stored = json.loads((directory / "manifest.json").read_text())
    for key in ("sha256", "int8_sha256", "trainable_sha256"):
        del stored[key]["detector"]
    (directory / "manifest.json").write_text(json.dumps(stored))
    for path in directory.glob("detector.*"):
        path.unlink()
    migrated, shipped = Bundle.read(directory), Bundle.read()
    assert set(migrated.onnx) >= set(REQUIRED_NETWORKS)
    assert migrated.onnx["detector"] == shipped.onnx["detector"]
    assert migrated.int8["detector"] == shipped.int8["detector"]
    assert migrated.manifest.parameters.detector == shipped.manifest.parameters.detector


@pytest.mark.parametrize("key", ["sha256", "classes", "calibration"])
def test_an_incomplete_format_2_manifest_is_not_completed_from_the_shipped_bundle(directory, key):
    stored = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(stored | {key: {}}))
    with pytest.raises(BundleError, match=r"manifest\.json is damaged"):
        Bundle.read(directory)
