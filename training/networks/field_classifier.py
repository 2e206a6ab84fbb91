import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.field_classifier.views import FIELD_CLASSES, MASK_STRIDE, PREDICTED_DEFECTS, WINDOW_CELL_DIAMETER
from training.networks.backbone import Backbone
from training.networks.layers import make_conv_block, make_mlp, normalize_pixels

_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_WIDTH = 192
_MASK_WIDTH = 32


class FieldOutputs(NamedTuple):
    class_logits: Tensor
    log_diameter: Tensor
    mask_logits: Tensor
    defects: Tensor


class AttentionPool(nn.Module):
    """Concatenates a weighted mean, which can ignore padding, with a maximum, which keeps a lone parasite."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Conv2d(channels, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        weights, positions = self.attention(features).flatten(2).softmax(dim=2), features.flatten(2)
        return torch.cat([(positions * weights).sum(dim=2), positions.amax(dim=2)], dim=1)


class FieldNetwork(nn.Module):
    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(_BACKBONE, (MASK_STRIDE, 2 * MASK_STRIDE), pretrained)
        fine_channels, coarse_channels = self.backbone.channels
        self.expand = make_conv_block(coarse_channels, _WIDTH, kernel=1)
        self.class_head = nn.Sequential(AttentionPool(_WIDTH), make_mlp(2 * _WIDTH, _WIDTH, len(FIELD_CLASSES)))
        self.defect_head = nn.Sequential(AttentionPool(_WIDTH), make_mlp(2 * _WIDTH, _WIDTH, len(PREDICTED_DEFECTS)))
        self.scale_head = nn.Conv2d(_WIDTH, 2, 1)
        self.mask_context = nn.Conv2d(_WIDTH, _MASK_WIDTH, 1)
        self.mask_detail = nn.Conv2d(fine_channels, _MASK_WIDTH, 1)
        self.mask_head = nn.Conv2d(_MASK_WIDTH, 1, 1)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """The first layers keep their ImageNet weights, which saves a quarter of a step's time on a CPU."""
        super().train(mode)
        backbone = self.backbone.network
        for layer in (backbone.conv_stem, backbone.bn1, backbone.blocks[0]):
            layer.requires_grad_(False).eval()
        return self

    def forward(self, pixels: Tensor) -> FieldOutputs:
        fine, coarse = self.backbone(normalize_pixels(pixels))
        features = self.expand(coarse)
        context = functional.interpolate(self.mask_context(features), scale_factor=2)
        mask_logits = self.mask_head((context + self.mask_detail(fine)).relu())[:, 0]
        # Each position estimates the scale, and is weighted by its own confidence.
        log_ratios, confidence = self.scale_head(features).float().flatten(2).unbind(dim=1)
        log_diameter = (log_ratios * confidence.softmax(dim=1)).sum(dim=1) + math.log(WINDOW_CELL_DIAMETER)
        return FieldOutputs(self.class_head(features), log_diameter, mask_logits, self.defect_head(features))
