"""Geometric, stain and camera augmentation."""

import cv2
import numpy as np
from numpy.random import Generator

from models.preprocess.field_of_view import WHITE
from models.preprocess.stain import DETECTOR_STAIN_STRENGTH, from_density, normalize_stain
from models.types import Array
from training.simulator.canvas import Dye, sample_log_uniform, sample_palette, sample_smooth_noise
from training.simulator.sketch import make_rotation

_CELL_STRENGTH_RANGE = (0.07, 0.9)
_MAX_STRENGTH_RATIO = 3.0


def sample_affine(rng: Generator, center: Array, size: int, scale: float, max_tilt: float) -> Array:
    """Return a 2x3 transform that maps `center` to the middle of a square, with a random flip and rotation."""
    rotation = make_rotation(rng.integers(4) * np.pi / 2 + rng.uniform(-max_tilt, max_tilt))
    linear = rotation * (1 - 2 * rng.integers(2), 1) * scale * np.exp(rng.normal(0, 0.025, 2))
    return np.hstack([linear, (size / 2 - linear @ center)[:, None]])


def warp_image(
    flat: Array, affine: Array, size: int, border: int = cv2.BORDER_CONSTANT, fill: int = WHITE, sharp: bool = False
) -> Array:
    # OpenCV's coordinates refer to pixel centers, and box coordinates to pixel corners.
    shifted = affine.copy()
    shifted[:, 2] += affine[:, :2].sum(axis=1) / 2 - 0.5
    method = cv2.INTER_CUBIC if sharp else cv2.INTER_LINEAR
    return cv2.warpAffine(flat, shifted, (size, size), flags=method, borderMode=border, borderValue=(fill,) * 4)


def warp_patch(rng: Generator, patch: Array, xy: Array, size: int, scale: float) -> Array:
    """Return a zero-filled square with `patch` centered on `xy`, at a random rotation."""
    affine = sample_affine(rng, np.array(patch.shape[1::-1]) / 2, size, scale, max_tilt=np.pi / 4)
    affine[:, 2] += xy - size / 2
    return warp_image(patch.astype(np.float32), affine, size, fill=0)


def jitter_stain(rng: Generator, density: Array, cell_density: Array) -> tuple[Array, Array]:
    """Mix the color channels. Return the new optical densities of the image and of its typical red cell."""
    mixing = np.diag(np.exp(rng.normal(0, 0.16, 3))) + rng.normal(0, 0.07, (3, 3))
    saturation = sample_log_uniform(rng, 0.7, 1.35)
    mixing = (saturation * np.eye(3) + (1 - saturation) / 3) @ mixing * sample_log_uniform(rng, 0.7, 1.4)
    return cv2.transform(density, mixing), mixing @ cell_density


def replace_cell_color(density: Array, old: Array, new: Array, residual_mixing: Array) -> Array:
    """Change the red cells' density from `old` to `new`, and apply `residual_mixing` to the remaining stain."""
    old = np.maximum(old, 0.03).astype(np.float32)
    hemoglobin = cv2.transform(density, (old / (old @ old))[None]).clip(0, 1.1)
    # The residual of a dark smear is large, and would oversaturate pale cells.
    mixing = residual_mixing * min(1, new.mean() / old.mean()) ** (0.3 + min(0.5, old.mean() / 2))
    return cv2.transform(np.dstack([density, hemoglobin]), np.column_stack([mixing, new - mixing @ old])).clip(-0.06)


def recolor_cells(rng: Generator, density: Array, cell_density: Array) -> tuple[Array, Array]:
    """Vary the red cells' color and the chromatin's color independently."""
    new = cell_density
    if rng.random() < 0.6:
        strength = np.clip(cell_density.mean(), *_CELL_STRENGTH_RANGE)
        low, high = np.clip([strength / _MAX_STRENGTH_RATIO, strength * _MAX_STRENGTH_RATIO], *_CELL_STRENGTH_RANGE)
        new = sample_palette(rng, sample_log_uniform(rng, low, high))[Dye.HAEMOGLOBIN]
    mixing = np.eye(3)
    if rng.random() < 0.3:
        # Chromatin ranges from magenta to blue. Green density carries its contrast in every stain.
        hue = sample_palette(rng, 0.3)[Dye.CHROMATIN if rng.random() < 0.5 else Dye.CYTOPLASM]
        weight = rng.uniform(0.2, 0.85)
        mixing = (1 - weight) * mixing + weight * np.outer(hue / hue[1], (0.15, 0.75, 0.1))
    return replace_cell_color(density, cell_density, new, mixing * sample_log_uniform(rng, 0.75, 1.4)), new


def simulate_camera(rng: Generator, density: Array, max_blur: float = 1.0) -> Array:
    """Convert `density` to pixels with uneven illumination, defocus or sharpening, noise and JPEG artefacts."""
    density = density + rng.normal(0, 0.012, 3).astype(np.float32)
    if rng.random() < 0.3:
        density += sample_smooth_noise(rng, density.shape, len(density) / 2)[..., None] * np.float32(0.015)
    density = _jitter_focus(rng, density, max_blur)
    if rng.random() < 0.12:
        # Lateral chromatic aberration, as from a phone held to the eyepiece.
        shift = rng.normal(0, 0.6, 2)
        for channel, (x, y) in ((0, shift), (2, -shift)):
            center = (density.shape[1] - 1) / 2 + x, (density.shape[0] - 1) / 2 + y
            density[..., channel] = cv2.getRectSubPix(density[..., channel].copy(), density.shape[1::-1], center)
    if rng.random() < 0.5:
        density += _sample_sensor_noise(rng, density.shape)
    if rng.random() < 0.08:
        # Overexposure clips the background, which flat-field correction then maps to zero density.
        density = (density - np.float32(rng.uniform(0, 0.3) * np.median(density[::4, ::4].clip(0)))).clip(0)
    flat = from_density(density)
    if rng.random() < 0.35:
        quality = rng.integers(25, 65) if rng.random() < 0.2 else rng.integers(65, 96)
        _, jpeg = cv2.imencode(".jpg", flat[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(quality)])
        flat = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    return flat


def _jitter_focus(rng: Generator, density: Array, max_blur: float) -> Array:
    choice = rng.random()
    if choice < 0.3:
        return cv2.GaussianBlur(density, (0, 0), sample_log_uniform(rng, 0.4, max_blur))
    if choice < 0.5:
        amount = rng.uniform(0.3, 1.5)
        return cv2.addWeighted(density, 1 + amount, cv2.GaussianBlur(density, (0, 0), 1.3), -amount, 0)
    if choice < 0.58:
        side = round(len(density) * rng.uniform(0.55, 0.9))
        downsampled = cv2.resize(density, (side, side), interpolation=cv2.INTER_AREA)
        return cv2.resize(downsampled, density.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return density


def _sample_sensor_noise(rng: Generator, shape: tuple[int, ...]) -> Array:
    """Return luminance noise, or the coarser chroma noise that demosaicing and denoising leave."""
    if rng.random() < 0.6:
        return rng.standard_normal(shape[:2], np.float32)[..., None] * np.float32(sample_log_uniform(rng, 0.003, 0.03))
    grain = rng.uniform(1.3, 3)
    noise = rng.standard_normal((round(shape[0] / grain), round(shape[1] / grain), 3), np.float32)
    return cv2.resize(noise * np.float32(sample_log_uniform(rng, 0.004, 0.022)), (shape[1], shape[0]))


def make_network_input(
    rng: Generator,
    density: Array,
    cell_density: Array,
    max_blur: float = 1.0,
    levelling: float = DETECTOR_STAIN_STRENGTH,
) -> Array:
    """Apply stain and camera augmentation, then normalize by a red-cell density with an estimation error."""
    density, cell_density = jitter_stain(rng, density, cell_density)
    return normalize_stain(
        simulate_camera(rng, density, max_blur), cell_density * np.exp(rng.normal(0, 0.15)), levelling
    )
