"""The installed package runs outside the checkout, without torch."""

import json
import shutil
import subprocess
import sys

import pytest

from harness.environment import ROOT, SAMPLE, skip_unless


def check_output(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def venv_bin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    check_output(sys.executable, "-m", "venv", directory)
    return directory / "bin"


def build_wheel(directory):
    check_output(sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl")).as_uri()


def get_git_url(_):
    skip_unless((ROOT / ".git").exists(), "this is not a git checkout")
    # Older releases of pip refuse a named requirement whose URL has no host.
    return "git+" + ROOT.as_uri().replace("file://", "file://localhost")


@pytest.mark.parametrize("get_source_url", [build_wheel, get_git_url])
def test_installed_package_analyzes_and_opens_storage(venv_bin, tmp_path, get_source_url):
    check_output(venv_bin / "pip", "uninstall", "--yes", "smearscope")
    check_output(venv_bin / "pip", "install", "--no-compile", f"smearscope[cpu] @ {get_source_url(tmp_path)}")
    shutil.copy(SAMPLE, tmp_path / "field.jpg")

    report = json.loads(check_output(venv_bin / "smearscope", "analyze", "--json", "field.jpg", cwd=tmp_path))
    assert report["malaria"]["outcome"] == report["trypanosoma"]["outcome"] == "detected"
    script = (
        "import app.server, worker.storage.repositories as module; "
        "print(module.Storage(module.Settings()).queue.count_unfinished_fields().total(), module.__file__)"
    )
    assert check_output(venv_bin / "python", "-c", script, cwd=tmp_path).startswith(f"0 {venv_bin.parent}")
    check_output(venv_bin / "smearscope", "analyze", "--format", "pdf", "-o", "report.pdf", "field.jpg", cwd=tmp_path)
    assert next(venv_bin.parent.glob("lib/*/site-packages/app/page/index.html"))
    assert "torch" not in check_output(venv_bin / "pip", "list")
    training_result = subprocess.run([venv_bin / "smearscope-train", "evaluate", "--data", "."], capture_output=True)
    assert b"install smearscope[train]" in training_result.stderr
