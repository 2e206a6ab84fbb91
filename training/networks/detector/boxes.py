"""Boxes as center x, center y, width and height, in pixels, so that nothing depends on the image's size."""

import torch
from torch import Tensor
from torchvision.ops import box_convert


def refine_boxes(cxcywh: Tensor, deltas: Tensor) -> Tensor:
    return decode_boxes(cxcywh[..., :2], cxcywh[..., 2:], deltas)


def decode_boxes(center: Tensor, size: Tensor | float, deltas: Tensor, dim: int = -1) -> Tensor:
    shift, log_scale = deltas.split(2, dim)
    return torch.cat([center + shift * size, size * log_scale.clamp(-3, 3).exp()], dim)


def compute_relative_l1(predicted: Tensor, target: Tensor) -> Tensor:
    """In units of the target's size, so that an amastigote counts as much as a trypanosome ten times its length."""
    shift = (predicted[..., :2] - target[..., :2]) / target[..., 2:]
    log_scale = (predicted[..., 2:] / target[..., 2:]).log()
    return shift.abs().sum(dim=-1) + log_scale.abs().sum(dim=-1)


def compute_iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Elementwise, with broadcasting. torchvision's version indexes by a mask, which synchronizes with the GPU."""
    a, b = (box_convert(boxes, "cxcywh", "xyxy") for boxes in (first, second))
    intersection = (
        (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(dim=-1)
    )
    enclosing_area = (torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])).prod(dim=-1)
    union = first[..., 2:].prod(dim=-1) + second[..., 2:].prod(dim=-1) - intersection
    return intersection / union, intersection / union - (enclosing_area - union) / enclosing_area


def make_grid_points(features: Tensor, stride: int, dim: int = -1) -> Tensor:
    """Return the pixel center of each position of `features`, with x and y stacked along `dim`."""
    rows = torch.arange(features.shape[-2], device=features.device, dtype=torch.float32)
    columns = torch.arange(features.shape[-1], device=features.device, dtype=torch.float32)
    return (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim) + 0.5) * stride
