"""Augmentation of whole batches on the training device. Images are float NCHW tensors whose background is 0."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def sample_uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One value per image, shaped (N, 1, 1, 1) to broadcast over `images`."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(low, high)


def sample_bernoulli(images: Tensor, probability: float) -> Tensor:
    """One 0 or 1 per image, shaped (N, 1, 1, 1) to broadcast over `images`."""
    return images.new_empty(len(images), 1, 1, 1).bernoulli_(probability)


def apply_random_affine(
    images: Tensor,
    probability: float,
    scale_range: tuple[float, float] = (1, 1),
    max_stretch: float = 0,
    max_shift: float = 0,
) -> Tensor:
    """Flips each square image and rotates it by a multiple of 90 degrees, which does not interpolate.

    With `probability`, also rotates it by any angle, scales it, stretches one axis by up to `max_stretch` and shifts
    it by up to `max_shift`, a fraction of its side.
    """
    is_warped = sample_bernoulli(images, probability)
    angle = (sample_uniform(images, 0, 4).floor() + is_warped * sample_uniform(images, -0.5, 0.5)) * (math.pi / 2)
    scale_y = 1 + is_warped * (sample_uniform(images, *scale_range) - 1)
    scale_x = scale_y * (1 + is_warped * sample_uniform(images, -max_stretch, max_stretch))
    scale_x = scale_x * (1 - 2 * sample_bernoulli(images, 0.5))
    shift_x, shift_y = (2 * is_warped * sample_uniform(images, -max_shift, max_shift) for _ in range(2))
    cos, sin = angle.cos(), angle.sin()
    theta = torch.cat([cos / scale_x, -sin / scale_x, shift_x, sin / scale_y, cos / scale_y, shift_y], dim=1)
    # bfloat16 coordinates would be off by up to a quarter of a pixel.
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(theta.view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False)


def jitter_gain(images: Tensor, shared_sigma: float, channel_sigma: float) -> Tensor:
    """Multiplies by two log-normal gains: one per image and one per channel."""
    log_gain = images.new_empty(*images.shape[:2], 1, 1).normal_(0, channel_sigma)
    return images * (log_gain + images.new_empty(len(images), 1, 1, 1).normal_(0, shared_sigma)).exp()


def jitter_sharpness(images: Tensor, probability: float) -> Tensor:
    """Interpolates towards a 3x3 box blur, or extrapolates away from it."""
    blurred = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return images + sample_bernoulli(images, probability) * sample_uniform(images, -0.8, 0.8) * (blurred - images)


def add_gaussian_noise(images: Tensor, probability: float, max_sigma: float) -> Tensor:
    sigma = sample_bernoulli(images, probability) * sample_uniform(images, 0, max_sigma)
    return images + sigma * torch.randn_like(images)


def mix_in_negatives(images: Tensor, labels: Tensor, probability: float) -> Tensor:
    """Additive mixup with the previous image of the batch, where that image's label is 0.

    Standard mixup would teach that a faint parasite is a fraction of an infection. Adding an uninfected cell's
    optical density adds its debris and leaves the label true.
    """
    weight = sample_bernoulli(images, probability) * sample_uniform(images, 0.3, 1)
    return images + weight * (images * (1 - labels).view(-1, 1, 1, 1)).roll(1, dims=0)
