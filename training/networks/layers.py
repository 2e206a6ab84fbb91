import torch
from torch import Tensor, nn

PIXEL_MEAN, PIXEL_STD = 190.0, 48.0


class SoftAttention(nn.Module):
    """Several maps, each a softmax over positions, pooled into one that gates the features."""

    def __init__(self, channels: int, maps: int = 4, gate: float = 0.0) -> None:
        super().__init__()
        self.maps = nn.Conv2d(channels, maps, 1)
        self.gate = nn.Parameter(torch.tensor([gate]))

    def forward(self, features: Tensor) -> Tensor:
        _, _, height, width = features.shape
        attention = self.maps(features).flatten(2).softmax(dim=2).mean(dim=1) * (height * width)
        return features * (1 + self.gate * attention.reshape(-1, 1, height, width)).to(features.dtype)


def make_conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def normalize_pixels(pixels: Tensor, centre: float = PIXEL_MEAN) -> Tensor:
    """Batch, height, width, channel bytes to centred floats. It is part of the graph, so serving sends bytes."""
    return (pixels.permute(0, 3, 1, 2).float() - centre) / PIXEL_STD
