"""A network of YOLOv8n's shape, as it is exported: with batch norms folded and boxes decoded."""

import torch
from torch import nn
from torch.nn import functional

CLASSES = 3
_BINS = 16


def build_conv(in_channels, out_channels, kernel_size=1, stride=1):
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2), nn.SiLU())


class C2f(nn.Module):
    def __init__(self, in_channels, out_channels, depth=1, shortcut=False):
        super().__init__()
        hidden_channels, self.shortcut = out_channels // 2, shortcut
        self.split, self.merge = (
            build_conv(in_channels, out_channels),
            build_conv((2 + depth) * hidden_channels, out_channels),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                build_conv(hidden_channels, hidden_channels, 3), build_conv(hidden_channels, hidden_channels, 3)
            )
            for _ in range(depth)
        )

    def forward(self, features):
        parts = list(self.split(features).chunk(2, dim=1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.shortcut else block(parts[-1]))
        return self.merge(torch.cat(parts, dim=1))


class Sppf(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.reduce, self.merge = build_conv(width, width // 2), build_conv(2 * width, width)

    def forward(self, features):
        parts = [self.reduce(features)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.merge(torch.cat(parts, dim=1))


def _build_head(in_channels, width, out_channels):
    return nn.Sequential(
        build_conv(in_channels, width, 3), build_conv(width, width, 3), nn.Conv2d(width, out_channels, 1)
    )


class YoloV8n(nn.Module):
    def __init__(self, classes=CLASSES):
        super().__init__()
        self.stage_p3 = nn.Sequential(
            build_conv(3, 16, 3, 2),
            build_conv(16, 32, 3, 2),
            C2f(32, 32, 1, True),
            build_conv(32, 64, 3, 2),
            C2f(64, 64, 2, True),
        )
        self.stage_p4 = nn.Sequential(build_conv(64, 128, 3, 2), C2f(128, 128, 2, True))
        self.stage_p5 = nn.Sequential(build_conv(128, 256, 3, 2), C2f(256, 256, 1, True), Sppf(256))
        self.top_down_p4, self.top_down_p3 = C2f(384, 128), C2f(192, 64)
        self.downsample_p3, self.bottom_up_p4 = build_conv(64, 64, 3, 2), C2f(192, 128)
        self.downsample_p4, self.bottom_up_p5 = build_conv(128, 128, 3, 2), C2f(384, 256)
        self.boxes = nn.ModuleList(_build_head(width, 64, 4 * _BINS) for width in (64, 128, 256))
        self.classes = nn.ModuleList(_build_head(width, max(64, classes), classes) for width in (64, 128, 256))

    def forward(self, pixels):
        p3 = self.stage_p3(pixels.permute(0, 3, 1, 2) / 255)
        p4 = self.stage_p4(p3)
        p5 = self.stage_p5(p4)
        p4 = self.top_down_p4(torch.cat([functional.interpolate(p5, scale_factor=2), p4], dim=1))
        p3 = self.top_down_p3(torch.cat([functional.interpolate(p4, scale_factor=2), p3], dim=1))
        p4 = self.bottom_up_p4(torch.cat([self.downsample_p3(p3), p4], dim=1))
        p5 = self.bottom_up_p5(torch.cat([self.downsample_p4(p4), p5], dim=1))
        bins, logits = (
            torch.cat([head(level).flatten(2) for head, level in zip(heads, (p3, p4, p5), strict=True)], dim=2)
            for heads in (self.boxes, self.classes)
        )
        return bins.unflatten(1, (4, _BINS)).transpose(2, 3).softmax(dim=3) @ torch.arange(
            _BINS
        ).float(), logits.sigmoid()
