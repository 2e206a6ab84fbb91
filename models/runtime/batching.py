"""Dynamic batching on one fixed input shape, with buffers on the device. CUDA replans whenever a shape changes."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np

from models.errors import BundleError
from models.preprocess.field_of_view import WHITE
from models.runtime.model import BatchShape
from models.types import Array

_FLOAT16_OPERATORS = {"Conv", "Relu", "Sigmoid", "MaxPool"}
_FLOAT16_TOLERANCE = 0.02


class _Request(NamedTuple):
    pixels: Array
    future: Future[list[Array]]


class DynamicBatcher:
    """Requests that arrive during a run share the next run. A batch starts at once, even if it is not full."""

    def __init__(self, session: Any, device: str, shape: BatchShape) -> None:
        from onnxruntime import OrtValue

        _, input_size, _, channel_count = session.get_inputs()[0].shape
        self.batch_size, self.image_size = shape.batch_size, shape.image_size or input_size
        self.session, self._binding, self._device = session, session.io_binding(), device
        self._is_feature_map = [
            len(output.shape) > 2 and not isinstance(output.shape[2], int) for output in session.get_outputs()
        ]
        self._host_buffer = np.full((self.batch_size, self.image_size, self.image_size, channel_count), WHITE, np.uint8)
        self._device_buffer = OrtValue.ortvalue_from_numpy(self._host_buffer.copy(), device)
        self._binding.bind_ortvalue_input("pixels", self._device_buffer)
        self._queue: deque[_Request] = deque()
        self._executor = ThreadPoolExecutor(1)
        try:
            # A CUDA session can be created and still fail at its first convolution.
            self._warm_up_outputs = self.run_batch(_make_warm_up_input(self._host_buffer.shape))
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            raise BundleError(f"a model of the bundle does not run on {device}: {error}") from error
        self._host_buffer[:] = WHITE

    def run_batch(self, pixels: Array) -> list[Array]:
        """Pad up to `batch_size` images with WHITE, and crop the output feature maps to the unpadded region."""
        request = _Request(pixels, Future())
        self._queue.append(request)
        self._executor.submit(self._process_queue)
        return request.future.result()

    def matches_outputs(self, reference: "DynamicBatcher") -> bool:
        """Compare the outputs of the two warm-up runs, within the float16 tolerance."""
        return all(
            np.allclose(actual, expected, _FLOAT16_TOLERANCE, _FLOAT16_TOLERANCE * max(1, expected.max()))
            for actual, expected in zip(self._warm_up_outputs, reference._warm_up_outputs, strict=True)
        )

    def _process_queue(self) -> None:
        requests: list[_Request] = []
        free_rows = self.batch_size
        while self._queue and (not requests or len(self._queue[0].pixels) <= free_rows):
            requests.append(self._queue.popleft())
            free_rows -= len(requests[-1].pixels)
        if not requests:
            return
        try:
            results = self._run_session([request.pixels for request in requests])
        except Exception as error:  # Raised again in each caller's thread.
            for request in requests:
                request.future.set_exception(error)
        else:
            for request, outputs in zip(requests, results, strict=True):
                request.future.set_result(outputs)

    def _run_session(self, inputs: list[Array]) -> list[list[Array]]:
        row_slices = [slice(*bounds) for bounds in pairwise([0, *accumulate(len(pixels) for pixels in inputs)])]
        for rows, pixels in zip(row_slices, inputs, strict=True):
            height, width = pixels.shape[1:3]
            self._host_buffer[rows, :height, :width] = pixels
            self._host_buffer[rows, height:] = self._host_buffer[rows, :height, width:] = WHITE
        self._device_buffer.update_inplace(self._host_buffer)
        # Outputs are bound for each run because the detector's query count varies.
        for output in self.session.get_outputs():
            self._binding.bind_output(output.name, self._device)
        self.session.run_with_iobinding(self._binding)
        outputs = list(zip(self._binding.copy_outputs_to_cpu(), self._is_feature_map, strict=True))
        return [
            [
                self._crop_feature_map(output[rows], *pixels.shape[1:3]) if is_feature_map else output[rows]
                for output, is_feature_map in outputs
            ]
            for rows, pixels in zip(row_slices, inputs, strict=True)
        ]

    def _crop_feature_map(self, feature_map: Array, height: int, width: int) -> Array:
        stride = self.image_size // feature_map.shape[1]
        return feature_map[:, : height // stride, : width // stride]


def convert_to_half_precision(model: bytes) -> bytes:
    """Convert only convolutions and their activations: sums, norms and softmaxes can overflow in float16."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    proto = onnx.load_from_string(model)
    float32_operators = list({node.op_type for node in proto.graph.node} - _FLOAT16_OPERATORS)
    converted = OnnxModel(convert_float_to_float16(proto, keep_io_types=True, op_block_list=float32_operators))
    converted.topological_sort()
    return converted.model.SerializeToString()


def _make_warm_up_input(shape: tuple[int, ...]) -> Array:
    """Return random dark spots on a white background. A blank image would leave most activations at zero."""
    noise = np.random.default_rng(0).random((shape[0], shape[1] // 6, shape[2] // 6, 1)) ** 6
    images = WHITE * (1 - noise * np.resize([0.5, 0.8, 0.4], shape[3]))
    return np.stack([cv2.resize(image, shape[2:0:-1]) for image in images]).astype(np.uint8)
