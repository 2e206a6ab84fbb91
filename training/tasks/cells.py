"""The classifiers of cells in fields: the screening networks, and the malaria classifier that decides."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.cell_crops import CROP_SIZE, SCREEN_SIZE
from models.taxonomy import PLASMODIA, STAGES
from models.types import Array
from training.datasets.cell_index import CellScorer, index_cells, score_healthy_cells
from training.datasets.cell_patches import load_cell_patches
from training.datasets.debris import load_debris_patches
from training.datasets.nih_cells import NIH_CELLS
from training.datasets.nih_patches import load_nih_patches
from training.networks.heat_map_classifier import MAP_STRIDE, HeatMapClassifier, ZoomedBackbone
from training.networks.plain import PlainBackbone, ScreeningNetwork
from training.samplers.cell_crops import CropSampler
from training.samplers.cell_pools import CellPools
from training.stored_networks import hash_weights
from training.tasks.base import Batch, Task, Variant, compute_class_loss, flip_images
from training.tasks.distillation import compute_binary_distillation_loss, compute_categorical_distillation_loss
from training.workspace import Workspace

_LABEL_NOISE_RATE = 0.02
_MAP_COORDINATES = np.arange(MAP_STRIDE / 2, CROP_SIZE, MAP_STRIDE)
_SCREEN_SLICE = np.s_[(CROP_SIZE - SCREEN_SIZE) // 2 : (CROP_SIZE + SCREEN_SIZE) // 2]
_HEAD_WIDTHS = [1, len(STAGES), len(PLASMODIA)]
_PLAIN_BACKBONES = {"plain": ((48, 96), (1, 2)), "plain_wide": ((64, 128), (2, 3))}
"""Each preset's channels and residual block counts, at strides 4 and 8."""
_PRETRAINED_BACKBONES = {
    "locator": ("efficientnet_b0.ra_in1k", 0.5),
    "convnext": ("convnext_tiny.fb_in22k_ft_in1k", 0.2),
}
"""Each preset's timm name and its backbone's learning rate factor."""


class _CropTask(Task):
    weight_decay = 0.05
    half_precision = True
    teacher_name = "malaria"
    uses_labeller = True

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        sample_crop = self.build_crop_sampler(workspace)

        def sample_batch(rng: Generator, size: int) -> Batch:
            crops = [sample_crop(rng) for _ in range(size)]
            return {
                "pixels": torch.from_numpy(np.stack([crop.render_input(rng) for crop in crops])),
                "parasite_mask": torch.from_numpy(
                    np.stack([_make_parasite_mask(crop.parasite_boxes) for crop in crops])
                ),
                **{
                    name: torch.tensor([getattr(crop, name) for crop in crops])
                    for name in ("infected", "may_be_mislabelled", "stage", "species")
                },
            }

        return sample_batch

    def build_crop_sampler(self, workspace: Workspace) -> CropSampler:
        by_source, pools = self.load_fields(workspace), CellPools()
        cells, index_key = index_cells(workspace, by_source)
        scorer = self._get_scorer()
        for source, fields in by_source.items():
            scores = None
            if scorer:
                score_source = partial(score_healthy_cells, scorer, fields, cells[source])
                scores = workspace.load_or_build(f"scores-{source}-{index_key}-{scorer.digest}", score_source)
            pools.add_source(fields, cells[source], scores)
        without = self.variant.without
        nih = None if NIH_CELLS in without else load_nih_patches(workspace)
        return CropSampler(pools, nih, load_cell_patches(workspace, without), load_debris_patches(workspace, by_source))

    def _get_scorer(self) -> CellScorer | None:
        """Return the network whose false positives are oversampled: the teacher, or else the initial weights."""
        if not (network := self.teacher or self.initial_network):
            return None
        window = _SCREEN_SLICE if isinstance(network, ScreeningNetwork) else np.s_[:]
        return CellScorer(
            hash_weights(network.state_dict()), lambda crops: _score_crops(network, crops[:, window, window])
        )

    def flip_batch(self, batch: Batch, across: bool, diagonally: bool) -> Batch:
        return {
            name: flip_images(value, across, diagonally) if value.ndim > 2 else value for name, value in batch.items()
        }

    def compute_teacher_targets(self, teacher: HeatMapClassifier, batch: Batch) -> Batch:
        return dict(zip(("teacher_logits", "teacher_heat"), teacher.predict_with_map(batch["pixels"]), strict=True))


class CellTask(_CropTask):
    name = "cells"
    presets = ("plain",)
    steps = 30000
    batch_size = 128
    learning_rate = 5e-3
    is_quantized = True
    outputs = ("infected",)
    input_shape = (SCREEN_SIZE, SCREEN_SIZE, 3)

    def build_network(self, pretrained: bool) -> nn.Module:
        return ScreeningNetwork(SCREEN_SIZE)

    def compute_losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return _compute_infection_losses(network(self.get_input_pixels(batch))[:, 0], batch)

    def get_input_pixels(self, batch: Batch) -> Tensor:
        return batch["pixels"][:, _SCREEN_SLICE, _SCREEN_SLICE]

    def predict(self, network: nn.Module, pixels: Tensor) -> tuple[Tensor, ...]:
        return (network(pixels)[:, 0].sigmoid(),)


class MalariaTask(_CropTask):
    name = "malaria"
    presets: ClassVar[tuple[str, ...]] = (*_PLAIN_BACKBONES, *_PRETRAINED_BACKBONES)
    steps = 40000
    batch_size = 32
    outputs: ClassVar[tuple[str, ...]] = ("infected", "stage", "species", "heat")
    input_shape = (CROP_SIZE, CROP_SIZE, 3)

    def __init__(self, variant: Variant | None = None) -> None:
        super().__init__(variant)
        self.is_quantized = self.preset in _PLAIN_BACKBONES
        self.learning_rate = 2.5e-3 if self.preset in _PLAIN_BACKBONES else 1.2e-3

    def build_network(self, pretrained: bool) -> nn.Module:
        return HeatMapClassifier(self._build_backbone(pretrained), CROP_SIZE, sum(_HEAD_WIDTHS[1:]))

    def _build_backbone(self, pretrained: bool) -> PlainBackbone | ZoomedBackbone:
        if self.preset in _PLAIN_BACKBONES:
            return PlainBackbone(*_PLAIN_BACKBONES[self.preset])
        return ZoomedBackbone(_PRETRAINED_BACKBONES[self.preset][0], pretrained)

    def compute_losses(self, network: HeatMapClassifier, batch: Batch) -> dict[str, Tensor]:
        logits, heat = network.predict_with_map(batch["pixels"])
        infected, stage, species = logits.split(_HEAD_WIDTHS, dim=1)
        mask = batch["parasite_mask"].flatten(1)
        log_mass_on_parasite = heat.flatten(1).log_softmax(dim=1).masked_fill(~mask, -1e4).logsumexp(dim=1)
        losses = _compute_infection_losses(infected[:, 0], batch) | {
            "stage": 0.4 * compute_class_loss(stage, batch["stage"]),
            "species": 0.3 * compute_class_loss(species, batch["species"]),
            "localization": -0.15 * (log_mass_on_parasite * mask.any(dim=1)).mean(),
        }
        if "teacher_logits" in batch:
            teacher_infected, *teacher_heads = batch["teacher_logits"].split(_HEAD_WIDTHS, dim=1)
            pairs = zip((stage, species, heat), (*teacher_heads, batch["teacher_heat"]), strict=True)
            terms = [compute_categorical_distillation_loss(*pair, teacher_infected[:, 0]) for pair in pairs]
            losses["head_distillation"] = 0.5 * torch.stack(terms).sum()
        return losses

    def predict(self, network: HeatMapClassifier, pixels: Tensor) -> tuple[Tensor, ...]:
        logits, heat = network.predict_with_map(pixels)
        infected, stage, species = logits.split(_HEAD_WIDTHS, dim=1)
        return infected[:, 0].sigmoid(), stage.softmax(dim=1), species.softmax(dim=1), heat.relu()

    def get_learning_rate_factor(self, parameter_name: str) -> float:
        is_pretrained = self.preset in _PRETRAINED_BACKBONES and parameter_name.startswith("backbone.")
        return _PRETRAINED_BACKBONES[self.preset][1] if is_pretrained else 1.0

    def get_frozen_layers(self, network: HeatMapClassifier) -> list[nn.Module]:
        return [] if self.preset == "convnext" else network.backbone.get_first_layers()


class SuspectTask(MalariaTask):
    """An optional second screening stage. It trains all of the classifier's heads, and exports only the score."""

    name = "suspects"
    presets = ("plain",)
    outputs = ("infected",)

    def predict(self, network: HeatMapClassifier, pixels: Tensor) -> tuple[Tensor, ...]:
        return super().predict(network, pixels)[:1]


@torch.no_grad()
def _score_crops(network: nn.Module, crops: Array) -> Array:
    pixels = torch.from_numpy(crops).to(next(network.parameters()).device)
    if pixels.is_cuda:
        # cuDNN plans each new batch size, which takes longer than running it.
        pixels = functional.pad(pixels, (0,) * 7 + (-len(crops) % 64,))
    with torch.autocast(pixels.device.type, torch.bfloat16, enabled=pixels.is_cuda):
        return network(pixels)[: len(crops), 0].float().sigmoid().cpu().numpy()


def _compute_infection_losses(logits: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Binary cross-entropy, bounded where the label may be wrong so that the network need not memorize it."""
    margin = torch.where(batch["infected"], logits, -logits)
    bounded = (_LABEL_NOISE_RATE + (1 - _LABEL_NOISE_RATE) * margin.sigmoid()).log()
    losses = {"infected": -torch.where(batch["may_be_mislabelled"], bounded, functional.logsigmoid(margin)).mean()}
    if "teacher_logits" in batch:
        losses["distillation"] = compute_binary_distillation_loss(logits, batch["teacher_logits"][:, 0])
    return losses


def _make_parasite_mask(boxes: list[Array]) -> Array:
    """Mark the heat map's points that lie well within any of `boxes`."""
    mask = np.zeros((len(_MAP_COORDINATES),) * 2, bool)
    for box in boxes:
        radius = (0.35 * get_box_sizes(box[None])[0]).clip(0.75 * MAP_STRIDE)
        x, y = ((_MAP_COORDINATES - get_box_centers(box[None]).T) / radius[:, None]) ** 2
        mask |= x + y[:, None] <= 1
    return mask
