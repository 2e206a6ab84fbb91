import numpy as np
import pytest
import torch
from torch import nn

from models.runtime.onnx_model import OnnxModel
from models.runtime.threads import ThreadBudget
from training.export import quantization
from training.export.first_layer import regroup_pixels
from training.networks.layers import normalize_pixels

PIXELS = np.random.default_rng(0).integers(120, 256, (8, 16, 24, 3), np.uint8)


class UnbalancedNetwork(nn.Module):
    """One channel of its residual stream is far larger than the rest, as in the shipped detector."""

    def __init__(self, kernel=3, stride=2, padding=1):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 8, kernel, stride, padding)
        self.stream, self.residual, self.projection, self.head = (nn.Conv2d(8, 8, 1) for _ in range(4))
        with torch.no_grad():
            self.stream.weight[0] *= 300
            self.residual.weight[:, 0] /= 300
            self.projection.weight[:, 0] /= 300

    def forward(self, pixels):
        stream = self.stream(self.stem(normalize_pixels(pixels)).relu())
        return self.head(self.projection(stream + self.residual(stream)).relu())

    def export_onnx(self):
        example = (torch.from_numpy(PIXELS),)
        return torch.onnx.export(self.eval(), example, input_names=["pixels"], verbose=False).model_proto


def run_model(model):
    data = model if isinstance(model, bytes) else model.SerializeToString()
    (output,) = OnnxModel(data, thread_budget=ThreadBudget(1)).run(PIXELS).values()
    return output


@pytest.mark.parametrize("layer", [(3, 2, 1), (5, 2, 2), (6, 4, 1), (7, 2, 3)])
def test_regrouping_pixels_preserves_the_output(layer):
    expected = run_model(model := UnbalancedNetwork(*layer).export_onnx())
    regroup_pixels(model.graph)
    assert run_model(model) == pytest.approx(expected, abs=1e-5)


def test_equalization_reduces_the_error_of_small_channels(monkeypatch):
    model = UnbalancedNetwork().export_onnx().SerializeToString()

    def compute_error():
        return np.abs(run_model(quantization.quantize_model(model, [PIXELS])) - run_model(model)).mean()

    equalized_error = compute_error()
    monkeypatch.setattr(quantization, "equalize_ranges", lambda *_: None)
    assert equalized_error < compute_error() / 4


def test_an_inaccurate_int8_copy_is_discarded(monkeypatch):
    class ConstantModel:
        """Its score is its "ONNX" bytes, parsed as a number."""

        def __init__(self, model):
            self.run = lambda pixels: {"infected": np.full(len(pixels), float(model))}

    monkeypatch.setattr(quantization, "OnnxModel", ConstantModel)
    for int8_model, expected in ((b"0.53", b"0.53"), (b"0.55", None)):
        monkeypatch.setattr(quantization, "quantize_model", lambda *_, model=int8_model: model)
        assert quantization.make_int8_copy(b"0.5", [PIXELS] * 4) == expected
    assert quantization.make_int8_copy(b"0.55", []) is None
