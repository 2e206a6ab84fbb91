"""Cross-layer equalization and bias correction, which reduce a network's int8 quantization error."""

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from models.runtime.onnx_model import OnnxModel
from models.types import Array

_WEIGHT_LEVELS = 64
"""On each side of zero. With 128, sums overflow on CPUs without VNNI."""
_MAX_GAIN = 100
_SCALE_EQUIVARIANT_OPERATORS = ("Relu", "Add")


def equalize_ranges(model: onnx.ModelProto, convolutions: list[onnx.NodeProto], batches: list[Array]) -> None:
    graph = model.graph
    weights = {tensor.name: to_array(tensor).copy() for tensor in graph.initializer}
    means, max_magnitudes = _compute_channel_statistics(
        model, sorted({node.input[0] for node in convolutions}), batches
    )
    # All channels of a tensor share one quantization step, which would round the small ones to zero.
    for tensors in _group_linked_tensors(graph):
        producers = [
            node
            for node in graph.node
            if tensors.intersection(node.output) and node.op_type not in _SCALE_EQUIVARIANT_OPERATORS
        ]
        consumers = [
            node
            for node in graph.node
            if tensors.intersection(node.input) and node.op_type not in (*_SCALE_EQUIVARIANT_OPERATORS, "Shape")
        ]
        if (
            tensors.isdisjoint(weights)
            and producers
            and consumers
            and all(node in convolutions for node in producers + consumers)
        ):
            max_magnitude = np.max([max_magnitudes[node.input[0]] for node in consumers], axis=0)
            gain = (max_magnitude.max() / max_magnitude.clip(1e-9)).clip(1, _MAX_GAIN)
            # Unless a consumer is depthwise, its weights for all channels share a step, so it takes half of the gain.
            gain **= 1 if all(weights[node.input[1]].shape[1] == 1 for node in consumers) else 0.5
            for name in (name for node in producers for name in node.input[1:]):
                weights[name] = (weights[name].T * gain).T
            for node in consumers:
                weights[node.input[1]] /= _broadcast_over_inputs(gain, weights[node.input[1]])
            means |= {name: means[name] * gain for name in tensors & set(means)}

    # Bias correction: rounding a kernel shifts its mean output by the rounding error times the mean input.
    for node in convolutions:
        kernels = weights[node.input[1]]
        step = np.abs(kernels).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / _WEIGHT_LEVELS
        weights[node.input[1]] = rounded = (kernels / step).round() * step
        for bias in node.input[2:]:
            weights[bias] -= ((rounded - kernels) * _broadcast_over_inputs(means[node.input[0]], kernels)).sum(
                axis=(1, 2, 3)
            )
    for tensor in graph.initializer:
        tensor.CopyFrom(from_array(weights[tensor.name], tensor.name))


def _group_linked_tensors(graph: onnx.GraphProto) -> list[set[str]]:
    """Return the sets of tensors whose channels must be scaled together, such as a residual stream."""
    groups = [{node.output[0]} for node in graph.node if node.op_type == "Conv"]
    for node in (node for node in graph.node if node.op_type in _SCALE_EQUIVARIANT_OPERATORS):
        names = {*node.input, *node.output}
        linked_groups = [group for group in groups if group & names]
        groups = [group for group in groups if not group & names] + [names.union(*linked_groups)]
    return groups


def _broadcast_over_inputs(values: Array, kernels: Array) -> Array:
    """Reshape per-input-channel `values` to broadcast against `kernels`, which may be depthwise."""
    return values.reshape(-1, kernels.shape[1], 1, 1)


def _compute_channel_statistics(
    model: onnx.ModelProto, names: list[str], batches: list[Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    instrumented_model = onnx.ModelProto()
    instrumented_model.CopyFrom(model)
    instrumented_model.graph.ClearField("output")
    instrumented_model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    network = OnnxModel(instrumented_model.SerializeToString())
    statistics_by_batch = [
        [
            (tensors.mean(axis=(0, 2, 3)), np.abs(tensors).max(axis=(0, 2, 3)))
            for tensors in network.run(pixels).values()
        ]
        for pixels in batches
    ]
    means, max_magnitudes = zip(
        *(np.mean(rows, axis=0) for rows in zip(*statistics_by_batch, strict=True)), strict=True
    )
    return dict(zip(names, means, strict=True)), dict(zip(names, max_magnitudes, strict=True))
