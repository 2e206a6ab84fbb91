"""L = L_det + lambda * L_morphology, on every decoder layer and branch, plus the dense head's loss."""

import torch
from torch import Tensor
from torch.nn import functional

from models.taxonomy import BLOOD_CELLS
from training.datasets.labels import UNKNOWN
from training.networks.detector.boxes import compute_iou_and_giou, compute_relative_l1
from training.networks.detector.branches import Branches
from training.networks.detector.decoder import ATTRIBUTE_WIDTHS, Prediction
from training.networks.detector.denoising import DENOISED_TARGETS
from training.networks.detector.dense_head import DENSE_STRIDE, DenseOutput
from training.networks.detector.matcher import match_queries
from training.tasks.base import Batch

_CLASS_WEIGHT, _L1_WEIGHT, _GIOU_WEIGHT = 2.0, 1.0, 2.0
_DENOISING_WEIGHT = 0.5
_ONE_TO_MANY_WEIGHT = 0.5
_ONE_TO_MANY_REPEATS = 4
_FOCAL_GAMMA = 1.5
_DENSE_GROUPS = {"cells": (slice(len(BLOOD_CELLS)), 6.0), "proposals": (slice(len(BLOOD_CELLS), None), 12.0)}


def compute_decoder_losses(
    layers: list[Prediction], branches: Branches, batch: Batch, morphology_weight: float
) -> dict[str, Tensor]:
    one_to_one, denoising, one_to_many = branches.split_predictions(layers)
    detection, morphology = _compute_matched_losses(one_to_one, batch, len(layers), repeats=1)
    many_detection, many_morphology = _compute_matched_losses(one_to_many, batch, len(layers), _ONE_TO_MANY_REPEATS)

    targets = _repeat_targets(denoising, batch)
    has_target = targets["species"][:, :DENOISED_TARGETS] != UNKNOWN
    positive_targets = torch.where(has_target, torch.arange(DENOISED_TARGETS, device=has_target.device), UNKNOWN)
    assigned = torch.cat([positive_targets, torch.full_like(positive_targets, UNKNOWN)], dim=1)
    denoising_loss, _ = _compute_losses(denoising, assigned, has_target.repeat(1, 2)[..., None].float(), targets)
    terms = {
        "detection": detection,
        "one_to_many": _ONE_TO_MANY_WEIGHT * many_detection,
        "denoising": _DENOISING_WEIGHT * denoising_loss,
        "morphology": morphology_weight * (morphology + many_morphology),
    }
    return {name: len(layers) * mean for name, mean in terms.items()}


def compute_dense_losses(dense: DenseOutput, batch: Batch) -> dict[str, Tensor]:
    """Quality focal loss on the heat maps within `loss_mask`, and L1 on the boxes near each center."""
    error = functional.binary_cross_entropy_with_logits(dense.logits, batch["heat"], reduction="none")
    error = error * (dense.logits.sigmoid() - batch["heat"]).square() * batch["loss_mask"]
    losses = {}
    for index, (name, (classes, weight)) in enumerate(_DENSE_GROUPS.items()):
        box_weight = batch["box_weight"][..., index]
        boxes = (dense.cell_boxes, dense.parasite_boxes)[index]
        box_error = compute_relative_l1(boxes, batch["box_map"][..., index, :]) * box_weight
        heat_error = error[..., classes].sum() / batch["heat"][..., classes].sum().clamp(min=100)
        losses[name] = weight * (heat_error + 0.25 * box_error.sum() / box_weight.sum().clamp(min=1))
    return losses


def _repeat_targets(prediction: Prediction, batch: Batch) -> Batch:
    """Repeat the batch's targets once for each layer and group that was folded into the prediction."""
    images = torch.arange(len(prediction.species), device=prediction.species.device) % len(batch["species"])
    return {name: batch[name][images] for name in ("cxcywh", "species", "morphology")} | {"image": images}


def _compute_matched_losses(
    prediction: Prediction, batch: Batch, layer_count: int, repeats: int
) -> tuple[Tensor, Tensor]:
    targets, loss_mask = _repeat_targets(prediction, batch), batch["loss_mask"]
    # Whether a missing label at each query's center means absence.
    column = (prediction.cxcywh[..., 0] / DENSE_STRIDE).long().clamp(0, loss_mask.shape[2] - 1)
    row = (prediction.cxcywh[..., 1] / DENSE_STRIDE).long().clamp(0, loss_mask.shape[1] - 1)
    loss_mask = loss_mask[targets["image"][:, None], row, column, len(BLOOD_CELLS) :]
    # Every layer takes the last layer's assignment: Hungarian matching runs on the host, while the GPU waits.
    last = slice(-len(loss_mask) // layer_count, None)
    last_layer = Prediction(*(part[last] for part in prediction))
    assigned = match_queries(last_layer, targets["cxcywh"][last], targets["species"][last], repeats)
    return _compute_losses(prediction, assigned.repeat(layer_count, 1), loss_mask, targets)


def _compute_losses(
    prediction: Prediction, assigned: Tensor, loss_mask: Tensor, targets: Batch
) -> tuple[Tensor, Tensor]:
    is_matched = assigned != UNKNOWN
    target_indices = torch.arange(len(assigned), device=assigned.device)[:, None], assigned.clamp(min=0)
    match_count = is_matched.sum().clamp(min=len(assigned))
    target_boxes = targets["cxcywh"][target_indices]
    iou, giou = compute_iou_and_giou(prediction.cxcywh, target_boxes)
    box_loss = (
        (_L1_WEIGHT * compute_relative_l1(prediction.cxcywh, target_boxes) + _GIOU_WEIGHT * (1 - giou)) * is_matched
    ).sum()

    # DEIM's matchability-aware loss: a match is trained towards its IoU, and the rest are down-weighted when easy.
    is_species = targets["species"][target_indices][..., None] == torch.arange(
        prediction.species.shape[2], device=iou.device
    )
    target_scores = is_species * (iou.detach() * is_matched)[..., None]
    weight = torch.where(is_matched[..., None], 1, prediction.species.detach().sigmoid() ** _FOCAL_GAMMA * loss_mask)
    classification = functional.binary_cross_entropy_with_logits(
        prediction.species, target_scores, weight, reduction="sum"
    )

    logits = prediction.morphology.flatten(0, 1).split(ATTRIBUTE_WIDTHS, dim=1)
    labels = (
        torch.where(is_matched[..., None], targets["morphology"][target_indices], UNKNOWN).flatten(0, 1).unbind(dim=1)
    )
    morphology = [
        functional.cross_entropy(*pair, ignore_index=UNKNOWN, reduction="sum")
        for pair in zip(logits, labels, strict=True)
    ]
    return (_CLASS_WEIGHT * classification + box_loss) / match_count, torch.stack(morphology).sum() / match_count
