import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from training.networks.backbone import Backbone
from training.networks.detector.decoder import ATTRIBUTE_WIDTHS, MorphologicalDecoder
from training.networks.detector.dense_head import DenseHead, DenseOutput
from training.networks.detector.encoder import HybridEncoder
from training.networks.detector.presets import Preset
from training.networks.layers import normalize_pixels


class MorphXAI(nn.Module):
    def __init__(self, preset: Preset, pretrained: bool) -> None:
        super().__init__()
        self.query_count = preset.queries
        self.backbone = Backbone(preset.backbone, (8, 16, 32), pretrained)
        self.encoder = HybridEncoder(self.backbone.channels, preset.encoder_width, preset.heads)
        self.dense_head = DenseHead(preset.encoder_width)
        self.decoder = MorphologicalDecoder(preset.encoder_width, preset.decoder_width, preset.heads, preset.layers)

    def encode(self, pixels: Tensor) -> tuple[list[Tensor], DenseOutput]:
        levels = self.encoder(self.backbone(normalize_pixels(pixels)))
        return levels, self.dense_head(levels[0])

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the cell heat and box maps, then the last layer's boxes, species and attributes."""
        memory, dense = self.encode(pixels)
        cxcywh, is_valid = dense.select_scored_proposals(self.query_count)
        # Padding queries are masked and score 0, so an image's detections do not depend on the rest of its batch.
        last_layer = self.decoder(memory, cxcywh, ~is_valid[:, None])[-1]
        return (
            dense.cell_heat,
            dense.cell_boxes,
            box_convert(last_layer.cxcywh, "cxcywh", "xyxy"),
            last_layer.species.sigmoid() * is_valid[..., None],
            torch.cat(
                [logits.softmax(dim=2) for logits in last_layer.morphology.split(ATTRIBUTE_WIDTHS, dim=2)], dim=2
            ),
        )
