"""Quantizes an ONNX network's convolutions to int8, for CPUs."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer

from models.runtime.onnx_model import OnnxModel, import_onnxruntime
from models.types import Array
from training.export.equalization import equalize_ranges
from training.export.first_layer import bypass_input_conversion, regroup_pixels
from training.networks.layers import PIXEL_MEAN, PIXEL_STD

_QUANTIZED_OPERATORS = ("Conv", "Relu", "Add", "Concat", "Resize")
_MIN_COMPARED_SCORE, _MAX_MEAN_ERROR = 0.1, 0.04


class _CalibrationReader:
    def __init__(self, batches: Iterable[Array]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(({"pixels": pixels} for pixels in self._batches), None)


def make_int8_copy(model: bytes, batches: list[Array]) -> bytes | None:
    """Quantize on three quarters of `batches`, and compare the first output on the rest.

    Return None if the int8 scores deviate too much, or if there are too few batches to compare.
    """
    if len(batches) < 2:
        return None
    held_out_count = max(1, len(batches) // 4)
    int8_model = quantize_model(model, batches[held_out_count:])
    expected, actual = (_compute_scores(data, batches[:held_out_count]) for data in (model, int8_model))
    errors = np.abs(actual - expected)[np.maximum(actual, expected) > _MIN_COMPARED_SCORE]
    return int8_model if errors.sum() <= _MAX_MEAN_ERROR * len(errors) else None


def _compute_scores(model: bytes, batches: list[Array]) -> Array:
    network, scores = OnnxModel(model), []
    for pixels in batches:
        first_output, *_ = network.run(pixels).values()
        scores.append(first_output.ravel())
    return np.concatenate(scores)


def quantize_model(model: bytes, batches: list[Array]) -> bytes:
    """`batches` calibrate the activation ranges. Weights get 7 bits, because 8 overflow on CPUs without VNNI."""
    import_onnxruntime()
    from onnxruntime import quantization

    proto = onnx.load_from_string(model)
    onnxscript.optimizer.fold_constants(proto, input_size_limit=2**31, output_size_limit=2**31)
    proto = onnx.shape_inference.infer_shapes(proto)
    selected_nodes = _select_inner_nodes(proto.graph)
    equalize_ranges(proto, [node for node in selected_nodes if node.op_type == "Conv"], batches)
    regroup_pixels(proto.graph)
    pixel_quantization = {"scale": np.array(1 / PIXEL_STD, np.float32), "zero_point": np.array(PIXEL_MEAN, np.uint8)}
    options = {"TensorQuantOverrides": {selected_nodes[0].input[0]: [pixel_quantization]}, "CalibMovingAverage": True}
    with tempfile.TemporaryDirectory() as directory:
        # quantize_static warns that the model needs the preprocessing that was applied above.
        logging.disable(logging.WARNING)
        quantization.quantize_static(
            proto,
            path := Path(directory) / "int8.onnx",
            _CalibrationReader(batches),
            nodes_to_quantize=[node.name for node in selected_nodes],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options=options,
        )
        logging.disable(logging.NOTSET)
        result = onnx.load(path)
    bypass_input_conversion(result.graph)
    onnxscript.optimizer.remove_unused_nodes(result)
    result.graph.ClearField("value_info")
    return result.SerializeToString()


def _select_inner_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes whose feature maps reach a later convolution. The output heads stay in float32."""
    feature_maps = {value.name for value in graph.value_info if len(value.type.tensor_type.shape.dim) == 4}
    consumed_tensors: set[str] = set()
    selected_nodes = []
    for node in reversed(graph.node):
        is_inner = not consumed_tensors.isdisjoint(node.output)
        if is_inner or node.op_type == "Conv":
            consumed_tensors.update(node.input)
        if is_inner and node.op_type in _QUANTIZED_OPERATORS and node.output[0] in feature_maps:
            selected_nodes.append(node)
    return selected_nodes[::-1]
