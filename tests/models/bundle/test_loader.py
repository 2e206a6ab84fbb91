import json
import os
import shutil

import pytest

from harness.environment import SAMPLE
from models.analyzer import Analyzer
from models.bundle.loader import DEFAULT_BUNDLE, Bundle
from models.errors import BundleError


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")


def edit_manifest(directory, key_path, value):
    """Set the entry at the dotted `key_path` to `value`, or delete it if `value` is None."""
    path = directory / "manifest.json"
    section = manifest = json.loads(path.read_text())
    *parents, key = [int(part) if part.isdecimal() else part for part in key_path.split(".")]
    for parent in parents:
        section = section[parent]
    if value is None:
        del section[key]
    else:
        section[key] = value
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (shutil.rmtree, "cannot be read.*manifest.json"),
        (lambda directory: (directory / "cells.onnx").unlink(), "cannot be read.*cells.onnx"),
        (lambda directory: os.truncate(directory / "detector.onnx", 1000), "detector.onnx is damaged"),
        (lambda directory: os.truncate(directory / "malaria.safetensors", 1000), "malaria.safetensors is damaged"),
        (lambda directory: shutil.copy(directory / "cutouts.onnx", directory / "cells.onnx"), "cells.onnx is damaged"),
        (lambda directory: os.truncate(directory / "manifest.json", 100), "manifest.json is damaged"),
        (lambda directory: (directory / "manifest.json").write_text("[]"), "manifest.json is damaged"),
    ],
)
def test_a_missing_or_corrupt_file_is_named_in_the_error(directory, corrupt, message):
    corrupt(directory)
    with pytest.raises(BundleError, match=message):
        Bundle.read(directory)


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ("format", 1, "format"),
        ("format", 4, "format"),
        ("format", None, "'format' is missing"),
        ("sha256.malaria", None, "sha256 has no entry for malaria"),
        ("sha256.Bad/name", "0", "sha256"),
        ("classes.attributes.curvature", ["bent"], "no class curvature=bent"),
        ("classes.kinetoplastids", ["babesia"], "classes.kinetoplastids"),
        ("parameters.screening.0.network", "absent", "sha256 has no entry for absent"),
        ("parameters.screening.0.score_threshold", 2, "score_threshold"),
        ("parameters.screening.0.score_treshold", 0.5, "score_treshold"),
        ("parameters.malaria.stage_thresholds.ring", None, "no entry for ring"),
        ("calibration.tissue", None, "no entry for tissue"),
        ("calibration.thin.operating_points.leishmania", None, "no entry for leishmania"),
    ],
)
def test_an_invalid_manifest_entry_is_named_in_the_error(directory, key_path, value, message):
    edit_manifest(directory, key_path, value)
    with pytest.raises(BundleError, match=message):
        Bundle.read(directory)


@pytest.mark.parametrize(
    ("key_path", "value", "changes_version"),
    [
        ("calibration.thin.operating_points.malaria.threshold", 0.0123, True),
        ("calibration.tissue.operating_points.leishmania.slope", 1.234, True),
        ("parameters.screening.0.score_threshold", 0.0123, True),
        ("parameters.detector.cell_count_threshold", 0.0123, True),
        ("classes.stages", ["gametocyte", "schizont", "trophozoite", "ring"], True),
        ("int8_sha256", {}, True),
        ("measured", {"test": {"recall": 1}}, False),
    ],
)
def test_the_version_changes_with_every_entry_that_affects_results(directory, key_path, value, changes_version):
    edit_manifest(directory, key_path, value)
    assert (Bundle.read(directory).manifest.version != Bundle.read().manifest.version) == changes_version


def test_a_written_bundle_reads_back_equal(tmp_path):
    bundle = Bundle.read()
    bundle.write(tmp_path)
    assert Bundle.read(tmp_path) == bundle


def test_outputs_are_read_by_the_class_lists_of_the_manifest(directory, analyzer):
    classes = analyzer.manifest.classes
    edit_manifest(directory, "classes.plasmodia", classes.plasmodia[::-1])
    edit_manifest(directory, "classes.attributes.curvature", classes.attributes["curvature"][::-1])
    expected, actual = (
        instance.analyze(SAMPLE.read_bytes(), SAMPLE.name).candidates
        for instance in (analyzer, Analyzer(Bundle.read(directory), threads=1))
    )
    first, last = classes.plasmodia[0], classes.plasmodia[-1]
    assert actual[-1].plasmodium[first] == expected[-1].plasmodium[last] != expected[-1].plasmodium[first]
    assert actual[0].morphology["curvature"] == expected[0].morphology["curvature"][::-1]


def test_the_shipped_bundle_is_under_25_mb_and_contains_no_source_paths():
    assert sum(file.stat().st_size for file in DEFAULT_BUNDLE.iterdir()) < 25_000_000
    assert not any(b'.py", line' in model for model in Bundle.read().onnx.values())
