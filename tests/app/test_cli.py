import json
import os
import shutil

import numpy as np
import pytest

from harness.environment import SAMPLE
from harness.images import encode_image, get_simulated_field, get_small_fields
from tests.support import run_command
from training.simulator.dataset import simulate_cutout


@pytest.fixture
def specimen_directory(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "a.JPG")
    (tmp_path / "b field").write_bytes(encode_image(get_simulated_field(3)[0], "PNG"))
    (tmp_path / ".DS_Store").write_bytes(b"metadata")
    (tmp_path / "Thumbs.db").write_bytes(b"metadata")
    return tmp_path


def test_directory_is_one_specimen(specimen_directory):
    report = json.loads(
        run_command("smearscope", "analyze", specimen_directory, "--json", "--specimen-id", "007").stdout
    )
    assert [image["filename"] for image in report["images"]] == ["a.JPG", "b field"]
    assert (report["specimen_id"], report["malaria"]["outcome"]) == ("007", "detected")


def test_concurrent_analysis_preserves_order_and_results(tmp_path):
    for index, image_bytes in enumerate([SAMPLE.read_bytes(), *get_small_fields(7)]):
        (tmp_path / f"{index}.jpg").write_bytes(image_bytes)

    def get_counts(threads, option):
        output = run_command(
            "smearscope", "analyze", option, tmp_path, env=os.environ | {"SMEARSCOPE_THREADS": threads}
        ).stdout
        reports = map(json.loads, output.splitlines() if option == "--each" else [output])
        return [
            (image_report["filename"], image_report["red_cells"], len(image_report["detections"]))
            for report in reports
            for image_report in report["images"]
        ]

    assert len(sequential_counts := get_counts("1", "--json")) == 8
    assert get_counts("3", "--json") == get_counts("3", "--each") == sequential_counts


def test_non_image_file_fails_the_specimen(specimen_directory):
    (specimen_directory / "notes.txt").write_text("ward 8")
    result = run_command("smearscope", "analyze", specimen_directory)
    assert (result.returncode, result.stdout) == (1, "")
    assert (
        result.stderr == f"error: {specimen_directory / 'notes.txt'}: not a JPEG, PNG, TIFF, BMP, WebP or HEIC image\n"
    )


def test_symlinks_are_followed_and_dangling_ones_reported(specimen_directory, tmp_path_factory):
    link_directory = tmp_path_factory.mktemp("specimen")
    (link_directory / "linked").symlink_to(specimen_directory)
    (link_directory / "loop").symlink_to(link_directory)
    assert len(json.loads(run_command("smearscope", "analyze", "--json", link_directory).stdout)["images"]) == 2
    (link_directory / "dangling.jpg").symlink_to(link_directory / "gone")
    assert "dangling.jpg: No such file" in run_command("smearscope", "analyze", link_directory).stderr


def test_any_filename_prints_under_any_console_encoding(tmp_path):
    for name in ("ảnh.jpg", os.fsdecode(b"caf\xe9.jpg")):
        shutil.copy(SAMPLE, tmp_path / name)
    result = run_command("smearscope", "analyze", "--json", tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert [image["filename"] for image in json.loads(result.stdout)["images"]] == ["caf?.jpg", "ảnh.jpg"]


@pytest.mark.parametrize("url", ["reddis://127.0.0.1", "redis://127.0.0.1:1x", "redis://127.0.0.1:1/abc"])
def test_malformed_broker_url_is_rejected(tmp_path, url):
    result = run_command(
        "smearscope", "worker", cwd=tmp_path, env=os.environ | {"SMEARSCOPE_BROKER_URL": url}, timeout=60
    )
    assert result.stderr.startswith("error: broker_url")


def test_each_reports_readable_files_and_lists_unreadable_ones(specimen_directory):
    result = run_command("smearscope", "analyze", "--each", specimen_directory / "absent.jpg", specimen_directory)
    assert [json.loads(line)["images"][0]["filename"] for line in result.stdout.splitlines()] == ["a.JPG", "b field"]
    assert result.returncode == 1
    assert "absent.jpg: No such file" in result.stderr


def test_classify_separates_infected_and_uninfected_cutouts(tmp_path):
    for index in range(20):
        simulate_cutout(np.random.default_rng(index), infected=index < 10).save(tmp_path / f"{index:02}.png")
    lines = [json.loads(line) for line in run_command("smearscope", "classify", "--json", tmp_path).stdout.splitlines()]
    assert [line["file"] for line in lines] == list(map(str, sorted(tmp_path.iterdir())))
    predictions = [line["infected_probability"] >= 0.5 for line in lines]
    assert sum(predictions[:10]) >= 9
    assert sum(predictions[10:]) <= 1
    assert run_command("smearscope", "classify", tmp_path).stdout.endswith(
        f"{sum(predictions)} of 20 cells infected.\n"
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["analyze", "."], "contains no files"),
        (["analyze", SAMPLE, "--models", "nowhere"], "bundle cannot be read"),
        (["analyze", SAMPLE, "--microns-per-pixel", "-1"], "microns_per_pixel"),
        (["classify", SAMPLE], "not one cell"),
        (["serve", "--port", "0", "--models", "nowhere"], "bundle cannot be read"),
        (["serve", "--port", "0", "--host", "0.0.0.0"], "with no API key"),
        (["serve", "--port", "0", "--certificate", "nowhere"], "certificate nowhere"),
        (["serve", "--port", "0", "--lims", "nowhere"], "nowhere cannot be read"),
        (["backup", "copy"], "contains no smearscope database"),
        (["worker"], "SMEARSCOPE_BROKER_URL"),
    ],
)
def test_usage_error_prints_a_message_without_a_traceback(tmp_path, arguments, expected_message):
    result = run_command("smearscope", *arguments, cwd=tmp_path, timeout=60)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert expected_message in result.stderr
