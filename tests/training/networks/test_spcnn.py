import pytest
import torch

from training.networks.layers import SoftAttention
from training.networks.spcnn import PAPER_PRESETS, ParallelCNN, widen_weights


@pytest.mark.parametrize(
    ("preset", "published_count"), [("pcnn", 1_876_210), ("spcnn", 2_205_170), ("sfpcnn", 3_515_890)]
)
def test_parameter_count_matches_the_paper(preset, published_count):
    network = ParallelCNN(PAPER_PRESETS[preset])
    gate_count = sum(isinstance(module, SoftAttention) for module in network.modules())
    assert sum(parameter.numel() for parameter in network.parameters()) == published_count + gate_count


@pytest.mark.parametrize("attention", PAPER_PRESETS.values())
def test_widening_preserves_the_outputs(attention):
    torch.manual_seed(0)
    narrow, wide = ParallelCNN(attention, narrow=True), ParallelCNN(attention).eval()
    pixels = torch.randint(0, 256, (8, 32, 32, 3)) * torch.rand(8, 1, 1, 3)
    # With batch norm statistics fitted to these pixels, an untrained network's outputs differ between them.
    for layer in narrow.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    narrow(pixels)
    wide.load_state_dict(widen_weights(narrow.eval().state_dict(), wide.state_dict()))
    assert (wide(pixels) - narrow(pixels)).abs().mean() < 0.2 * narrow(pixels).std()
