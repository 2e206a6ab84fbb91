import numpy as np
import pytest
import torch

from harness.images import encode_image
from models.errors import SmearscopeError
from models.predictors.cutouts import CutoutClassifier, prepare_cutout
from training.datasets.nih_cells import NIH_CELLS, read_cutouts
from training.export.onnx_conversion import to_onnx
from training.simulator.dataset import simulate_cutout, write_dataset
from training.tasks.base import Variant
from training.tasks.cutouts import CutoutTask
from training.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    write_dataset(tmp_path / "data", 1, seed=0)
    return Workspace(tmp_path / "data", tmp_path / "run")


@pytest.mark.parametrize("preset", ["wide", "truncated_b0", "pcnn", "spcnn", "sfpcnn"])
def test_exported_preset_matches_torch_through_the_predictor(preset):
    torch.manual_seed(0)
    task = CutoutTask(Variant(preset))
    network = task.build_network(pretrained=False).eval()
    model = to_onnx(task, network)

    cell = simulate_cutout(np.random.default_rng(0), infected=True)
    (expected,) = task.predict(network, torch.from_numpy(prepare_cutout(np.array(cell), task.input_shape[0])[None]))
    actual = CutoutClassifier(model).predict_file(encode_image(cell, "PNG"), "cell.png")
    assert actual == pytest.approx(expected.item(), abs=2e-3)
    assert task.input_shape[2] == 3 or len(model) < 2.5e6


@pytest.mark.parametrize("preset", ["lean", "wide", "spcnn"])
def test_augmentation_changes_the_cell_and_keeps_the_background(preset):
    torch.manual_seed(0)
    task, inputs = CutoutTask(Variant(preset)), []
    cell = np.pad(simulate_cutout(np.random.default_rng(0), infected=True), ((30, 30), (30, 30), (0, 0)))
    pixels = torch.from_numpy(prepare_cutout(cell, task.input_shape[0])).expand(32, -1, -1, -1)
    network = task.build_network(pretrained=False) if preset != "spcnn" else torch.nn.Flatten()
    network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    task.compute_losses(network, {"pixels": pixels, "infected": torch.arange(32) % 2 == 0})
    assert (inputs[0] - pixels).abs().max() > 20
    torch.testing.assert_close(inputs[0][:, 0, 0], pixels[:, 0, 0].float(), atol=0.01, rtol=0)


def test_training_reads_only_the_train_split(workspace):
    for cell in read_cutouts(workspace.data, "val", "test"):
        cell.path.unlink()
    batch = CutoutTask().build_sampler(workspace)(np.random.default_rng(0), 16)
    assert set(batch["infected"].tolist()) == {False, True}


def test_excluding_the_only_source_is_an_error(workspace):
    with pytest.raises(SmearscopeError, match="--without nih-cells excludes the only source"):
        CutoutTask(Variant(without=(NIH_CELLS,))).build_sampler(workspace)
