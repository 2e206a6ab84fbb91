"""The classifier of `smearscope classify`: its presets, the SPCNN paper's three networks, and two baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from models.errors import SmearscopeError
from models.predictors.cutouts import CUTOUT_SIZE, CUTOUT_ZERO, PAPER_SIZE, prepare_cutout
from models.types import Array
from training.datasets.nih_cells import NIH_CELLS, Cutout, assign_patient_folds, read_cutouts
from training.networks.lean_spcnn import LeanSPCNN
from training.networks.spcnn import PAPER_PRESETS, Attention, ParallelCNN
from training.networks.transfer import TransferBaseline, TruncatedEfficientNet
from training.tasks.base import Batch, Monitor, Task, Variant
from training.transforms import batch_augmentation
from training.workspace import Workspace, map_in_processes

BASELINE_PRESETS = {"efficientnet_b0": "ra_in1k", "mobilenetv4_conv_small": "e2400_r224_in1k"}
"""timm's pretrained tag for each architecture."""
_RESIDUAL_SHAPE = (CUTOUT_SIZE, CUTOUT_SIZE, 4)
_LABEL_SMOOTHING = 0.01
_MONITOR_BATCH_SIZE = 64


def _augment_dihedral(images: Tensor, labels: Tensor) -> Tensor:
    return batch_augmentation.apply_random_affine(images, probability=0)


def _augment_residual(images: Tensor, labels: Tensor, is_strong: bool = False) -> Tensor:
    """`images` holds three channels of residual optical density, offset by CUTOUT_ZERO, and the cell's mask."""
    images = torch.cat([images[:, :3] - CUTOUT_ZERO, images[:, 3:]], dim=1)
    images = batch_augmentation.apply_random_affine(
        images, 0.7, (0.88, 1.05), max_stretch=0.1 * is_strong, max_shift=0.03 * is_strong
    )
    residual, mask = images[:, :3], images[:, 3:]
    if is_strong:
        distorted = batch_augmentation.mix_in_negatives(residual, labels, probability=0.25)
        distorted = batch_augmentation.jitter_sharpness(distorted, probability=0.4)
        distorted = batch_augmentation.add_gaussian_noise(distorted, probability=0.3, max_sigma=3)
        residual = torch.lerp(residual, distorted, mask / 255)
    residual = batch_augmentation.jitter_gain(residual, shared_sigma=0.15, channel_sigma=0.08)
    return torch.cat([residual + CUTOUT_ZERO, mask], dim=1).clamp(0, 255)


@dataclass(frozen=True)
class _Preset:
    build_network: Callable[[Variant, bool], nn.Module]
    """Takes the variant and `pretrained`."""
    learning_rate: float = 1e-3
    augment: Callable[[Tensor, Tensor], Tensor] = _augment_residual
    view_count: int = 4
    """The number of 90-degree rotations whose logits are averaged at inference."""
    input_shape: tuple[int, int, int] = _RESIDUAL_SHAPE


def _make_paper_preset(attention: Attention) -> _Preset:
    return _Preset(
        lambda variant, _: ParallelCNN(attention, variant.narrow),
        augment=_augment_dihedral,
        view_count=1,
        input_shape=(PAPER_SIZE, PAPER_SIZE, 3),
    )


def _make_baseline_preset(model_name: str) -> _Preset:
    return _Preset(lambda _, pretrained: TransferBaseline(model_name, pretrained, 4, CUTOUT_ZERO))


_augment_strongly = partial(_augment_residual, is_strong=True)
_PRESETS = {
    "lean": _Preset(lambda *_: LeanSPCNN(4, CUTOUT_SIZE, CUTOUT_ZERO), learning_rate=4e-3),
    "wide": _Preset(
        lambda *_: LeanSPCNN(4, CUTOUT_SIZE, CUTOUT_ZERO, width_multiplier=2),
        learning_rate=4e-3,
        augment=_augment_strongly,
    ),
    "truncated_b0": _Preset(
        lambda _, pretrained: TruncatedEfficientNet(pretrained, 4, CUTOUT_ZERO, backbone_size=80),
        augment=_augment_strongly,
        view_count=2,
    ),
    **{name: _make_paper_preset(attention) for name, attention in PAPER_PRESETS.items()},
    **{name: _make_baseline_preset(f"{name}.{tag}") for name, tag in BASELINE_PRESETS.items()},
}


class CutoutTask(Task):
    name = "cutouts"
    presets = tuple(_PRESETS)
    steps = 6000
    batch_size = 64
    weight_decay = 0.05
    half_precision = True
    outputs = ("infected",)

    def __init__(self, variant: Variant | None = None) -> None:
        super().__init__(variant)
        self._config = _PRESETS[self.preset]
        self.input_shape, self.learning_rate = self._config.input_shape, self._config.learning_rate

    def build_network(self, pretrained: bool) -> nn.Module:
        return self._config.build_network(self.variant, pretrained)

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        pixels, infected = self.load_cells(workspace, held_out=False)

        def sample_batch(rng: Generator, batch_size: int) -> Batch:
            indices = rng.integers(len(pixels), size=batch_size)
            return {"pixels": torch.from_numpy(pixels[indices]), "infected": torch.from_numpy(infected[indices])}

        return sample_batch

    def compute_losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Augments here, on the training device, so that the sampler needs no worker processes."""
        labels = batch["infected"].float()
        images = self._config.augment(batch["pixels"].permute(0, 3, 1, 2).float(), labels)
        logits = network(images.permute(0, 2, 3, 1).contiguous())[:, 0].float()
        targets = labels * (1 - _LABEL_SMOOTHING) + _LABEL_SMOOTHING / 2
        return {"infected": functional.binary_cross_entropy_with_logits(logits, targets)}

    def predict(self, network: nn.Module, pixels: Tensor) -> tuple[Tensor, ...]:
        views = [pixels, pixels.flip(1, 2), pixels.transpose(1, 2).flip(1), pixels.transpose(1, 2).flip(2)]
        views = views[: self._config.view_count]
        return (network(torch.cat(views)).reshape(len(views), -1).mean(dim=0).sigmoid(),)

    def build_monitor(self, workspace: Workspace) -> Monitor:
        if self.variant.fold is None:
            return super().build_monitor(workspace)
        pixels, infected = map(torch.from_numpy, self.load_cells(workspace, held_out=True))

        def compute_metrics(network: nn.Module) -> dict[str, float]:
            device = next(network.parameters()).device
            batches = pixels.split(_MONITOR_BATCH_SIZE)
            logits = torch.cat([network(batch.to(device))[:, 0].float().cpu() for batch in batches])
            return {
                "held_out_loss": functional.binary_cross_entropy_with_logits(logits, infected.float()).item(),
                "held_out_accuracy": ((logits > 0) == infected).float().mean().item(),
            }

        return compute_metrics

    def load_cells(self, workspace: Workspace, held_out: bool) -> tuple[Array, Array]:
        """Preprocessed pixels and labels. The held-out cells are `val`, or `variant.fold` of `train` and `val`."""
        if NIH_CELLS in self.variant.without:
            raise SmearscopeError(f"--without {NIH_CELLS} excludes the only source that `{self.name}` trains on")
        if self.variant.fold is None:
            cells, pixels = self._load_split(workspace, "val" if held_out else "train")
            return pixels, np.array([cell.infected for cell in cells])
        (train_cells, train_pixels), (val_cells, val_pixels) = (
            self._load_split(workspace, split) for split in ("train", "val")
        )
        cells = train_cells + val_cells
        is_selected = (assign_patient_folds(cells) == self.variant.fold) == held_out
        infected = np.array([cell.infected for cell in cells])
        return np.concatenate([train_pixels, val_pixels])[is_selected], infected[is_selected]

    def _load_split(self, workspace: Workspace, split: str) -> tuple[list[Cutout], Array]:
        cells = [cell for cell in read_cutouts(workspace.data, split) if not cell.disputed]
        if not cells:
            raise SmearscopeError(f"{workspace.data / NIH_CELLS} has no undisputed cut-out cells in its {split} split")
        size = self.input_shape[0]
        return cells, workspace.load_or_build(
            f"cutouts-{split}-{size}",
            lambda: np.stack(map_in_processes(partial(_preprocess_cell, size), cells, "cut-outs")),
        )


def _preprocess_cell(size: int, cell: Cutout) -> Array:
    return prepare_cutout(cell.read_pixels(), size)
