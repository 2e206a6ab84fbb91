"""Graph rewrites that speed up an int8 network's first convolution."""

import numpy as np
import onnx
from onnx.helper import get_node_attr_value, make_node
from onnx.numpy_helper import from_array, to_array

_GROUP_SIZE = 4
_INPUT_CONVERSION_OPERATORS = ("Cast", "Sub", "Div", "QuantizeLinear")


def regroup_pixels(graph: onnx.GraphProto) -> None:
    """Reshape four RGB pixels of a row into one with twelve channels. The cost depends on positions, not channels."""
    convolution = next(node for node in graph.node if node.op_type == "Conv")
    relu = next(node for node in graph.node if node.input[0] == convolution.output[0])
    kernels, bias = (
        next(tensor for tensor in graph.initializer if tensor.name == name) for name in convolution.input[1:]
    )
    (stride, _), (padding, *_) = (get_node_attr_value(convolution, name) for name in ("strides", "pads"))

    # One position now computes the outputs of several, concatenated along the channel axis.
    output_channels, _, height, width = kernels.dims
    starts = range(-padding % _GROUP_SIZE, -padding % _GROUP_SIZE + _GROUP_SIZE, stride)
    group_count, left_padding = -(-(starts[-1] + width) // _GROUP_SIZE), -(-padding // _GROUP_SIZE)
    grouped_kernels = np.concatenate(
        [
            np.pad(to_array(kernels), [(0, 0)] * 3 + [(start, _GROUP_SIZE * group_count - start - width)])
            for start in starts
        ]
    )
    grouped_kernels = (
        grouped_kernels.reshape(-1, 3, height, group_count, _GROUP_SIZE)
        .transpose(0, 4, 1, 2, 3)
        .reshape(-1, 3 * _GROUP_SIZE, height, group_count)
    )
    kernels.CopyFrom(from_array(grouped_kernels, kernels.name))
    bias.CopyFrom(from_array(np.tile(to_array(bias), len(starts)), bias.name))
    pads = [padding, left_padding, padding, group_count - 1 - left_padding]
    convolution.CopyFrom(
        make_node("Conv", convolution.input, convolution.output, convolution.name, strides=[stride, 1], pads=pads)
    )

    for name, channels in (("grouped", 3 * _GROUP_SIZE), ("ungrouped", output_channels)):
        graph.initializer.append(from_array(np.array([0, 0, -1, channels]), f"{name}.shape"))
    _find_input_transpose(graph).input[0] = "grouped"
    features, relu.output[0] = relu.output[0], "grouped_features"
    ungrouping = (
        make_node("Transpose", ["grouped_features"], ["channels_last"], "channels_last", perm=[0, 2, 3, 1]),
        make_node("Reshape", ["channels_last", "ungrouped.shape"], ["ungrouped"], "ungrouped"),
        make_node("Transpose", ["ungrouped"], [features], "channels_first", perm=[0, 3, 1, 2]),
    )
    for index, node in enumerate(ungrouping, list(graph.node).index(relu) + 1):
        graph.node.insert(index, node)
    graph.node.insert(0, make_node("Reshape", ["pixels", "grouped.shape"], ["grouped"], "grouped"))
    graph.ClearField("value_info")


def bypass_input_conversion(graph: onnx.GraphProto) -> None:
    """Connect the uint8 input directly to the quantized graph, skipping its conversion to float32 and back."""
    producers, pixels = {node.output[0]: node for node in graph.node}, _find_input_transpose(graph).output[0]
    for node in (node for node in graph.node if node.op_type == "DequantizeLinear"):
        source = node.input[0]
        while source in producers and producers[source].op_type in _INPUT_CONVERSION_OPERATORS:
            source = producers[source].input[0]
        if source == pixels:
            node.input[0] = pixels


def _find_input_transpose(graph: onnx.GraphProto) -> onnx.NodeProto:
    return next(node for node in graph.node if node.op_type == "Transpose" and node.input[0] in ("pixels", "grouped"))
