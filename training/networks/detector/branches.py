"""RT-DETRv3's extra queries, which exist only in training. They share the decoder but cannot attend to one another."""

from dataclasses import dataclass

import torch
from torch import Tensor

from training.networks.detector.decoder import Prediction
from training.networks.detector.denoising import DENOISED_TARGETS, jitter_boxes, make_denoising_boxes
from training.networks.detector.dense_head import DenseOutput

ONE_TO_ONE_QUERIES = 48
ONE_TO_MANY_QUERIES = 64
_DENOISING_QUERIES = 2 * DENOISED_TARGETS
_ATTENTION_DROPOUT = 0.1
_PERTURBATION_SCALE = 0.5


@dataclass(frozen=True)
class Branches:
    """Along the query axis: the one-to-one groups, a denoising set for each, then the one-to-many queries."""

    groups: int
    """The first is used at inference; the others are perturbed."""

    @property
    def _branch_sizes(self) -> list[int]:
        return [ONE_TO_ONE_QUERIES * self.groups, _DENOISING_QUERIES * self.groups, ONE_TO_MANY_QUERIES]

    def build_query_boxes(self, dense: DenseOutput, targets: Tensor) -> Tensor:
        proposals = dense.select_proposals(ONE_TO_ONE_QUERIES)
        perturbed = [jitter_boxes(proposals, _PERTURBATION_SCALE) for _ in range(self.groups - 1)]
        denoising = [make_denoising_boxes(targets) for _ in range(self.groups)]
        return torch.cat(
            [proposals, *perturbed, *denoising, dense.select_proposals(ONE_TO_MANY_QUERIES, prefer_peaks=False)], dim=1
        )

    def build_attention_mask(self, has_target: Tensor) -> Tensor:
        """True where attention is masked: between sets, towards padding, and at random within perturbed groups."""
        sizes = [ONE_TO_ONE_QUERIES] * self.groups + [_DENOISING_QUERIES] * self.groups + [ONE_TO_MANY_QUERIES]
        # Built on the device, since a copy from the host would wait for the backbone's kernels.
        group_indices = torch.cat(
            [torch.full((size,), index, device=has_target.device) for index, size in enumerate(sizes)]
        )
        is_perturbed = (group_indices > 0) & (group_indices < self.groups)
        is_dropped = (
            torch.rand(len(group_indices), len(group_indices), device=has_target.device) < _ATTENTION_DROPOUT
        ) & is_perturbed
        is_masked = (group_indices[:, None] != group_indices) | is_dropped
        padding = torch.nn.functional.pad(
            ~has_target[:, :DENOISED_TARGETS].repeat(1, 2 * self.groups), (self._branch_sizes[0], ONE_TO_MANY_QUERIES)
        )
        return (is_masked | padding[:, None]) & ~torch.eye(
            len(group_indices), dtype=torch.bool, device=has_target.device
        )

    def split_predictions(self, layers: list[Prediction]) -> tuple[Prediction, Prediction, Prediction]:
        """Return each branch with its layers and groups folded into the batch axis. The image varies fastest."""
        parts = [torch.stack(part).split(self._branch_sizes, dim=2) for part in zip(*layers, strict=True)]
        one_to_one, denoising, one_to_many = (
            Prediction(*(part[kind].unflatten(2, (groups, -1)).transpose(1, 2).flatten(0, 2) for part in parts))
            for kind, groups in enumerate((self.groups, self.groups, 1))
        )
        return one_to_one, denoising, one_to_many
