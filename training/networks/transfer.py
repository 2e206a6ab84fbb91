"""Classifiers that start from timm's ImageNet weights."""

import timm
from torch import Tensor, nn
from torch.nn import functional

from training.networks.backbone import Backbone
from training.networks.layers import normalize_pixels
from training.networks.lean_spcnn import pool_mean_and_max

_UPSAMPLING = 2


class TransferBaseline(nn.Module):
    """A whole ImageNet classifier with one output."""

    explained_layer = "backbone.blocks.2"

    def __init__(self, model_name: str, pretrained: bool, channel_count: int, pixel_mean: float) -> None:
        super().__init__()
        self.pixel_mean = pixel_mean
        self.backbone = timm.create_model(model_name, pretrained=pretrained, in_chans=channel_count, num_classes=1)

    def forward(self, pixels: Tensor) -> Tensor:
        image = normalize_pixels(pixels, self.pixel_mean)
        return self.backbone(functional.interpolate(image, scale_factor=_UPSAMPLING, mode="bilinear"))


class TruncatedEfficientNet(nn.Module):
    """EfficientNet-B0 up to stride 16, a fifth of its parameters, on an input resized to `backbone_size`."""

    explained_layer = "backbone.network.blocks.2"

    def __init__(
        self, pretrained: bool, channel_count: int, pixel_mean: float, backbone_size: int, class_count: int = 1
    ) -> None:
        super().__init__()
        self.pixel_mean, self.backbone_size = pixel_mean, backbone_size
        # Starts as the identity on the first three channels, so that the pretrained stem applies unchanged.
        self.to_rgb = nn.Conv2d(channel_count, 3, 1, bias=False)
        nn.init.dirac_(self.to_rgb.weight)
        self.backbone = Backbone("efficientnet_b0.ra_in1k", (16,), pretrained)
        feature_count = 2 * self.backbone.channels[0]
        self.head = nn.Sequential(nn.LayerNorm(feature_count), nn.Dropout(0.2), nn.Linear(feature_count, class_count))

    def forward(self, pixels: Tensor) -> Tensor:
        image = self.to_rgb(normalize_pixels(pixels, self.pixel_mean))
        (features,) = self.backbone(functional.interpolate(image, self.backbone_size, mode="bilinear"))
        return self.head(pool_mean_and_max(features))
