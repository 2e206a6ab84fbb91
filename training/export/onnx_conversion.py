"""Converts a network to ONNX, and checks the result against torch."""

import logging
import math
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from models.errors import SmearscopeError
from models.image_ops import resize_image
from models.runtime.onnx_model import OnnxModel
from models.types import Array
from training.simulator.fields import FieldConfig, simulate_field
from training.tasks.base import Task

_OPSET = 18
CONVERSION_TOLERANCE = 0.002
_FLOAT16_TOLERANCE = 0.02
"""For the stored model, whose large weights are rounded to float16."""
_MIN_FLOAT16_TENSOR_SIZE = 4096


class _InferenceModule(nn.Module):
    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return self.task.predict(self.network, pixels)


def to_onnx(task: Task, network: nn.Module) -> bytes:
    """Convert `network`, and raise SmearscopeError if the result's outputs differ from its own."""
    height, width, channels = task.input_shape
    example = torch.zeros((3, height, width + (task.side_multiple or 0), channels), dtype=torch.uint8)
    dynamic_axes: dict[int, Any] = {0: torch.export.Dim("batch")}
    if task.side_multiple:
        rows, columns = (torch.export.Dim(name, min=2, max=256) for name in ("rows", "columns"))
        dynamic_axes |= {1: task.side_multiple * rows, 2: task.side_multiple * columns}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _InferenceModule(task, network).eval(),
            (example,),
            input_names=["pixels"],
            output_names=list(task.outputs),
            dynamic_shapes=[dynamic_axes],
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _strip_metadata(model)
    check_against_torch(task, network, model.SerializeToString(), CONVERSION_TOLERANCE)
    _store_weights_as_float16(model)
    check_against_torch(task, network, stored := model.SerializeToString())
    return stored


def check_against_torch(task: Task, network: nn.Module, model: bytes, tolerance: float = _FLOAT16_TOLERANCE) -> None:
    """Compare the outputs on a simulated field, at a different input shape from the traced one."""
    pixels = _make_test_input(task)
    with torch.no_grad():
        expected_outputs = [output.numpy() for output in task.predict(network, torch.from_numpy(pixels))]
    for name, expected, actual in zip(
        task.outputs, expected_outputs, OnnxModel(model).run(pixels).values(), strict=True
    ):
        if expected.shape != actual.shape or not _are_outputs_close(expected, actual, tolerance):
            raise SmearscopeError(f"the ONNX {task.name} model differs from torch in its output {name!r}")


def _are_outputs_close(expected: Array, actual: Array, tolerance: float) -> bool:
    is_close = np.isclose(actual, expected, rtol=tolerance, atol=tolerance)
    if expected.ndim != 3 or is_close.all():
        return bool(is_close.all())
    # Queries with nearly equal scores can be reordered, or exchanged at the top-k cutoff.
    is_row_match: Any = np.isclose(actual[:, None], expected[:, :, None], rtol=tolerance, atol=tolerance).all(axis=3)
    return bool(is_row_match.any(axis=2).mean() >= 0.9)


def _make_test_input(task: Task) -> Array:
    height, width, channels = task.input_shape
    config = FieldConfig(width=640, height=576, cell_diameter=56, infected_cells=8, t_cruzi=1, t_brucei=1)
    rgb = resize_image(simulate_field(np.random.default_rng(0), config).rgb, 0.5)
    if task.side_multiple:
        return rgb[None]
    pixels = rgb[..., np.arange(channels) % 3]
    return np.stack([pixels[start : start + height, start : start + width] for start in range(0, 64, 15)])


def _store_weights_as_float16(model: onnx.ModelProto) -> None:
    """Halve the file size. ONNX Runtime folds the casts back to float32 when it loads the model."""
    for weights in model.graph.initializer:
        if weights.data_type == onnx.TensorProto.FLOAT and math.prod(weights.dims) >= _MIN_FLOAT16_TENSOR_SIZE:
            name, values = weights.name, onnx.numpy_helper.to_array(weights)
            weights.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))


def _strip_metadata(model: onnx.ModelProto) -> None:
    """The exporter attaches a stack trace to every node, which would publish local file paths."""
    graph = model.graph
    messages: list[Any] = [
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ]
    for message in messages:
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
