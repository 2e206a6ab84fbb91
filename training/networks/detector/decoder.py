"""MorphXAI's morphological decoder: every layer predicts a box, a species and each attribute."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.taxonomy import ATTRIBUTES, KINETOPLASTIDS
from training.networks.detector.attention import DeformableAttention, DistanceBiasedAttention
from training.networks.detector.boxes import refine_boxes
from training.networks.layers import make_mlp

ATTRIBUTE_WIDTHS = [len(attribute.values) for attribute in ATTRIBUTES]
_POINTS_PER_LEVEL = (6, 3, 1)


class Prediction(NamedTuple):
    cxcywh: Tensor
    species: Tensor
    morphology: Tensor
    """The concatenated logits of the attributes, with ATTRIBUTE_WIDTHS columns each."""


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.self_attention = DistanceBiasedAttention(width, heads)
        self.cross_attention = DeformableAttention(width, heads, _POINTS_PER_LEVEL)
        self.feed_forward = make_mlp(width, 3 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.box = make_mlp(width, width, 4)
        self.species = nn.Linear(width, len(KINETOPLASTIDS))
        self.morphology = nn.ModuleList(nn.Linear(width, count) for count in ATTRIBUTE_WIDTHS)
        for parameter in self.box[-1].parameters():
            nn.init.zeros_(parameter)
        nn.init.constant_(self.species.bias, -3.0)

    def forward(
        self, queries: Tensor, cxcywh: Tensor, levels: list[Tensor], image_size: Tensor, attention_mask: Tensor | None
    ) -> tuple[Tensor, Prediction]:
        # Cross-attention comes first, so that self-attention has image features with which to suppress duplicates.
        queries = self.norms[0](queries + self.cross_attention(queries, cxcywh, levels, image_size))
        queries = self.norms[1](queries + self.self_attention(queries, cxcywh[..., :2], attention_mask))
        queries = self.norms[2](queries + self.feed_forward(queries))
        morphology = torch.cat([head(queries) for head in self.morphology], dim=2)
        return queries, Prediction(refine_boxes(cxcywh, 0.25 * self.box(queries)), self.species(queries), morphology)


class MorphologicalDecoder(nn.Module):
    def __init__(self, memory_width: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.heads = heads
        self.values = nn.ModuleList(nn.Conv2d(memory_width, width, 1) for _ in _POINTS_PER_LEVEL)
        self.content = nn.Sequential(nn.Linear(memory_width, width), nn.LayerNorm(width))
        self.size_embedding = make_mlp(2, width, width)
        self.layers = nn.ModuleList(_DecoderLayer(width, heads) for _ in range(layers))

    def forward(self, memory: list[Tensor], cxcywh: Tensor, attention_mask: Tensor | None = None) -> list[Prediction]:
        encoded = memory[0]
        image_size = 8 * torch.stack([encoded.new_full((), side) for side in (encoded.shape[3], encoded.shape[2])])
        levels = [
            project(level).unflatten(1, (self.heads, -1)).flatten(0, 1)
            for project, level in zip(self.values, memory, strict=True)
        ]
        center_features = functional.grid_sample(
            encoded, 2 * cxcywh[:, None, :, :2] / image_size - 1, align_corners=False
        )
        queries = self.content(center_features[:, :, 0].transpose(1, 2))
        predictions = []
        for layer in self.layers:
            queries = queries + self.size_embedding((cxcywh[..., 2:] / 32).log())
            queries, prediction = layer(queries, cxcywh, levels, image_size, attention_mask)
            predictions.append(prediction)
            cxcywh = prediction.cxcywh.detach()
        return predictions
