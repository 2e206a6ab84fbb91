from dataclasses import replace

import pytest
import torch

from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from tests.models.bundle.test_migration import release  # noqa: F401
from training.checkpoints import build_network
from training.datasets.labels import CATEGORIES
from training.fine_tuning import fine_tune_bundle, select_networks
from training.runner import TrainingConfig
from training.simulator.dataset import write_fields
from training.stored_networks import read_stored_network
from training.trainer import DeviceConfig


@pytest.fixture(scope="module")
def format_2_bundle(release):  # noqa: F811
    return Bundle.read(release / "models" / "weights")


@pytest.mark.parametrize(
    ("categories", "expected"),
    [
        (set(), []),
        ({"red_cell"}, ["detector"]),
        ({"leishmania"}, ["detector", "kinetoplastids"]),
        ({"plasmodium"}, ["cells", "suspects", "malaria"]),
    ],
)
def test_labelled_categories_select_the_networks(format_2_bundle, categories, expected):
    assert select_networks(format_2_bundle, categories) == expected


def test_screening_network_that_the_bundle_lacks_is_skipped(format_2_bundle):
    onnx = {name: model for name, model in format_2_bundle.onnx.items() if name != "suspects"}
    assert select_networks(replace(format_2_bundle, onnx=onnx), {"infected_cell"}) == ["cells", "malaria"]


def test_format_2_weights_load_into_the_current_architectures(format_2_bundle):
    names = select_networks(format_2_bundle, set(CATEGORIES))
    assert len(names) == 5
    for name in names:
        stored = read_stored_network(format_2_bundle, name)
        torch.testing.assert_close(dict(build_network(name, stored).state_dict()), stored["weights"], check_dtype=False)


def test_data_set_without_validation_images_is_rejected(tmp_path):
    write_fields(tmp_path / "set", 1, seed=0, splits=("train",))
    with pytest.raises(SmearscopeError, match="needs training images, and either validation images"):
        fine_tune_bundle(tmp_path / "set", tmp_path / "run", Bundle.read(), None, TrainingConfig(), DeviceConfig("cpu"))


def test_earlier_run_is_not_overwritten(tmp_path):
    (tmp_path / "cache").mkdir()
    with pytest.raises(SmearscopeError, match="contains another training run"):
        fine_tune_bundle(tmp_path / "set", tmp_path, Bundle.read(), None, TrainingConfig(), DeviceConfig("cpu"))
