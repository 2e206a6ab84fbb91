"""The kinetoplastid classifier: objectness, species, box and attributes for one region of interest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from training.networks.backbone import Backbone
from training.networks.detector.boxes import make_grid_points
from training.networks.layers import make_conv_block, normalize_pixels

BACKBONES = {"describer": "efficientnet_b0.ra_in1k", "resnet18": "resnet18.a1_in1k"}
"""By preset. The ResNet has only ReLU activations, so it can be quantized."""
_STRIDE = 16
_WIDTH = 80


class RoiClassifier(nn.Module):
    def __init__(self, backbone: str, pretrained: bool, size: int, widths: list[int]) -> None:
        super().__init__()
        self.size = size
        self.backbone = Backbone(backbone, (_STRIDE,), pretrained)
        self.position = nn.Parameter(torch.zeros(1, _WIDTH, size // _STRIDE, size // _STRIDE))
        self.project = make_conv_block(self.backbone.channels[0] + 4, _WIDTH, kernel=1)
        self.context = nn.ModuleList(make_conv_block(_WIDTH, _WIDTH, dilation=dilation) for dilation in (1, 2, 3, 1))
        self.edges = nn.Conv2d(_WIDTH, 8, 1)
        self.gate = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.summary = nn.Sequential(nn.LayerNorm(2 * _WIDTH), nn.Linear(2 * _WIDTH, 192), nn.ReLU())
        self.heads = nn.ModuleList(nn.Linear(192, width) for width in widths)

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return each head's logits, and the box in fractions of the crop."""
        (image,) = self.backbone(normalize_pixels(pixels[..., :3]))
        box_mask = functional.pixel_unshuffle(
            functional.avg_pool2d(normalize_pixels(pixels[..., 3:], 0), _STRIDE // 2), 2
        )
        features = self.project(torch.cat([image, box_mask.to(image.dtype)], dim=1)) + self.position
        for block in self.context:
            features = features + block(features)
        # A gated sum can count dots, which a maximum cannot.
        summed = (features * self.gate(features).sigmoid()).mean(dim=(2, 3))
        summary = self.summary(torch.cat([3 * summed, features.amax(dim=(2, 3))], dim=1))
        return [head(summary).float() for head in self.heads], self._regress_box(features)

    def _regress_box(self, features: Tensor) -> Tensor:
        """Compute each edge as a soft argmax over positions, plus an offset."""
        position_logits, offsets = self.edges(features).float().flatten(2).chunk(2, dim=1)
        grid_points = make_grid_points(features, _STRIDE).flatten(0, 1).T.repeat(2, 1)
        return (position_logits.softmax(dim=2) * (grid_points + _STRIDE / 4 * offsets)).sum(dim=2) / self.size
