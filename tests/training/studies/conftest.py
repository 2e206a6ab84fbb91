import pytest

from training.runner import TrainingConfig
from training.simulator.dataset import write_dataset
from training.trainer import DeviceConfig
from training.workspace import Workspace


@pytest.fixture(scope="package")
def simulated_workspace(tmp_path_factory):
    """Three fields and twelve cut-out cells in each split."""
    directory = tmp_path_factory.mktemp("studies")
    write_dataset(directory / "data", 3, seed=0)
    return Workspace(directory / "data", directory / "run")


@pytest.fixture
def two_step_configs():
    return TrainingConfig(steps=2, batch_size=2, pretrained=False), DeviceConfig("cpu")
