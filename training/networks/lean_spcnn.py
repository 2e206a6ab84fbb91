"""A small member of the SPCNN family: parallel kernels, then blocks with soft attention."""

import torch
from torch import Tensor, nn

from training.networks.layers import SoftAttention, make_conv_block, normalize_pixels

_KERNEL_SIZES = (3, 5, 7)
_STRIDE = 8


class LeanSPCNN(nn.Module):
    explained_layer = "blocks.3"

    def __init__(self, channel_count: int, input_size: int, pixel_mean: float, width_multiplier: int = 1) -> None:
        super().__init__()
        self.pixel_mean = pixel_mean
        branch_width, middle_width, last_width = (width * width_multiplier for width in (8, 40, 64))
        stem_width = branch_width * len(_KERNEL_SIZES)
        self.parallel = nn.ModuleList(
            nn.Conv2d(channel_count, branch_width, size, 2, size // 2, bias=False) for size in _KERNEL_SIZES
        )
        self.blocks = nn.Sequential(
            nn.BatchNorm2d(stem_width),
            nn.ReLU(inplace=True),
            make_conv_block(stem_width, middle_width, stride=2),
            make_conv_block(middle_width, middle_width),
            SoftAttention(middle_width),
            make_conv_block(middle_width, last_width, stride=2),
        )
        # A positional embedding: a parasite at the crop's edge may belong to a neighboring cell.
        self.position = nn.Parameter(torch.zeros(1, last_width, input_size // _STRIDE, input_size // _STRIDE))
        self.last = nn.Sequential(make_conv_block(last_width, last_width), SoftAttention(last_width))
        self.head = nn.Sequential(
            nn.Linear(2 * last_width, last_width), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Linear(last_width, 1)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        image = normalize_pixels(pixels, self.pixel_mean)
        features = self.blocks(torch.cat([branch(image) for branch in self.parallel], dim=1))
        return self.head(pool_mean_and_max(self.last(features + self.position)))


def pool_mean_and_max(features: Tensor) -> Tensor:
    """Global average and max pooling, concatenated."""
    return torch.cat([features.mean(dim=(2, 3)), features.amax(dim=(2, 3))], dim=1)
