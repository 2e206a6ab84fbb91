"""The whole path from data to a served bundle, on simulated data and a few steps."""

import json
import re
from contextlib import closing

import pytest
import torch
from PIL import Image

from harness.environment import SAMPLE
from harness.images import encode_image, get_simulated_field
from models.bundle.loader import DEFAULT_BUNDLE, Bundle
from models.errors import SmearscopeError
from reporting.review import ReviewRequest
from reporting.specimen import Specimen
from tests.support import run_command
from training.export.onnx_conversion import check_against_torch
from training.recipes.recipe import DEFAULT_RECIPE
from training.tasks.registry import TASKS
from worker.executors.task import FieldWorker
from worker.settings import Settings
from worker.storage.repositories import Storage

FAST_OPTIONS = ("--batch-size", 2, "--no-pretrained", "--device", "cpu")


def run_training_command(*arguments):
    result = run_command("smearscope-train", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    run_training_command("simulate", directory, "--fields", 3)
    return directory


def test_the_recipe_trains_a_bundle_from_nothing_that_serves(data, tmp_path):
    location_options = ("--data", data, "--run", tmp_path / "run")
    recipe = re.sub(r"batch_size = \d+", "batch_size = 2", DEFAULT_RECIPE.read_text())
    (tmp_path / "recipe.toml").write_text(re.sub(r"echoes = \d+", "echoes = 1", recipe))
    options = "--recipe", tmp_path / "recipe.toml", "--scale", 1e-4, "--no-pretrained", "--device", "cpu"
    run_training_command("run-recipe", *location_options, *options)
    assert "continue it with `resume`" in run_command("smearscope-train", "train", "all", *location_options).stderr
    labellers = {torch.load(path)["labeller"] for path in (tmp_path / "run").rglob("*.pt")}
    assert labellers == {None, str(tmp_path / "run" / "bootstrap_detector")}

    run_training_command("export", tmp_path / "bundle", *location_options)
    manifest = Bundle.read(tmp_path / "bundle").manifest
    assert manifest.training["recipe"]["stages"]["detector"]["steps"] == 1
    assert manifest.training["networks"]["detector"]["steps_done"] == 1
    assert manifest.training["networks"]["malaria"]["taught_by"] == "malaria_teacher"
    report = json.loads(run_command("smearscope", "analyze", "--json", "--models", tmp_path / "bundle", SAMPLE).stdout)
    assert report["model_version"] == manifest.version != Bundle.read().manifest.version


def test_a_resumed_run_equals_an_uninterrupted_one(data, tmp_path):
    def make_arguments(name):
        return "detector", "--data", data, "--run", tmp_path / name

    # Both schedules are still flat at every step that the shorter one takes.
    run_training_command("train", *make_arguments("uninterrupted"), "--steps", 4, *FAST_OPTIONS)
    run_training_command("train", *make_arguments("resumed"), "--steps", 2, *FAST_OPTIONS)
    run_training_command("resume", *make_arguments("resumed"), "--steps", 4, "--device", "cpu")
    uninterrupted, resumed = (torch.load(tmp_path / name / "detector.pt") for name in ("uninterrupted", "resumed"))
    assert resumed["step"] == 4
    for weights in ("network", "average"):
        torch.testing.assert_close(resumed[weights], uninterrupted[weights], rtol=0, atol=0)


def test_one_network_can_be_retrained_on_top_of_a_bundle(data, tmp_path):
    location_options = ("--data", data, "--run", tmp_path / "run")
    shipped_weights = "--from", DEFAULT_BUNDLE, "--teacher", DEFAULT_BUNDLE
    run_training_command("train", "cells", *location_options, *shipped_weights, "--steps", 2, *FAST_OPTIONS)
    run_training_command("resume", "cells", *location_options, "--steps", 3, "--device", "cpu")
    assert torch.load(tmp_path / "run" / "cells.pt")["curve"][-1]["distillation"] > 0
    run_training_command("export", tmp_path / "bundle", *location_options, "--base", DEFAULT_BUNDLE)
    new, shipped = Bundle.read(tmp_path / "bundle"), Bundle.read()
    assert [name for name in new.onnx if new.onnx[name] != shipped.onnx[name]] == ["cells"]
    assert [name for name in shipped.int8 if new.int8[name] != shipped.int8[name]] == ["cells"]
    provenance = new.manifest.training["networks"]["cells"]
    assert provenance["started_from"] == provenance["taught_by"] == shipped.manifest.version
    assert (
        new.manifest.calibration["thin"].operating_points["leishmania"]
        == shipped.manifest.calibration["thin"].operating_points["leishmania"]
    )


def test_minutes_end_a_long_schedule(data, tmp_path):
    run_training_command(
        "train", "cutouts", "--data", data, "--run", tmp_path, "--steps", 10**6, "--minutes", 0.01, *FAST_OPTIONS
    )
    assert 0 < torch.load(tmp_path / "cutouts.pt")["step"] < 10**6


def test_export_needs_trained_networks(data, tmp_path):
    result = run_command("smearscope-train", "export", tmp_path / "bundle", "--data", data, "--run", tmp_path)
    assert "survey.pt does not exist" in result.stderr
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("name", Bundle.read().onnx)
def test_the_export_check_notices_other_weights(name):
    task = TASKS[name]()
    with pytest.raises(SmearscopeError, match="differs from torch"):
        check_against_torch(task, task.build_network(pretrained=False).eval(), Bundle.read().onnx[name])


def test_evaluation_prints_its_tables(data):
    output = run_training_command("evaluate", "--data", data, "--source", "simulated-fields")
    assert "### Infected cells in fields" in output
    assert "| simulated-fields | 3 | 0 |" in output


def test_signed_off_specimens_are_exported_and_fine_tuned_on(tmp_path):
    settings = Settings(data_dir=tmp_path / "data")
    storage, exif = Storage(settings), Image.Exif()
    exif[0x010E] = "private"
    with closing(FieldWorker(settings)) as worker:
        for seed in range(4):
            rgb = get_simulated_field(
                seed, width=480, height=400, cell_diameter=44, infected_cells=3, t_brucei=1, clutter=0
            )[0]
            specimen = Specimen(specimen_id=f"private-{seed}", patient_id=f"private-{min(seed, 2)}")
            storage.specimens.add_specimen(specimen, [("private.jpg", encode_image(rgb, exif=exif))])
            worker.process_queued_fields()
            added_parasite = {
                "field": 1,
                "box": [5, 5, 25, 25],
                "organism": "leishmania",
                "morphology": {"dot_count": 2},
            }
            changes = [{"detection": "1-1", "verdict": "rejected"}, added_parasite]
            request = ReviewRequest(revision=0, reviewer="private", comment="private", changes=changes, sign_off=True)
            signed = storage.reports.add_review(specimen.id, request, None, [])
    storage.specimens.add_specimen(Specimen(), [("unsigned.jpg", SAMPLE.read_bytes())])

    assert (
        "4 images"
        in run_command("smearscope", "export-reviewed", tmp_path / "lab", "--data-dir", settings.data_dir).stdout
    )
    for file in (tmp_path / "lab").iterdir():
        assert not any(secret in file.name.encode() + file.read_bytes() for secret in (b"private", signed.id.encode()))
    coco = json.loads((tmp_path / "lab" / "annotations.json").read_text())
    boxes = [each["bbox"][:2] for each in coco["annotations"]]
    assert [list(each.box[:2]) in boxes for each in signed.detections] == [each.counted for each in signed.detections]
    assert len({(image["group"], image["split"]) for image in coco["images"]}) == 3

    options = "--run", tmp_path / "run", "--steps", 2, "--batch-size", 2
    output = run_training_command("fine-tune", tmp_path / "lab", tmp_path / "bundle", *options)
    tuned, shipped = Bundle.read(tmp_path / "bundle"), Bundle.read()
    assert {name for name in tuned.onnx if tuned.onnx[name] != shipped.onnx[name]} == {
        "detector",
        "cells",
        "suspects",
        "malaria",
        "kinetoplastids",
    }
    assert "| lab, before |" in output
    assert "| lab, after |" in output
    # Two steps from the shipped weights must still be a working model.
    report = json.loads(run_command("smearscope", "analyze", "--json", "--models", tmp_path / "bundle", SAMPLE).stdout)
    assert (report["malaria"]["infected_cells"] >= 5, report["trypanosoma"]["count"]) == (True, 2)


def test_explain_draws_a_picture_of_each_flagged_cell(tmp_path):
    output = run_training_command("explain", SAMPLE, tmp_path, "--most", 2)
    assert sorted(output.split()) == sorted(map(str, tmp_path.glob("*.png")))
    assert len(output.split()) == 2
