import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest

from harness.polling import wait_until
from models.bundle.loader import Bundle
from models.runtime.batching import convert_to_half_precision
from models.runtime.model import BatchShape
from models.runtime.onnx_model import OnnxModel
from tests.models.assertions import get_reference_field


def test_requests_in_one_batch_get_the_same_outputs_as_separate_requests():
    model = OnnxModel(Bundle.read().onnx["detector"], fixed_shapes=[BatchShape(3, 192)])
    (batcher,) = model.batchers
    rgb = cv2.resize(get_reference_field(), None, fx=0.5, fy=0.5)
    inputs = [rgb[None, y : y + 128, x : x + 192] for y, x in ((0, 0), (150, 200), (90, 90))]
    separate_outputs, request_counts, all_queued = [model.run(pixels) for pixels in inputs], [], threading.Event()
    run_session = batcher._run_session
    batcher._run_session = lambda requests: request_counts.append(len(requests)) or run_session(requests)
    batcher._executor.submit(all_queued.wait)
    with ThreadPoolExecutor(3) as executor:
        batched_outputs = executor.map(model.run, inputs)
        wait_until(lambda: len(batcher._queue) == 3)
        all_queued.set()
        for actual, expected in zip(batched_outputs, separate_outputs, strict=True):
            assert actual["cell_heat"].shape[:3] == (1, 32, 48)
            assert actual["cell_heat"] == pytest.approx(expected["cell_heat"], abs=1e-4)
            actual_scores, expected_scores = actual["species"], expected["species"]
            assert actual_scores[actual_scores > 0] == pytest.approx(expected_scores[expected_scores > 0], abs=1e-4)
    assert request_counts == [3]


def test_an_error_reaches_its_caller_and_the_batcher_continues():
    model = OnnxModel(Bundle.read().onnx["cells"], fixed_shapes=[BatchShape(2)])
    size = model.input_size
    with pytest.raises(ValueError, match="broadcast"):
        model.run(np.zeros((1, size, size, 4), np.uint8))
    assert model.run(np.full((1, size, size, 3), 232, np.uint8))["infected"] < 0.5


def test_half_precision_conversion_feeds_every_convolution_float16():
    graph = onnx.load_from_string(convert_to_half_precision(Bundle.read().onnx["cells"])).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    assert {types[node.input[0]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
