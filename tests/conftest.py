import os

import pytest
from hypothesis import settings

from harness.environment import ROOT, skip_unless
from models.analyzer import Analyzer
from models.bundle.loader import Bundle

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SMEARSCOPE_")]:
        monkeypatch.delenv(name)
    # The suite runs in two processes, and oversubscribing the cores slows both.
    for name in ("SMEARSCOPE_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")


@pytest.fixture(scope="session")
def analyzer():
    return Analyzer(Bundle.read(), threads=1)


@pytest.fixture(scope="session")
def analyzer_with_controls():
    """The shipped bundle has no fitted `per_control`, so it scores no negative controls."""
    bundle = Bundle.read()
    for level in bundle.manifest.calibration["thin"].operating_points["malaria"].false_positive_rates:
        level.per_control = 1
    return Analyzer(bundle, threads=1)


@pytest.fixture(scope="session")
def real_data():
    directory = ROOT.parent / "shared" / "data"
    skip_unless(directory.is_dir(), "the real labelled data is not in ../shared/data")
    return directory
