"""Networks of dense convolutions and ReLU only, which quantize well and run several times faster in int8."""

import math

import torch
from torch import Tensor, nn

from training.networks.layers import make_conv_block, normalize_pixels


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(make_conv_block(width, width), *make_conv_block(width, width)[:2])

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.change(features)).relu()


def _make_stage(in_channels: int, out_channels: int, block_count: int) -> nn.Sequential:
    blocks = (_ResidualBlock(out_channels) for _ in range(block_count))
    return nn.Sequential(make_conv_block(in_channels, out_channels, stride=2), *blocks)


class PlainBackbone(nn.Module):
    """Returns features at strides 4 and 8."""

    def __init__(self, channels: tuple[int, int], block_counts: tuple[int, int]) -> None:
        super().__init__()
        self.channels = fine, coarse = channels
        self.stem = make_conv_block(3, 32, kernel=5, stride=2)
        self.fine = _make_stage(32, fine, block_counts[0])
        self.coarse = _make_stage(fine, coarse, block_counts[1])

    def get_first_layers(self) -> list[nn.Module]:
        return [self.stem]

    def forward(self, image: Tensor) -> list[Tensor]:
        fine = self.fine(self.stem(image))
        return [fine, self.coarse(fine)]


class ScreeningNetwork(nn.Module):
    """Scores every cell. The stem's cost depends on its output size, so it has a large stride and many channels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            nn.Conv2d(3, 64, 6, 4, 1, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(inplace=True),
            make_conv_block(64, 32, kernel=1),
            make_conv_block(32, 32),
            make_conv_block(32, 64, stride=2),
            make_conv_block(64, 64),
            nn.Conv2d(64, 1, 1, bias=False),
        )
        # A parasite at the crop's edge belongs to a neighbour, so each position has its own bias.
        self.position = nn.Parameter(torch.full(((size // 8) ** 2,), -2 * math.log(size / 8)))

    def forward(self, pixels: Tensor) -> Tensor:
        return (self.blocks(normalize_pixels(pixels)).float().flatten(1) + self.position).logsumexp(dim=1, keepdim=True)
