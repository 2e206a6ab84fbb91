import numpy as np
import pytest
import torch
from PIL import Image

from harness.images import get_simulated_field
from models.box_ops import get_box_centers
from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from models.preprocess.cell_crops import CROP_SIZE, crop_cells
from models.runtime.onnx_model import OnnxModel
from training.checkpoints import build_network
from training.explain import compute_grad_cam, explain_cutout, explain_field
from training.simulator.dataset import simulate_cutout
from training.stored_networks import read_stored_network
from training.tasks.base import Variant
from training.tasks.cutouts import CutoutTask


@pytest.fixture
def cutout_path(tmp_path):
    simulate_cutout(np.random.default_rng(0), infected=True).save(tmp_path / "cell.png")
    return tmp_path / "cell.png"


def test_served_heat_map_equals_grad_cam():
    rgb, labels = get_simulated_field(width=500, height=500, cell_diameter=40, infected_cells=8)
    crops = crop_cells(rgb, get_box_centers(labels.select_confirmed("infected_cell").xyxy), CROP_SIZE)
    bundle = Bundle.read()
    network = build_network("malaria", read_stored_network(bundle, "malaria"))
    served = OnnxModel(bundle.onnx["malaria"]).run(crops)["heat"]
    expected = compute_grad_cam(network, torch.from_numpy(crops).float()) * served[0].size
    assert served.max() > 3
    assert served == pytest.approx(expected, abs=0.15)


def test_uninfected_field_gets_no_figure(tmp_path):
    rgb, _ = get_simulated_field(width=400, height=300, cell_diameter=40, clutter=0, white_cells=0)
    Image.fromarray(rgb).save(tmp_path / "field.png")
    assert explain_field(tmp_path / "field.png", tmp_path / "figures", Bundle.read(), 8) == []


def test_rejected_field_is_an_error(tmp_path):
    Image.new("RGB", (400, 300)).save(tmp_path / "black.png")
    with pytest.raises(SmearscopeError, match=r"black\.png: "):
        explain_field(tmp_path / "black.png", tmp_path / "figures", Bundle.read(), 8)


@pytest.mark.parametrize("preset", ["wide", "truncated_b0", "mobilenetv4_conv_small", "spcnn"])
def test_cutout_figure_is_written_for_each_architecture(cutout_path, tmp_path, preset):
    task = CutoutTask(Variant(preset, narrow=True))
    path = explain_cutout(cutout_path, tmp_path / "figures", task, task.build_network(pretrained=False).eval())
    with Image.open(path) as figure:
        assert (figure.format, figure.size) == ("PNG", (900, 640))


def test_figure_never_overwrites_the_input(cutout_path):
    task, original = CutoutTask(), cutout_path.read_bytes()
    with pytest.raises(SmearscopeError, match="would overwrite"):
        explain_cutout(cutout_path, cutout_path.parent, task, task.build_network(pretrained=False).eval())
    assert cutout_path.read_bytes() == original
