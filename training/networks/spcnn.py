"""PCNN, SPCNN and SFPCNN as published. They differ only in the position of soft attention."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from training.networks.layers import SoftAttention

Attention = Literal["none", "each_branch", "after_branches"]
PAPER_PRESETS: dict[str, Attention] = {"pcnn": "none", "spcnn": "each_branch", "sfpcnn": "after_branches"}

_KERNEL_SIZES = (3, 5, 7, 9, 11)
_BRANCH_WIDTHS = {False: 256, True: 8}
_BLOCK_WIDTHS = (128, 64, 32, 16)
_INITIAL_GATE = 0.01


class ParallelCNN(nn.Module):
    """The input is a 32x32 RGB cell. `narrow` reduces each branch to 8 channels."""

    explained_layer = "blocks.1"

    def __init__(self, attention: Attention, narrow: bool = False) -> None:
        super().__init__()
        branch_width = _BRANCH_WIDTHS[narrow]
        concatenated_width = len(_KERNEL_SIZES) * branch_width

        def make_attention(channels: int, position: Attention) -> nn.Module:
            return SoftAttention(channels, channels, _INITIAL_GATE) if attention == position else nn.Identity()

        self.parallel = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(3, branch_width, kernel_size, padding="same"),
                nn.ReLU(),
                make_attention(branch_width, "each_branch"),
            )
            for kernel_size in _KERNEL_SIZES
        )
        self.attention = make_attention(concatenated_width, "after_branches")
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(*widths, 3, padding=1), nn.BatchNorm2d(widths[1]), nn.ReLU(), nn.MaxPool2d(2))
                for widths in pairwise((concatenated_width, *_BLOCK_WIDTHS))
            )
        )
        self.head = nn.Sequential(
            nn.Dropout(0.5), nn.Flatten(),
            nn.Linear(64, 500), nn.ReLU(), nn.BatchNorm1d(500), nn.Dropout(0.5),
            nn.Linear(500, 100), nn.ReLU(), nn.BatchNorm1d(100), nn.Dropout(0.5),
            nn.Linear(100, 2),
        )  # fmt: skip

    def forward(self, pixels: Tensor) -> Tensor:
        """Return one logit: the paper's two-way softmax depends only on the difference of its inputs."""
        image = pixels.permute(0, 3, 1, 2).float() / 255
        logits = self.head(self.blocks(self.attention(torch.cat([branch(image) for branch in self.parallel], dim=1))))
        return logits[:, 1:] - logits[:, :1]


def widen_weights(narrow: dict[str, Tensor], wide: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replicate the channels of `narrow` to the shapes of `wide`, approximately preserving its function (Net2Net)."""
    widened = {}
    for name, weights in narrow.items():
        for axis, (narrow_size, wide_size) in enumerate(zip(weights.shape, wide[name].shape, strict=True)):
            if narrow_size != wide_size:
                weights = weights.repeat_interleave(wide_size // narrow_size, dim=axis) / (
                    wide_size // narrow_size if axis else 1
                )
        # Noise breaks the symmetry: exact replicas would receive identical gradients.
        widened[name] = (
            weights * (1 + 0.02 * torch.randn_like(weights))
            if weights.ndim > 1 and weights.shape != narrow[name].shape
            else weights
        )
    return widened
