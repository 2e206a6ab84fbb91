from torch import Tensor, nn

from training.networks.layers import make_conv_block, normalize_pixels

_MIDDLE_LOG_DIAMETER = 2.8


class Surveyor(nn.Module):
    """For each 8x8 patch of a thumbnail: the logit that it lies among red cells, and their log diameter."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            make_conv_block(3, 16, stride=2),
            make_conv_block(16, 24, stride=2),
            make_conv_block(24, 24),
            make_conv_block(24, 32, stride=2),
        )
        self.context = nn.ModuleList(make_conv_block(32, 32, dilation=dilation) for dilation in (1, 2, 3, 1))
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.fine(normalize_pixels(pixels))
        for block in self.context:
            features = features + block(features)
        maps = self.head(features)
        return maps[:, 0], maps[:, 1] + _MIDDLE_LOG_DIAMETER
