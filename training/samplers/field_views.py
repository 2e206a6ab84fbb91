"""Cuts the field classifier's examples from pooled fields. Every class gets the same augmentation."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from models.field_classifier.views import (
    FIELD_CLASSES,
    MASK_STRIDE,
    VIEW_SIZE,
    WINDOW_CELL_DIAMETER,
    FieldClass,
    make_view,
)
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import WHITE
from models.preprocess.stain import TYPICAL_DENSITY, from_density, to_density
from models.types import Array
from training.datasets.field_pools import MASK_SCALE, PooledField
from training.datasets.fields import SIMULATED
from training.simulator.canvas import sample_log_uniform, sample_smooth_noise
from training.simulator.non_smears import draw_text
from training.transforms import augmentation, degradation

_CLASS_PROBABILITIES: dict[FieldClass, float] = {
    "thin": 0.46, "thick": 0.22, "tissue": 0.13, "culture": 0.07, "no_smear": 0.12
}  # fmt: skip
_WINDOW_PROBABILITY = 0.55
_MIN_TILED_SIZE = 400
"""Smaller fields are centered on a white cell, so tiling one would imitate tissue."""
_SOURCE_BLUR = 0.02
"""The blur assumed in every pooled field, as a Gaussian sigma in red-cell diameters."""
_PIXEL_BLUR = 0.5
"""The blur that sampling adds, as a Gaussian sigma in pixels."""


@dataclass(frozen=True)
class _Geometry:
    diameter: float
    """Of a red cell, in view pixels."""
    size: Array
    """The view's width and height before padding."""
    affine: Array
    """From the field's pixels to the view's."""
    is_window: bool


class FieldViewSampler:
    def __init__(self, fields: list[PooledField]) -> None:
        groups: dict[tuple[FieldClass, str], list[PooledField]] = defaultdict(list)
        for field in fields:
            groups[field.field_class, field.source].append(field)
        self._groups = list(groups.values())
        classes, sources = (np.array(column) for column in zip(*groups, strict=True))
        weights = np.array([len(group) ** 0.15 for group in self._groups]) * (sources != SIMULATED)
        for field_class, probability in _CLASS_PROBABILITIES.items():
            is_member, simulated_fraction = classes == field_class, 0.2 if field_class == "thin" else 0.75
            weights[is_member] *= (1 - simulated_fraction) / max(weights[is_member].sum(), 1)
            weights[is_member & (sources == SIMULATED)] = simulated_fraction
            weights[is_member] *= probability / weights[is_member].sum()
        self._probabilities = weights / weights.sum()

    def sample_example(self, rng: Generator) -> dict[str, Any]:
        group = self._groups[rng.choice(len(self._groups), p=self._probabilities)]
        field = group[rng.integers(len(group))]
        geometry = _sample_geometry(rng, field)
        flat, defects = _render_view(rng, field, geometry)
        mask = _warp(field.red_cell_mask, MASK_SCALE, geometry.affine / 2, geometry.size // 2)
        if rng.random() < (0.04 if geometry.is_window else 0.3):
            _apply_eyepiece(rng, flat, mask)
        mask = cv2.copyMakeBorder(mask, 0, VIEW_SIZE // 2 - len(mask), 0, VIEW_SIZE // 2 - mask.shape[1], 0)
        mask = cv2.resize(mask, (VIEW_SIZE // MASK_STRIDE,) * 2, interpolation=cv2.INTER_AREA)
        return {
            "pixels": make_view(flat),
            "field_class": FIELD_CLASSES.index(field.field_class),
            "diameter": np.float32(geometry.diameter),
            "red_cell_mask": (mask * np.float32(1.5 / 255)).clip(0, 1),
            "defects": defects.astype(np.float32),
            "is_window": geometry.is_window,
        }


def _sample_geometry(rng: Generator, field: PooledField) -> _Geometry:
    field_size, size = np.array(field.pyramid[0].shape[1::-1]), np.full(2, VIEW_SIZE)
    fitted_diameter, is_tiled = CELL_DIAMETER * VIEW_SIZE / field_size.max(), field_size.min() >= _MIN_TILED_SIZE
    is_window, is_whole = rng.random() < _WINDOW_PROBABILITY, False
    if is_window:
        diameter = WINDOW_CELL_DIAMETER * np.exp(rng.normal(0, 0.13))
        if rng.random() < 0.3:
            size[:] = rng.integers(3 * WINDOW_CELL_DIAMETER, VIEW_SIZE)
    elif is_whole := rng.random() < 0.2:
        diameter = fitted_diameter * rng.uniform(1, 1.15)
    elif field.field_class == "culture" and rng.random() < 0.3:
        # Cultures are also photographed one parasite at a time.
        diameter = sample_log_uniform(rng, 40, 100)
    elif is_tiled and rng.random() < 0.1:
        diameter = sample_log_uniform(rng, 1.2, 4)
    else:
        diameter = sample_log_uniform(rng, 3.5 if is_tiled else fitted_diameter, 45 if rng.random() < 0.8 else 90)
    if field.field_class == "no_smear":
        diameter = sample_log_uniform(rng, 0.8, 2.2) * fitted_diameter
    if not is_whole and rng.random() < (0.2 if is_window else 0.55):
        size[1] *= rng.uniform(0.5, 1)
    scale = diameter / CELL_DIAMETER
    if is_whole or (is_window and not is_tiled):
        size = np.minimum(size, np.sort(field_size)[::-1] * scale).astype(int).clip(16)
    size = rng.permutation(size)

    extent = size.min() / scale
    center = rng.uniform(0, field_size)
    if rng.random() < (0.5 if field.field_class == "thin" else 0.75 if field.field_class == "thick" else 1):
        center = field.anchors[rng.integers(len(field.anchors))] + rng.uniform(-0.35, 0.35, 2) * extent
    margin = np.minimum(field_size, 0.8 * extent) / 2
    center = field_size / 2 if is_whole else center.clip(margin, field_size - margin)
    affine = augmentation.sample_affine(rng, center, 0, scale, max_tilt=0.8 * (rng.random() < 0.5 and not is_whole))
    affine[:, 2] += size / 2
    return _Geometry(diameter, size, affine, is_window)


def _render_view(rng: Generator, field: PooledField, geometry: _Geometry) -> tuple[Array, Array]:
    """Return the flattened view, and its PREDICTED_DEFECTS."""
    # Blur, noise and compression act at the camera's resolution, which may be above or below the view's.
    camera_scale = sample_log_uniform(rng, 0.6, 2) if geometry.is_window and rng.random() < 0.4 else 1
    camera_diameter = geometry.diameter * camera_scale
    level = int(np.clip(np.log2(CELL_DIAMETER / camera_diameter), 0, len(field.pyramid) - 1))
    camera_size = (geometry.size * camera_scale).round().astype(int)
    flat = _warp(field.pyramid[level], 0.5**level, geometry.affine * camera_scale, camera_size)
    flat, cell_density = _restain(rng, flat, field)

    is_smear = field.field_class != "no_smear"
    blur = 0.0
    if rng.random() < (0.4 if geometry.is_window else 0.15):
        blur = sample_log_uniform(rng, 0.015, 0.12 if rng.random() < 0.8 else 0.3) if is_smear else 0.03
        flat = degradation.apply_random_blur(rng, flat, max(0.3, blur * camera_diameter))
    if rng.random() < 0.2:
        amount = rng.uniform(0.3, 1.5)
        flat = cv2.addWeighted(flat, 1 + amount, cv2.GaussianBlur(flat, (0, 0), rng.uniform(0.7, 1.3)), -amount, 0)
    if rng.random() < 0.1:
        _draw_overlay(rng, flat)
    saturation = rng.choice([0, rng.uniform(0, 0.5)]) if rng.random() < 0.07 else 1

    sensor = degradation.sample_sensor(rng, rng.random() < (0.35 if geometry.is_window else 0.15))
    flat = flat if saturation == 1 else degradation.desaturate(flat, saturation)
    captured = sensor.flatten(sensor.corrupt(rng, sensor.expose(flat)))
    if saturation == 0:
        captured = degradation.desaturate(captured, 0)
    view, noise = _resize(captured, geometry.size), 0.0
    if geometry.is_window:
        ideal = cv2.transform(flat, np.diag(np.exp(sensor.clipped_density)))
        ideal = cv2.min(ideal, (*(WHITE * 255 / sensor.glass_level.clip(1, 255)).tolist(), 0))
        noise = _measure_noise(view, _resize(ideal, geometry.size))
    cell_strength = max(cell_density.mean(), 0.05)
    total_blur = np.sqrt(
        blur**2 + _SOURCE_BLUR**2 + max(0, camera_scale**-2 - 1) * (_PIXEL_BLUR / geometry.diameter) ** 2
    )
    return view, np.array(
        [
            np.log2(total_blur / _SOURCE_BLUR),
            np.log2(1 + noise * (TYPICAL_DENSITY / cell_strength) ** 0.5),
            2 * min(1.5, sensor.clipped_density.mean() / cell_strength),
            2 * max(0, 1 - saturation / 0.5),
        ]
    )


def _restain(rng: Generator, flat: Array, field: PooledField) -> tuple[Array, Array]:
    density, cell_density = to_density(flat), field.cell_density
    if rng.random() < 0.3:
        density, cell_density = augmentation.recolor_cells(rng, density, cell_density)
    density, cell_density = augmentation.jitter_stain(rng, density, cell_density)
    # Flattening leaves residual shading and color casts, and whitens the palest part of a small photo.
    shading = np.stack([sample_smooth_noise(rng, (8, 8), rng.uniform(3, 8)) for _ in range(2)], axis=2)
    shading = shading @ (rng.normal(0, 0.4, (2, 3)) + np.array([[1], [0]])) * sample_log_uniform(rng, 0.003, 0.04)
    if rng.random() < 0.5:
        samples = density[::8, ::8].reshape(-1, 3)
        shading -= samples[samples[:, 1].argsort()[: 1 + len(samples) // 8]].mean(axis=0)
    return from_density(density + cv2.resize(shading.astype(np.float32), density.shape[1::-1])), cell_density


def _measure_noise(view: Array, ideal: Array) -> float:
    """Return the RMS error in gray levels, within the band of spatial frequencies that a ring stage occupies."""
    error = cv2.resize(cv2.subtract(view, ideal, dtype=cv2.CV_32F), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.norm(error, cv2.blur(error, (9, 9))) / error.size**0.5


def _draw_overlay(rng: Generator, flat: Array) -> None:
    """A caption, pointer or scale bar."""
    start, color = rng.uniform(0, flat.shape[1::-1]), rng.uniform(0, 255, 3) * rng.integers(2)
    if rng.random() < 0.5:
        draw_text(rng, flat, start, rng.uniform(5, 14), color, int(rng.integers(1, 16)))
    else:
        tail, tip = np.array([start, rng.normal(start, 35)]).astype(int).tolist()
        cv2.arrowedLine(
            flat, tail, tip, color.tolist(), int(rng.integers(1, 4)), cv2.LINE_AA, 0, rng.choice([0.02, 0.25])
        )


def _apply_eyepiece(rng: Generator, flat: Array, mask: Array) -> None:
    """Blank the corners outside a disc, whose rim flattening leaves shaded."""
    size = np.array(flat.shape[1::-1])
    center = (size * rng.normal(0.5, 0.05, 2)).astype(int).tolist()
    radius, rim_width = int(size.max() * rng.uniform(0.48, 0.65)), sample_log_uniform(rng, 1, 35)
    y, x = np.ogrid[: size[1], : size[0]]
    depth = radius - np.sqrt(((x - center[0]) ** 2 + (y - center[1]) ** 2).astype(np.float32))
    rim_density = (sample_log_uniform(rng, 0.05, 0.9) * rng.lognormal(0, 0.25, 3)).astype(np.float32)
    shade = cv2.exp(cv2.merge([-each * cv2.exp(-np.abs(depth) / np.float32(rim_width)) for each in rim_density]))
    flat[:] = cv2.multiply(flat, shade, dtype=cv2.CV_8U)
    flat[depth < 0] = WHITE
    mask[depth[1::2, 1::2] < 0] = 0


def _warp(image: Array, image_scale: float, affine: Array, size: Array) -> Array:
    matrix = affine / (image_scale, image_scale, 1)
    # OpenCV's coordinates are of pixel centers.
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
    return cv2.warpAffine(image, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT)


def _resize(image: Array, size: Array) -> Array:
    """Interpolate as `resize_image` does in serving."""
    return cv2.resize(
        image, size.tolist(), interpolation=cv2.INTER_LINEAR if len(image) >= size[1] else cv2.INTER_CUBIC
    )
