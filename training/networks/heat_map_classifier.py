"""A cell classifier whose score is pooled from a heat map of the parasite's location."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from training.networks.backbone import Backbone
from training.networks.layers import make_conv_block, make_mlp, normalize_pixels
from training.networks.plain import PlainBackbone

MAP_STRIDE = 4
_WIDTH = 64


class ZoomedBackbone(Backbone):
    """Upsamples its input twofold, since a ring is finer than the features that ImageNet teaches."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__(name, (8, 16), pretrained)

    def forward(self, image: Tensor) -> list[Tensor]:
        return super().forward(functional.interpolate(image, scale_factor=2, mode="bilinear"))


class HeatMapClassifier(nn.Module):
    """The infection's logit is the log-sum-exp of a map that is linear in the output of `features`.

    Grad-CAM's weights for that layer are then the map's own, so the map is Grad-CAM with no backward pass.
    """

    explained_layer = "features"

    def __init__(self, backbone: PlainBackbone | ZoomedBackbone, size: int, attribute_count: int) -> None:
        super().__init__()
        self.backbone = backbone
        fine, coarse = self.backbone.channels
        # A parasite at the crop's edge belongs to a neighbour, so the network gets a position embedding.
        self.position = nn.Parameter(torch.zeros(1, _WIDTH, size // MAP_STRIDE // 2, size // MAP_STRIDE // 2))
        self.coarse, self.fine = make_conv_block(coarse, _WIDTH, kernel=1), make_conv_block(fine, _WIDTH, kernel=1)
        self.context = make_conv_block(_WIDTH, _WIDTH)
        self.features = make_conv_block(_WIDTH, _WIDTH)
        self.map = nn.Conv2d(_WIDTH, 1, 1, bias=False)
        self.bias = nn.Parameter(torch.tensor([-2 * math.log(size / MAP_STRIDE)]))
        self.describe = make_mlp(2 * coarse, 96, attribute_count)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.predict_with_map(pixels)[0]

    def predict_with_map(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine, coarse = self.backbone(normalize_pixels(pixels))
        context = self.context(self.coarse(coarse) + self.position)
        context = functional.interpolate(context, scale_factor=2, mode="bilinear")
        heat = self.map(self.features(self.fine(fine) + context)).float()
        logits = heat.flatten(1).logsumexp(dim=1, keepdim=True) + self.bias
        attention = functional.avg_pool2d(heat.detach(), 2).flatten(2).softmax(dim=2)
        pooled = torch.cat([(coarse.flatten(2) * attention).sum(dim=2), coarse.mean(dim=(2, 3))], dim=1)
        return torch.cat([logits, self.describe(pooled).float()], dim=1), heat[:, 0]
