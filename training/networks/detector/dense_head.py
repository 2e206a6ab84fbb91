"""A center heat map and a box at stride 4, for blood cells and for parasite proposals."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.taxonomy import BLOOD_CELLS, KINETOPLASTIDS
from training.networks.detector.boxes import decode_boxes, make_grid_points
from training.networks.layers import make_conv_block

DENSE_STRIDE = 4
DENSE_CLASSES = (*BLOOD_CELLS, *KINETOPLASTIDS)
_ANCHOR_SIZE = 28.0
_OFF_PEAK_PENALTY = 20.0
_MIN_PROPOSAL_LOGIT = -3.5
"""Lower peaks are background, or parts of a parasite that has a higher peak."""


class DenseOutput(NamedTuple):
    """Its properties are laid out as batch, height, width, channel."""

    maps: Tensor
    """Channels first, which is faster for operations on whole maps."""

    @property
    def logits(self) -> Tensor:
        return self.maps[:, : len(DENSE_CLASSES)].permute(0, 2, 3, 1)

    @property
    def cell_heat(self) -> Tensor:
        return self.maps[:, : len(BLOOD_CELLS)].sigmoid().permute(0, 2, 3, 1)

    @property
    def cell_boxes(self) -> Tensor:
        return self._decode_box_map(self.maps[:, -8:-4])

    @property
    def parasite_boxes(self) -> Tensor:
        return self._decode_box_map(self.maps[:, -4:])

    def select_proposals(self, count: int, prefer_peaks: bool = True) -> Tensor:
        """Return the top `count` parasite boxes. With `prefer_peaks`, one parasite does not take every query."""
        return self._gather_boxes(self._compute_proposal_scores(prefer_peaks).topk(count, dim=1).indices)

    def select_scored_proposals(self, max_count: int) -> tuple[Tensor, Tensor]:
        """Return up to `max_count` boxes, padded to one count for the batch, and a mask of the valid ones."""
        scores, indices = self._compute_proposal_scores(prefer_peaks=True).topk(max_count, dim=1)
        is_valid = scores > _MIN_PROPOSAL_LOGIT
        count: Any = is_valid.sum(dim=1).max().clamp(min=2).item()
        torch._check(count >= 2)
        torch._check(count <= max_count)
        return self._gather_boxes(indices[:, :count]), is_valid[:, :count]

    def _compute_proposal_scores(self, prefer_peaks: bool) -> Tensor:
        logits = self.maps[:, len(BLOOD_CELLS) : len(DENSE_CLASSES)].detach().amax(dim=1, keepdim=True)
        scores = (
            logits - _OFF_PEAK_PENALTY * (functional.max_pool2d(logits, 3, 1, 1) > logits).float()
            if prefer_peaks
            else logits
        )
        return scores.flatten(1)

    def _gather_boxes(self, indices: Tensor) -> Tensor:
        deltas = self.maps[:, -4:].detach().flatten(2).gather(2, indices[:, None].expand(-1, 4, -1))
        return decode_boxes(
            make_grid_points(self.maps, DENSE_STRIDE, dim=0).flatten(1).T[indices], _ANCHOR_SIZE, deltas.transpose(1, 2)
        )

    def _decode_box_map(self, deltas: Tensor) -> Tensor:
        return decode_boxes(make_grid_points(deltas, DENSE_STRIDE, dim=0), _ANCHOR_SIZE, deltas, dim=1).permute(
            0, 2, 3, 1
        )


class DenseHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.trunk = make_conv_block(width, width)
        self.predict = nn.Conv2d(width, (len(DENSE_CLASSES) + 8) * 4, 1)
        nn.init.normal_(self.predict.weight, std=0.01)
        self.predict.bias = nn.Parameter(torch.tensor([-4.0] * len(DENSE_CLASSES) + [0.0] * 8).repeat_interleave(4))

    def forward(self, features: Tensor) -> DenseOutput:
        return DenseOutput(functional.pixel_shuffle(self.predict(self.trunk(features)), 2))
