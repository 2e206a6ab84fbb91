"""Trains the classifier that rescores the detector's kinetoplastid proposals."""

from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import default_collate

from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.roi_crops import ROI_SIZE
from models.taxonomy import KINETOPLASTIDS
from training.datasets.debris import load_debris_patches
from training.datasets.hard_negatives import mine_false_detections
from training.datasets.labels import UNKNOWN
from training.datasets.promastigotes import load_promastigote_patches
from training.datasets.tissue_fields import TISSUE, load_tissue_fields
from training.networks.detector.decoder import ATTRIBUTE_WIDTHS
from training.networks.roi_classifier import BACKBONES, RoiClassifier
from training.samplers.roi_crops import RoiSampler
from training.samplers.sprites import SpriteLibrary
from training.tasks.base import Batch, Task, compute_class_loss, flip_images
from training.workspace import Workspace

_BANK_SIZE = 300
_HEAD_WIDTHS = [1, len(KINETOPLASTIDS), *ATTRIBUTE_WIDTHS]


class KinetoplastidTask(Task):
    name = "kinetoplastids"
    presets = tuple(BACKBONES)
    steps = 10000
    batch_size = 32
    learning_rate = 1.5e-3
    weight_decay = 0.05
    half_precision = True
    uses_labeller = True
    outputs = ("parasite", "species", "morphology", "xyxy")
    input_shape = (ROI_SIZE, ROI_SIZE, 4)

    def build_network(self, pretrained: bool) -> nn.Module:
        return RoiClassifier(BACKBONES[self.preset], pretrained, ROI_SIZE, _HEAD_WIDTHS)

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        fields = self.load_fields(workspace)
        tissue_fields = load_tissue_fields(workspace, fields)
        false_detections = mine_false_detections(workspace, fields | {TISSUE: tissue_fields[TISSUE]})
        sprites = SpriteLibrary(
            CELL_DIAMETER, _BANK_SIZE, load_promastigote_patches(workspace), load_debris_patches(workspace, fields)
        )
        sample_roi = RoiSampler(fields, tissue_fields, false_detections, sprites)
        return lambda rng, size: default_collate([vars(sample_roi(rng)) for _ in range(size)])

    def flip_batch(self, batch: Batch, across: bool, diagonally: bool) -> Batch:
        x0, y0, x1, y1 = batch["xyxy"].T
        x0, x1 = (1 - x1, 1 - x0) if across else (x0, x1)
        xyxy = torch.stack([y0, x0, y1, x1] if diagonally else [x0, y0, x1, y1], dim=1)
        return batch | {"pixels": flip_images(batch["pixels"], across, diagonally), "xyxy": xyxy}

    def compute_losses(self, network: RoiClassifier, batch: Batch) -> dict[str, Tensor]:
        (parasite, species, *attributes), xyxy = network(batch["pixels"])
        is_parasite, target_xyxy = (batch["species"] != UNKNOWN).float(), batch["xyxy"]
        error = ((xyxy - target_xyxy) / (target_xyxy[:, 2:] - target_xyxy[:, :2]).repeat(1, 2)).abs().sum(dim=1)
        return {
            "parasite": functional.binary_cross_entropy_with_logits(
                parasite[:, 0], is_parasite, batch["has_objectness_label"].float()
            ),
            "species": 0.5 * compute_class_loss(species, batch["species"]),
            "box": (error * is_parasite).mean(),
            "morphology": 0.5 * torch.stack(list(map(compute_class_loss, attributes, batch["morphology"].T))).sum(),
        }

    def predict(self, network: RoiClassifier, pixels: Tensor) -> tuple[Tensor, ...]:
        (parasite, species, *attributes), xyxy = network(pixels)
        morphology = torch.cat([logits.softmax(dim=1) for logits in attributes], dim=1)
        return parasite[:, 0].sigmoid(), species.softmax(dim=1), morphology, xyxy

    def get_learning_rate_factor(self, parameter_name: str) -> float:
        return 0.6 if parameter_name.startswith("backbone.") else 1.0

    def get_frozen_layers(self, network: RoiClassifier) -> list[nn.Module]:
        return network.backbone.get_first_layers() if self.preset == "describer" else []
