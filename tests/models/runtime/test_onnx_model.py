import os
import subprocess
import sys

import numpy as np
import pytest

from models.bundle.loader import Bundle
from models.errors import BundleError, SmearscopeError
from models.runtime.model import BatchShape
from models.runtime.onnx_model import OnnxModel, import_onnxruntime, resolve_device


def set_available_providers(monkeypatch, *providers):
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: [*providers, "CPUExecutionProvider"])


def test_invalid_onnx_bytes_raise_a_bundle_error():
    with pytest.raises(BundleError, match="cannot open"):
        OnnxModel(b"not a model")


def test_cuda_is_an_error_with_the_cpu_runtime(monkeypatch):
    set_available_providers(monkeypatch)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(SmearscopeError, match=r"smearscope\[gpu\]"):
        resolve_device("cuda")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_cuda_session_that_falls_back_to_the_cpu_is_an_error(monkeypatch):
    """The CPU build only warns about the CUDA provider, as the GPU build does when the driver is missing."""
    if resolve_device("auto") == "cuda":
        pytest.skip("the GPU build of ONNX Runtime is installed")
    set_available_providers(monkeypatch, "CUDAExecutionProvider")
    assert [resolve_device(choice) for choice in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]
    with pytest.raises(BundleError, match="CUDAExecutionProvider did not initialize"):
        OnnxModel(Bundle.read().onnx["cells"], "cuda")


@pytest.mark.parametrize("options", [{"batch_size": 3}, {"fixed_shapes": [BatchShape(4)]}])
def test_splitting_a_batch_keeps_every_row_in_order(options):
    model = Bundle.read().onnx["malaria"]
    whole = OnnxModel(model)
    pixels = np.random.default_rng(0).integers(100, 233, (7, 4, 4, 3), np.uint8)
    pixels = pixels.repeat(whole.input_size // 4, axis=1).repeat(whole.input_size // 4, axis=2)
    actual, expected = OnnxModel(model, **options).run(pixels), whole.run(pixels)
    assert list(actual) == ["infected", "stage", "species", "heat"]
    assert actual["stage"] == pytest.approx(expected["stage"], abs=0.02)
    assert np.ptp(expected["stage"], axis=0).max() > 0.05


def test_an_input_above_the_largest_fixed_shape_is_an_error():
    model = OnnxModel(Bundle.read().onnx["detector"], fixed_shapes=[BatchShape(1, 64)])
    with pytest.raises(ValueError, match="input size 96 exceeds the largest fixed shape, 64"):
        model.run(np.zeros((1, 64, 96, 3), np.uint8))


def test_telemetry_is_disabled_before_onnxruntime_is_imported():
    script = """
import os, sys
values_at_import = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime"
                 and values_at_import.append(os.environ.get("ORT_DISABLE_TELEMETRY")))
import app.cli
from models.analyzer import Analyzer
from models.bundle.loader import Bundle
Analyzer(Bundle.read())
print(values_at_import)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == "['1']"
