import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_DECAY_PIXELS = 64


class DistanceBiasedAttention(nn.Module):
    """Self-attention with a linear distance penalty on its logits (ALiBi), instead of absolute positions.

    A network that was trained on small tiles then behaves the same on a whole field.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.log_fade = nn.Parameter(torch.linspace(0, 2, heads).reshape(heads, 1, 1))

    def forward(self, tokens: Tensor, xy: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        query, key, value = self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        x, y = xy[..., 0], xy[..., 1]
        distance = ((x[:, :, None] - x[:, None]).square() + (y[:, :, None] - y[:, None]).square()).sqrt()
        logits = query @ key.transpose(2, 3) / math.sqrt(query.shape[-1])
        logits = logits - distance[:, None] * (self.log_fade.exp() / _MAX_DECAY_PIXELS)
        if attention_mask is not None:
            logits = logits.masked_fill(attention_mask[:, None], -1e4)
        return self.merge((logits.softmax(dim=3) @ value).transpose(1, 2).flatten(2))


class DeformableAttention(nn.Module):
    """Each query samples a few learned points in and around its box, on every feature level."""

    def __init__(self, width: int, heads: int, points: tuple[int, ...]) -> None:
        super().__init__()
        self.heads, self.points = heads, points
        self.offsets = nn.Linear(width, heads * sum(points) * 2)
        self.weights = nn.Linear(width, heads * sum(points))
        self.merge = nn.Linear(width, width)
        # The points are initialized on a Fibonacci spiral, which covers the box evenly.
        order = torch.cat([torch.arange(heads * count).reshape(count, heads).T for count in points], dim=1)
        radius = torch.cat([torch.full((count,), 1 / (heads * count)) for count in points]).mul(order).sqrt()
        spiral = torch.stack([(order * 2.4).cos(), (order * 2.4).sin()], dim=2) * radius[..., None]
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.weights.weight)
        self.offsets.bias.data = spiral.flatten()

    def forward(self, queries: Tensor, cxcywh: Tensor, levels: list[Tensor], image_size: Tensor) -> Tensor:
        """`levels` have their heads folded into the batch axis."""
        offsets = self.offsets(queries).unflatten(2, (self.heads, -1, 2))
        xy = cxcywh[:, :, None, None, :2] + offsets * cxcywh[:, :, None, None, 2:] / 2
        grids = (2 * xy / image_size - 1).transpose(1, 2).flatten(0, 1).split(list(self.points), dim=2)
        samples = [functional.grid_sample(*pair, align_corners=False) for pair in zip(levels, grids, strict=True)]
        weights = self.weights(queries).unflatten(2, (self.heads, -1)).softmax(dim=3).transpose(1, 2).flatten(0, 1)
        attended = (torch.cat(samples, dim=3) * weights[:, None]).sum(dim=3)
        return self.merge(attended.unflatten(0, (-1, self.heads)).flatten(1, 2).transpose(1, 2))
