"""A tile's labels as the arrays that the criterion takes."""

from dataclasses import replace

import numpy as np
import torch

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.tiling import DETECTOR_DIAMETER
from models.taxonomy import ATTRIBUTES, KINETOPLASTIDS
from models.types import Array
from training.datasets.labels import CATEGORIES, UNKNOWN, Labels
from training.networks.detector.dense_head import DENSE_CLASSES, DENSE_STRIDE
from training.samplers.tiles import Tile
from training.tasks.base import Batch, flip_images

MAX_TARGETS = 44
_SPATIAL_KEYS = ("pixels", "heat", "loss_mask", "box_map", "box_weight")
_SIGMA_RANGE = (3.0, 8.0)


def build_tile_targets(tile: Tile) -> dict[str, Array]:
    tile = replace(tile, labels=_ignore_excess_parasites(tile.labels))
    return _build_parasite_targets(tile.labels.select_confirmed(*KINETOPLASTIDS)) | _build_dense_targets(tile)


def _ignore_excess_parasites(labels: Labels) -> Labels:
    """Parasites beyond MAX_TARGETS have no query, and must not be trained as background."""
    is_target = labels.is_any(*KINETOPLASTIDS) & ~labels.ignore
    return replace(labels, ignore=labels.ignore | (is_target & (is_target.cumsum() > MAX_TARGETS)))


def flip_targets(batch: Batch, across: bool, diagonally: bool) -> Batch:
    """Mirror x if `across`, then swap x and y if `diagonally`, in the pixels and in every target."""
    flipped = {name: flip_images(batch[name], across, diagonally) for name in _SPATIAL_KEYS}
    for name in ("cxcywh", "box_map"):
        x, y, width, height = (batch | flipped)[name].unbind(dim=-1)
        x = batch["pixels"].shape[2] - x if across else x
        flipped[name] = torch.stack([y, x, height, width] if diagonally else [x, y, width, height], dim=-1)
    return batch | flipped


def _build_parasite_targets(parasites: Labels) -> dict[str, Array]:
    # Largest first: only the first few get denoising queries, and a host cell can hold a dozen amastigotes.
    parasites = parasites[np.argsort(-get_box_sizes(parasites.xyxy).prod(axis=1))]
    cxcywh = np.ones((MAX_TARGETS, 4), np.float32)
    species = np.full(MAX_TARGETS, UNKNOWN)
    morphology = np.full((MAX_TARGETS, len(ATTRIBUTES)), UNKNOWN)
    cxcywh[: len(parasites)] = _to_cxcywh(parasites.xyxy)
    species[: len(parasites)] = parasites.category - CATEGORIES.index(KINETOPLASTIDS[0])
    morphology[: len(parasites)] = parasites.morphology
    return {"cxcywh": cxcywh, "species": species, "morphology": morphology}


def _build_dense_targets(tile: Tile) -> dict[str, Array]:
    side = len(tile.pixels) // DENSE_STRIDE
    heat = np.zeros((side, side, len(DENSE_CLASSES)), np.float32)
    box_map, box_weight = np.ones((side, side, 2, 4), np.float32), np.zeros((side, side, 2), np.float32)
    labels, classes = _to_dense_classes(tile.labels)
    gaussians = _draw_gaussians(labels.xyxy, side) * ~labels.ignore[:, None, None]
    for index in np.unique(classes):
        heat[..., index] = gaussians[classes == index].max(axis=0)

    is_parasite = labels.is_any(*KINETOPLASTIDS)
    for group, is_member in enumerate((~is_parasite, is_parasite)):
        if is_member.any():
            weights = gaussians[is_member] * (gaussians[is_member] > 0.2)
            box_indices = weights.argmax(axis=0)
            box_map[:, :, group] = _to_cxcywh(labels.xyxy[is_member])[box_indices]
            box_weight[..., group] = weights.max(axis=0) / weights.sum(axis=(1, 2)).clip(1)[box_indices]
    loss_mask = _build_loss_mask(tile, labels, classes, gaussians, heat)
    return {"heat": heat, "loss_mask": loss_mask, "box_map": box_map, "box_weight": box_weight}


def _to_dense_classes(labels: Labels) -> tuple[Labels, Array]:
    """An infected cell is a red cell, and so is a malaria parasite that has grown to fill one."""
    is_cell_sized = get_box_sizes(labels.xyxy).min(axis=1) > 0.7 * DETECTOR_DIAMETER
    labels = labels[~labels.is_any("plasmodium") | is_cell_sized]
    class_indices = np.array(
        [DENSE_CLASSES.index(name if name in DENSE_CLASSES else "red_cell") for name in CATEGORIES]
    )
    return labels, class_indices[labels.category]


def _build_loss_mask(tile: Tile, labels: Labels, classes: Array, gaussians: Array, heat: Array) -> Array:
    """Return True where a missing label means absence."""
    unstained = tile.unstained_mask[DENSE_STRIDE // 2 :: DENSE_STRIDE, DENSE_STRIDE // 2 :: DENSE_STRIDE]
    is_explained = unstained | (gaussians[~labels.is_any(*KINETOPLASTIDS)].max(axis=0, initial=0) > 0.02)
    loss_mask = np.empty(heat.shape, bool)
    for index, name in enumerate(DENSE_CLASSES):
        # Even sources that box red cells miss some, so only the gaps among boxed cells count as background.
        if name == "red_cell" and name in tile.complete_for:
            loss_mask[..., index] = is_explained | _rasterize_boxes(labels.xyxy[~labels.ignore], len(unstained))
        else:
            loss_mask[..., index] = is_explained | (name in tile.complete_for)
    is_parasite_class = np.array([name in KINETOPLASTIDS for name in DENSE_CLASSES])
    for is_selected in (is_parasite_class, ~is_parasite_class):
        loss_mask[..., is_selected] &= ~_rasterize_boxes(
            labels.xyxy[labels.ignore & is_selected[classes]], len(unstained)
        )[..., None]
    return loss_mask | (heat > 0.1)


def _get_grid_centers(side: int) -> Array:
    return (np.arange(side, dtype=np.float32) + 0.5) * DENSE_STRIDE


def _draw_gaussians(xyxy: Array, side: int) -> Array:
    """Return a map for each box, with a Gaussian that peaks at 1 on its center."""
    sigma = (get_box_sizes(xyxy) / 6).clip(*_SIGMA_RANGE)
    profiles = np.exp(-0.5 * ((_get_grid_centers(side) - get_box_centers(xyxy)[..., None]) / sigma[..., None]) ** 2)
    profiles = (profiles / profiles.max(axis=2, keepdims=True) * (profiles > 1e-3)).astype(np.float32)
    return profiles[:, 1, :, None] * profiles[:, 0, None, :]


def _rasterize_boxes(xyxy: Array, side: int) -> Array:
    is_inside = (xyxy[:, :2, None] <= _get_grid_centers(side)) & (_get_grid_centers(side) <= xyxy[:, 2:, None])
    return is_inside[:, 1].T @ is_inside[:, 0]


def _to_cxcywh(xyxy: Array) -> Array:
    return np.hstack([get_box_centers(xyxy), get_box_sizes(xyxy).clip(1)])
