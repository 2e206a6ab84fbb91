"""The network that predicts a field's preparation, scale, red-cell mask and image defects."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import default_collate

from models.field_classifier.views import FIELD_CLASSES, VIEW_SIZE
from training.datasets.field_pools import load_field_pools
from training.networks.field_classifier import FieldNetwork
from training.samplers.field_views import FieldViewSampler
from training.tasks.base import Batch, Task, flip_images
from training.workspace import Workspace


class FieldClassifierTask(Task):
    name = "field_classifier"
    presets = ("lean",)
    steps = 30000
    batch_size = 16
    learning_rate = 1.5e-3
    outputs = ("class_logits", "diameter", "red_cell_mask", "defects")
    input_shape = (VIEW_SIZE, VIEW_SIZE, 3)

    def build_network(self, pretrained: bool) -> nn.Module:
        return FieldNetwork(pretrained)

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        sampler = FieldViewSampler(load_field_pools(workspace, self.variant.without))
        return lambda rng, size: default_collate([sampler.sample_example(rng) for _ in range(size)])

    def compute_losses(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        outputs, field_class = network(batch["pixels"]), batch["field_class"]
        is_thin, is_smear = field_class == FIELD_CLASSES.index("thin"), field_class != FIELD_CLASSES.index("no_smear")
        scale_errors = functional.smooth_l1_loss(
            outputs.log_diameter, batch["diameter"].log(), reduction="none", beta=0.02
        )
        defect_errors = functional.smooth_l1_loss(outputs.defects, batch["defects"], reduction="none", beta=0.2)
        mask_errors = functional.binary_cross_entropy_with_logits(
            outputs.mask_logits, batch["red_cell_mask"], reduction="none"
        )
        return {
            "class": functional.cross_entropy(outputs.class_logits, field_class, label_smoothing=0.02),
            # Red cells give an exact scale. Other objects vary in size, so their labels count for less.
            "diameter": (scale_errors * (3.0 * is_thin + is_smear)).mean(),
            # Tissue may contain red cells, which its mask omits.
            "mask": (mask_errors.mean(dim=(1, 2)) * (field_class != FIELD_CLASSES.index("tissue"))).mean(),
            "defects": (defect_errors.sum(dim=1) * (batch["is_window"] & is_smear)).mean(),
        }

    def predict(self, network: Any, pixels: Tensor) -> tuple[Tensor, ...]:
        outputs = network(pixels)
        return outputs.class_logits, outputs.log_diameter.exp(), torch.sigmoid(outputs.mask_logits), outputs.defects

    def get_learning_rate_factor(self, parameter_name: str) -> float:
        """A lower rate keeps more of the ImageNet features, on which unseen labs and ordinary photos depend."""
        return 0.6 if parameter_name.startswith("backbone") else 1.0

    def flip_batch(self, batch: Batch, across: bool, diagonally: bool) -> Batch:
        return batch | {name: flip_images(batch[name], across, diagonally) for name in ("pixels", "red_cell_mask")}
