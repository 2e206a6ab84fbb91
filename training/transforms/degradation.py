"""Image defects of known magnitude, which are the field classifier's regression targets."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from models.preprocess.field_of_view import WHITE
from models.types import Array
from training.simulator.canvas import sample_log_uniform

_NOISE_BANK_SIZE = 768


@dataclass(frozen=True)
class Sensor:
    """What a camera does to the light that reaches it."""

    glass_level: Array
    """The level of bare glass in each channel, before clipping at 255."""
    noise_std: float
    jpeg_quality: int | None

    def expose(self, flat: Array) -> Array:
        return cv2.transform(flat, np.diag(self.glass_level / WHITE))

    def corrupt(self, rng: Generator, rgb: Array) -> Array:
        if self.noise_std:
            bank = _get_noise_bank(bool(rng.integers(2)))
            top, left = (rng.integers(_NOISE_BANK_SIZE - side + 1) for side in rgb.shape[:2])
            noise = bank[top : top + rgb.shape[0], left : left + rgb.shape[1]]
            rgb = cv2.addWeighted(rgb, 1, noise, self.noise_std / 32, -4 * self.noise_std)
        return rgb if self.jpeg_quality is None else compress_jpeg(rgb, self.jpeg_quality)

    def flatten(self, rgb: Array) -> Array:
        return cv2.transform(rgb, np.diag(WHITE / self.glass_level.clip(1, 255)))

    @property
    def clipped_density(self) -> Array:
        """The optical density below which each channel saturates."""
        return np.log(self.glass_level / 255).clip(0)


def sample_sensor(rng: Generator, is_defective: bool) -> Sensor:
    level, noise_std = rng.uniform(140, 250), sample_log_uniform(rng, 0.5, 4) * (rng.random() < 0.5)
    jpeg_quality = int(rng.integers(60, 96)) if rng.random() < 0.4 else None
    if rng.random() < 0.08:
        level = rng.uniform(250, 275)
    for defect in rng.choice(4, 1 + (rng.random() < 0.2), p=(0.42, 0.15, 0.18, 0.25)) if is_defective else ():
        if defect == 0:
            jpeg_quality = int(sample_log_uniform(rng, 2, 60))
        elif defect == 1:
            noise_std = sample_log_uniform(rng, 4, 35)
        elif defect == 2:
            level = sample_log_uniform(rng, 12, 120)
        else:
            level = 255 * np.exp(sample_log_uniform(rng, 0.04, 0.7))
    return Sensor(level * np.exp(rng.normal(0, 0.05, 3)), noise_std, jpeg_quality)


def compress_jpeg(rgb: Array, quality: int) -> Array:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def desaturate(rgb: Array, saturation: float) -> Array:
    return cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) * np.array([[0.299, 0.587, 0.114]]))


def apply_random_blur(rng: Generator, image: Array, sigma: float) -> Array:
    """Apply a Gaussian, defocus or motion blur with a standard deviation of `sigma` pixels along its major axis."""
    kind = rng.random()
    if kind < 0.65 or not 1 < sigma < 2.7:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    y, x = np.mgrid[-5:6, -5:6]
    if kind < 0.85:
        kernel = (2 * sigma + 0.5 - np.hypot(x, y)).clip(0, 1)
    else:
        angle = rng.uniform(0, np.pi)
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        kernel = (3**0.5 * sigma + 0.5 - np.abs(along)).clip(0, 1) * (1.2 - np.abs(across)).clip(0, 1)
    return cv2.filter2D(image, -1, kernel / kernel.sum())


@cache
def _get_noise_bank(is_correlated: bool) -> Array:
    """Gaussian noise with mean 128 and standard deviation 32. Slicing it is faster than drawing new noise."""
    noise: Array = np.random.default_rng(0).standard_normal((_NOISE_BANK_SIZE, _NOISE_BANK_SIZE, 3), np.float32)
    if is_correlated:
        noise = cv2.GaussianBlur(noise + noise[..., :1], (0, 0), 0.7)
    return (128 + 32 * noise / noise.std()).round().clip(0, 255).astype(np.uint8)
