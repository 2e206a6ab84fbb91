"""RT-DETR's hybrid encoder: attention within the coarsest level, then fusion across levels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from training.networks.detector.attention import DistanceBiasedAttention
from training.networks.detector.boxes import make_grid_points
from training.networks.layers import make_conv_block, make_mlp


class _FusionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = make_conv_block(2 * width, width, kernel=1)
        self.refine = make_conv_block(width, width)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        mixed = self.mix(torch.cat([first, second], dim=1))
        return mixed + self.refine(mixed)


class HybridEncoder(nn.Module):
    def __init__(self, channels: tuple[int, ...], width: int, heads: int) -> None:
        super().__init__()
        self.project = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1, bias=False), nn.BatchNorm2d(width)) for count in channels
        )
        self.attention, self.attention_norm = DistanceBiasedAttention(width, heads), nn.LayerNorm(width)
        self.feed_forward, self.feed_forward_norm = make_mlp(width, 4 * width, width), nn.LayerNorm(width)
        self.top_down = nn.ModuleList(_FusionBlock(width) for _ in channels[1:])
        self.shrink = nn.ModuleList(make_conv_block(width, width, stride=2) for _ in channels[1:])
        self.bottom_up = nn.ModuleList(_FusionBlock(width) for _ in channels[1:])

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [project(level) for project, level in zip(self.project, features, strict=True)]
        levels[-1] = self._apply_attention(levels[-1])
        for index in reversed(range(len(levels) - 1)):
            levels[index] = self.top_down[index](levels[index], functional.interpolate(levels[index + 1], None, 2.0))
        for index in range(len(levels) - 1):
            levels[index + 1] = self.bottom_up[index](levels[index + 1], self.shrink[index](levels[index]))
        return levels

    def _apply_attention(self, level: Tensor) -> Tensor:
        tokens = level.flatten(2).transpose(1, 2)
        tokens = self.attention_norm(tokens + self.attention(tokens, make_grid_points(level, 32).reshape(1, -1, 2)))
        tokens = self.feed_forward_norm(tokens + self.feed_forward(tokens))
        return tokens.unflatten(1, level.shape[2:]).permute(0, 3, 1, 2)
