"""Contrastive denoising: a slightly noised target box is a positive, and a heavily noised one a negative."""

import torch
from torch import Tensor

from training.networks.detector.boxes import refine_boxes

DENOISED_TARGETS = 6


def make_denoising_boxes(cxcywh: Tensor) -> Tensor:
    """Return positives for the first DENOISED_TARGETS boxes of each image, followed by their negatives."""
    targets = cxcywh[:, :DENOISED_TARGETS]
    negative_noise = (1.2 + torch.rand_like(targets)) * torch.randn_like(targets).sign()
    return torch.cat([jitter_boxes(targets, 1), refine_boxes(targets, _scale_noise(negative_noise))], dim=1)


def jitter_boxes(cxcywh: Tensor, scale: float) -> Tensor:
    return refine_boxes(cxcywh, _scale_noise(2 * torch.rand_like(cxcywh) - 1) * scale)


def _scale_noise(noise: Tensor) -> Tensor:
    return torch.cat([0.25 * noise[..., :2], 0.4 * noise[..., 2:]], dim=-1)
