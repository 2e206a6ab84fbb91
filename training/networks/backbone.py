from typing import Any

import timm
import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """An ImageNet network from timm, cut off after the last stride that is asked for."""

    def __init__(self, name: str, strides: tuple[int, ...], pretrained: bool) -> None:
        super().__init__()
        network: Any = timm.create_model(name, pretrained=pretrained)
        if name.startswith("mobilenetv4"):
            # Its last stage only widens the features for ImageNet's thousand classes.
            network.blocks[-1] = nn.Identity()
        reductions = [level["reduction"] for level in network.feature_info]
        self.levels = [reductions.index(stride) for stride in strides]
        network.prune_intermediate_layers(self.levels, prune_norm=True, prune_head=True)
        self.network: Any = network
        with torch.no_grad():
            self.channels = tuple(level.shape[1] for level in self.eval()(torch.zeros(1, 3, 64, 64)))
        self.train()

    def get_first_layers(self) -> list[nn.Module]:
        """An EfficientNet's, which see the most pixels and so take half of a step's time."""
        return [self.network.conv_stem, self.network.bn1, *self.network.blocks[:2]]

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.network.forward_intermediates(image, indices=self.levels, stop_early=True, intermediates_only=True)
