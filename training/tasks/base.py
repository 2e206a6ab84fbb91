from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from models.errors import SmearscopeError
from training.datasets.fields import Field, load_training_fields
from training.datasets.labels import UNKNOWN
from training.workspace import Workspace

Batch = dict[str, Tensor]
Monitor = Callable[[nn.Module], dict[str, float]]


@dataclass(frozen=True)
class Variant:
    """The options that define a task. A checkpoint stores them."""

    preset: str | None = None
    without: tuple[str, ...] = ()
    """The excluded sources."""
    fold: int | None = None
    """For cross-validation, the held-out fold of patients."""
    morphology_weight: float = 0.5
    narrow: bool = False
    """For the SPCNN paper's presets, use few channels. The result initializes the full-width network."""


class Task(ABC):
    """What the trainer and the exporter need to know about one network."""

    name: ClassVar[str]
    presets: ClassVar[tuple[str, ...]]
    """The first is the default."""
    steps: ClassVar[int]
    batch_size: ClassVar[int]
    learning_rate: float
    weight_decay: ClassVar[float] = 0.02
    half_precision: ClassVar[bool] = False
    """Whether to train in bfloat16 on a GPU."""
    is_quantized: bool = False
    """Whether to export an int8 copy, which is faster only for convolutions with ReLU."""
    teacher_name: ClassVar[str | None] = None
    """The network that this one can be distilled from."""
    teacher: nn.Module | None = None
    initial_network: nn.Module | None = None
    """The trainer sets these two before it builds the sampler, for a task that has a `teacher_name`."""
    uses_labeller: ClassVar[bool] = False
    """Whether the sampler needs a trained detector."""
    outputs: ClassVar[tuple[str, ...]]
    input_shape: tuple[int, int, int]
    side_multiple: ClassVar[int | None] = None
    """For a network with a dynamic input size, the required divisor of the height and width."""

    def __init__(self, variant: Variant | None = None) -> None:
        variant = variant or Variant()
        self.preset = variant.preset or self.presets[0]
        self.variant = replace(variant, preset=self.preset)
        if self.preset not in self.presets:
            raise SmearscopeError(f"{self.name} has no preset {self.preset}; it has {', '.join(self.presets)}")

    @abstractmethod
    def build_network(self, pretrained: bool) -> nn.Module: ...

    @abstractmethod
    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        """Load the training data, and return a function that samples a batch of a given size."""

    @abstractmethod
    def compute_losses(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted loss terms, which the trainer sums."""

    @abstractmethod
    def predict(self, network: Any, pixels: Tensor) -> tuple[Tensor, ...]:
        """Compute the exported model's outputs, in the order of `outputs`."""

    def build_monitor(self, workspace: Workspace) -> Monitor:
        """Return a function that computes held-out metrics for the learning curve."""
        return lambda network: {}

    def get_learning_rate_factor(self, parameter_name: str) -> float:
        return 1.0

    def get_frozen_layers(self, network: Any) -> list[nn.Module]:
        """Return the layers to freeze when fine-tuning on a CPU."""
        return []

    def flip_batch(self, batch: Batch, across: bool, diagonally: bool) -> Batch:
        """Augment an echoed batch, if its labels can be flipped."""
        return batch

    def get_input_pixels(self, batch: Batch) -> Tensor:
        return batch["pixels"]

    def compute_teacher_targets(self, teacher: Any, batch: Batch) -> Batch:
        """Return the distillation targets of the `teacher_name` network."""
        return {}

    def load_fields(self, workspace: Workspace) -> dict[str, list[Field]]:
        return {
            name: each for name, each in load_training_fields(workspace).items() if name not in self.variant.without
        }


def compute_class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy averaged over the whole batch. UNKNOWN labels contribute zero."""
    return functional.cross_entropy(logits, labels, ignore_index=UNKNOWN, reduction="sum") / len(logits)


def flip_images(images: Tensor, across: bool, diagonally: bool) -> Tensor:
    """`images` are square, with the axes batch, height, width."""
    images = images.flip(2) if across else images
    return images.transpose(1, 2) if diagonally else images
