"""The interface between predictors and networks."""

from typing import NamedTuple, Protocol

from models.types import Array

Outputs = dict[str, Array]
"""A network's outputs by name. The first axis of each is the batch."""


class Model(Protocol):
    """Serving implements it with ONNX Runtime, and training with torch."""

    @property
    def input_size(self) -> int:
        """The width and height of the input. Only networks that take square crops of one size are asked for it."""

    def run(self, pixels: Array) -> Outputs:
        """Run a non-empty batch of uint8 images, laid out as batch, height, width, channel."""


class BatchShape(NamedTuple):
    batch_size: int
    image_size: int | None = None
    """The padded width and height, for a network that takes images of any size."""


class BatchConfig(NamedTuple):
    fixed_shapes: tuple[BatchShape, ...]
    """The input shapes on CUDA, by increasing `image_size`. Each has a session and a dynamic batcher."""
    cpu_batch_size: int | None = None
    """Small batches stay in the CPU cache and bound memory use. None does not split a batch."""
