"""The peers' networks, exported once."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from benchmarks.peers.yolo import CLASSES, YoloV8n
from training.networks.spcnn import ParallelCNN


class Screener(nn.Sequential):
    """The size of Malaria Screener's thin-smear classifier."""

    def __init__(self):
        def build_conv_layers(*widths):
            return [layer for pair in pairwise(widths) for layer in (nn.Conv2d(*pair, 3), nn.ReLU())]

        super().__init__(
            *build_conv_layers(3, 16, 32),
            nn.MaxPool2d(2),
            *build_conv_layers(32, 64, 128),
            nn.MaxPool2d(2),
            *build_conv_layers(128, 256),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(256, 2),
        )

    def forward(self, pixels):
        return super().forward(pixels.permute(0, 3, 1, 2) / 255)


class RtDetrR18(nn.Module):
    def __init__(self):
        from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

        super().__init__()
        backbone = RTDetrResNetConfig(
            layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], out_indices=[2, 3, 4]
        )
        sizes = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3}
        self.network = RTDetrForObjectDetection(RTDetrConfig(backbone_config=backbone, num_labels=CLASSES, **sizes))

    def forward(self, pixels):
        outputs = self.network(pixels.permute(0, 3, 1, 2) / 255)
        return outputs.pred_boxes, outputs.logits


_NETWORKS = {
    "yolov8n": (YoloV8n, (1, 480, 640, 3)),
    "screener": (Screener, (2, 44, 44, 3)),
    "rt-detr-r18": (RtDetrR18, (1, 640, 640, 3)),
    "spcnn": (lambda: ParallelCNN("each_branch"), (2, 32, 32, 3)),
}


def export_network(path: Path):
    build_network, shape = _NETWORKS[path.stem]
    torch.manual_seed(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        build_network().eval(),
        (torch.zeros(shape, dtype=torch.uint8),),
        path,
        input_names=["pixels"],
        dynamic_shapes=[{0: torch.export.Dim("batch")}] if shape[0] > 1 else None,
        opset_version=18,
        external_data=False,
        verbose=False,
    )
