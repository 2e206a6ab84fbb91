"""Opens a bundle's networks on one device, with one thread budget."""

from models.bundle.loader import Bundle
from models.runtime.model import BatchConfig, Model
from models.runtime.onnx_model import DeviceChoice, OnnxModel, resolve_device
from models.runtime.threads import ThreadBudget

_CUDA_FIELDS_PER_THREAD = 2
"""A core preprocesses one field while another field waits for the GPU."""


class ModelLoader:
    def __init__(
        self, bundle: Bundle, device: DeviceChoice = "auto", thread_count: int | None = None, fixed_shapes: bool = False
    ) -> None:
        """`fixed_shapes` selects CUDA's code path on a CPU: padded batches and no int8 copies."""
        self.manifest = bundle.manifest
        self.device = resolve_device(device)
        self._use_fixed_shapes = fixed_shapes or self.device == "cuda"
        self.thread_budget = ThreadBudget(thread_count, _CUDA_FIELDS_PER_THREAD if self._use_fixed_shapes else 1)
        self._files = bundle.onnx if self._use_fixed_shapes else bundle.onnx | bundle.int8

    def has_network(self, name: str) -> bool:
        return name in self._files

    def load_model(self, name: str, batch_config: BatchConfig) -> Model:
        fixed_shapes = batch_config.fixed_shapes if self._use_fixed_shapes else ()
        return OnnxModel(self._files[name], self.device, self.thread_budget, fixed_shapes, batch_config.cpu_batch_size)
