"""ONNX Runtime sessions, with their execution provider and thread settings."""

import functools
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

import numpy as np

from models.errors import BundleError, SmearscopeError
from models.runtime.batching import DynamicBatcher, convert_to_half_precision
from models.runtime.model import BatchShape, Outputs
from models.runtime.threads import ThreadBudget
from models.types import Array

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", Device]

_CUDA_PROVIDER = "CUDAExecutionProvider"


def resolve_device(choice: DeviceChoice) -> Device:
    """Resolve "auto" to CUDA whenever the GPU build of ONNX Runtime is installed."""
    has_cuda = _CUDA_PROVIDER in import_onnxruntime().get_available_providers()
    if choice == "cuda" and not has_cuda:
        raise SmearscopeError("device is cuda, but the installed ONNX Runtime has no CUDA: install smearscope[gpu]")
    return "cuda" if has_cuda and choice != "cpu" else "cpu"


class OnnxModel:
    """A thread-safe `Model`. With `fixed_shapes`, every input is padded to the first shape that contains it."""

    def __init__(
        self,
        model: bytes,
        device: Device = "cpu",
        thread_budget: ThreadBudget | None = None,
        fixed_shapes: Sequence[BatchShape] = (),
        batch_size: int | None = None,
    ) -> None:
        self._thread_budget, self._batch_size = thread_budget or ThreadBudget(), batch_size
        # A session's thread count is fixed when it is created, so there is one session for each count.
        self._get_session = functools.cache(functools.partial(_create_session, model, device))
        self.batchers = [_create_batcher(model, device, shape) for shape in fixed_shapes]
        session = self.batchers[0].session if fixed_shapes else self._get_session(self._thread_budget.thread_count)
        self.input_size: int = session.get_inputs()[0].shape[1]
        self._output_names = [output.name for output in session.get_outputs()]

    def run(self, pixels: Array) -> Outputs:
        if self.batchers:
            batcher = self._select_batcher(max(pixels.shape[1:3]))
            run_batch, batch_size = batcher.run_batch, batcher.batch_size
        else:
            run_batch, batch_size = self._run_session, self._batch_size or len(pixels)
        batches = [run_batch(pixels[start : start + batch_size]) for start in range(0, len(pixels), batch_size)]
        outputs = batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        return dict(zip(self._output_names, outputs, strict=True))

    def _run_session(self, pixels: Array) -> list[Array]:
        session = self._get_session(self._thread_budget.threads_per_session)
        return session.run(None, {"pixels": np.ascontiguousarray(pixels)})

    def _select_batcher(self, image_size: int) -> DynamicBatcher:
        for batcher in self.batchers:
            if image_size <= batcher.image_size:
                return batcher
        raise ValueError(f"input size {image_size} exceeds the largest fixed shape, {self.batchers[-1].image_size}")


def _create_batcher(model: bytes, device: Device, shape: BatchShape) -> DynamicBatcher:
    float32_batcher = DynamicBatcher(_create_session(model, device, 1), device, shape)
    # float16 cannot resolve box coordinates in pixels, so only the crop classifiers may use it.
    if shape.image_size:
        return float32_batcher
    float16_batcher = DynamicBatcher(_create_session(convert_to_half_precision(model), device, 1), device, shape)
    return float16_batcher if float16_batcher.matches_outputs(float32_batcher) else float32_batcher


def _create_session(model: bytes, device: Device, thread_count: int) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Sessions run alternately, and a pool that kept spinning after its run would starve the next session.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A memory pattern is cached for each input shape, and on a CPU the shapes are unbounded.
    options.enable_mem_pattern = device == "cuda"
    providers: list[object] = ["CPUExecutionProvider"]
    if device == "cuda":
        onnxruntime.preload_dlls()
        providers.insert(0, (_CUDA_PROVIDER, {"cudnn_conv_algo_search": "HEURISTIC"}))
    try:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise BundleError(f"ONNX Runtime cannot open a model of the bundle on {device}: {error}") from error
    if device == "cuda" and _CUDA_PROVIDER not in session.get_providers():
        raise BundleError(f"{_CUDA_PROVIDER} did not initialize; check the driver, or set SMEARSCOPE_DEVICE=cpu")
    return session


def import_onnxruntime() -> ModuleType:
    # Official builds send telemetry unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise SmearscopeError("no ONNX runtime is installed: install smearscope[cpu] or smearscope[gpu]") from None
    return onnxruntime
