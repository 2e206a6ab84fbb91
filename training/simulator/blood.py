"""Red cells, white cells and platelets. All lengths are micrometres."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from models.taxonomy import RED_CELL_MICRONS
from models.types import Array
from training.simulator.canvas import Dye, Sprite, sample_log_uniform, sample_smooth_noise
from training.simulator.sketch import Sketch, sample_blob

_ORIGIN = np.zeros(2)


@dataclass(frozen=True)
class RedCellStyle:
    """Parameters shared by the red cells of one smear."""

    pallor: float
    pallor_radius: float
    crenated_probability: float
    distortion: float
    rim: float
    cover: float

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        return cls(
            pallor=rng.choice([rng.uniform(0, 0.25), rng.uniform(0.25, 0.95)]),
            pallor_radius=rng.uniform(0.3, 0.62),
            crenated_probability=rng.choice([0, 0.1, 0.9], p=(0.6, 0.27, 0.13)),
            distortion=sample_log_uniform(rng, 0.012, 0.06),
            rim=rng.choice([0, rng.uniform(-0.3, 0.5)]),
            cover=rng.uniform(0.3, 1),
        )


def draw_red_cell(rng: Generator, style: RedCellStyle, pixels_per_micron: float, enlargement: float = 1.0) -> Sprite:
    radius = RED_CELL_MICRONS / 2 * pixels_per_micron * enlargement * np.exp(rng.normal(0, 0.065))
    half_size = int(radius * 1.55) + 3
    y, x = np.mgrid[-half_size : half_size + 1, -half_size : half_size + 1].astype(np.float32)
    angle = np.arctan2(y, x)
    edge = np.ones_like(angle)
    for order, weight in ((2, 1.8), (3, 0.7), (4, 0.4)):
        edge += float(rng.normal(0, style.distortion * weight)) * np.cos(order * angle + rng.uniform(0, 7))
    if rng.random() < style.crenated_probability:
        edge += rng.uniform(0.025, 0.07) * np.cos(int(rng.integers(8, 15)) * angle + np.sin(3 * angle))
    distance = np.hypot(x, y) / (float(radius) * edge.clip(0.55, 1.45))
    inside = ((1 - distance) * float(radius) + 0.5).clip(0, 1)

    pallor = float(np.clip(style.pallor * rng.uniform(0.5, 1.2), 0, 1))
    thickness = 1 - pallor * np.exp(-((distance / (style.pallor_radius * rng.uniform(0.8, 1.2))) ** 3))
    thickness += float(style.rim) * np.exp(-(((1 - distance) / 0.12) ** 2))
    thickness *= 1 + 0.05 * sample_smooth_noise(rng, inside.shape, max(2, radius / 2))
    dyes = np.zeros((*inside.shape, len(Dye)), np.float32)
    dyes[..., Dye.HAEMOGLOBIN] = inside * thickness * np.exp(rng.normal(0, 0.09))
    if rng.random() < 0.03:
        dyes[..., Dye.CYTOPLASM] = inside * rng.uniform(0.02, 0.12)
    rows, columns = np.nonzero(inside > 0.5)
    xyxy = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    return Sprite(dyes, inside * float(style.cover), np.full(2, half_size + 0.5), "red_cell", xyxy)


def draw_ghost_cell(rng: Generator, pixels_per_micron: float) -> Sprite:
    """The faint crescent that a lysed red cell leaves. It resembles a pale, curled trypanosome."""
    size = rng.uniform(7, 16)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.8, 1), 0.04)
    sketch, dye = Sketch(outline, pixels_per_micron), Dye(rng.choice([Dye.HAEMOGLOBIN, Dye.CYTOPLASM, Dye.CHROMATIN]))
    intensity = sample_log_uniform(rng, 0.08, 0.5) * (1 if dye == Dye.HAEMOGLOBIN else 0.25)
    sketch.fill_polygon(dye, outline, intensity)
    hole_center = outline[rng.integers(len(outline))] * rng.uniform(0.2, 0.6)
    sketch.fill_polygon(dye, outline * rng.uniform(0.7, 0.95) + hole_center, 0)
    sketch.apply_texture(rng, dye, rng.uniform(0.5, 3), 0.25)
    return sketch.to_sprite()


def draw_white_cell(rng: Generator, pixels_per_micron: float) -> Sprite:
    lobe_count = int(rng.choice([1, 2, 3, 4], p=(0.45, 0.15, 0.25, 0.15)))
    size = rng.uniform(8, 16) if lobe_count == 1 else rng.uniform(11, 15)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.8, 1), 0.04)
    sketch = _draw_cell_body(rng, outline, pixels_per_micron, sample_log_uniform(rng, 0.08, 0.5))
    if lobe_count > 1 or rng.random() < 0.3:
        count = int(rng.integers(30, 160))
        granules = sample_points_within(rng, outline, count)
        sketch.draw_dots(Dye.CHROMATIN, granules, rng.uniform(0.15, 0.6, count), sample_log_uniform(rng, 0.1, 0.7))
    chromatin, start = sample_log_uniform(rng, 0.6, 1.7), rng.uniform(0, 7)
    for lobe in range(lobe_count):
        nucleus_size = size * (rng.uniform(0.6, 0.88) if lobe_count == 1 else rng.uniform(0.32, 0.48))
        angle = start + lobe * rng.uniform(1.2, 1.7)
        center = np.array([np.cos(angle), np.sin(angle)]) * (size - nucleus_size) * 0.33
        sketch.fill_polygon(
            Dye.CHROMATIN, sample_blob(rng, center, nucleus_size, nucleus_size * rng.uniform(0.65, 1), 0.07), chromatin
        )
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.5, 1.5), rng.uniform(0.08, 0.3))
    return sketch.to_sprite("white_cell")


def draw_macrophage(rng: Generator, pixels_per_micron: float) -> tuple[Sprite, Array]:
    """Return the sprite, and candidate amastigote positions in its cytoplasm, relative to its center."""
    size = rng.uniform(16, 30)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.6, 1), rng.uniform(0.06, 0.2))
    cytoplasm = sample_log_uniform(rng, 0.03, 0.4)
    sketch = _draw_cell_body(rng, outline, pixels_per_micron, cytoplasm)
    vacuole_count = int(rng.integers(0, 25))
    vacuole_dots = sample_points_within(rng, outline, vacuole_count), rng.uniform(0.5, 2.8, vacuole_count)
    sketch.draw_dots(Dye.CYTOPLASM, *vacuole_dots, cytoplasm * rng.uniform(0.1, 0.7))
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(2, 6), 0.35)
    sketch.fill_polygon(Dye.PIGMENT, outline, cytoplasm * rng.uniform(0, 0.6))
    debris_count = int(rng.choice([0, int(rng.integers(3, 40))]))
    sketch.draw_dots(
        Dye.CHROMATIN,
        sample_points_within(rng, outline, debris_count),
        rng.uniform(0.15, 0.7, debris_count),
        rng.uniform(0.2, 1),
    )
    nucleus_size, center = rng.uniform(8, 13), outline[rng.integers(len(outline))] * 0.35
    nucleus = sample_blob(rng, center, nucleus_size, nucleus_size * rng.uniform(0.6, 0.9), rng.uniform(0.03, 0.25))
    sketch.fill_polygon(Dye.CHROMATIN, nucleus, sample_log_uniform(rng, 0.4, 1.5))
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.5, 1.4), rng.uniform(0.1, 0.3))
    positions = sample_points_within(rng, outline, 60)
    return sketch.to_sprite("white_cell"), positions[np.linalg.norm(positions - center, axis=1) > nucleus_size * 0.48]


def draw_platelet(rng: Generator, pixels_per_micron: float) -> Sprite:
    size = sample_log_uniform(rng, 1.5, 4.2)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.6, 1), rng.uniform(0.03, 0.16))
    sketch = Sketch(outline, pixels_per_micron)
    sketch.set_opacity(outline * 1.2, rng.choice([0, rng.uniform(0.2, 0.8)]))
    sketch.fill_polygon(Dye.CYTOPLASM, outline, sample_log_uniform(rng, 0.06, 0.35))
    chromatin, count = sample_log_uniform(rng, 0.2, 0.8), int(size**2 * rng.uniform(1.5, 3)) + 3
    sketch.fill_polygon(Dye.CHROMATIN, outline * rng.uniform(0.5, 0.9), chromatin * rng.uniform(0.3, 0.8))
    sketch.draw_dots(
        Dye.CHROMATIN, sample_points_within(rng, outline * 0.85, count), rng.uniform(0.15, 0.45, count), chromatin
    )
    return sketch.to_sprite("platelet")


def sample_points_within(rng: Generator, outline: Array, count: int) -> Array:
    """Sample `count` points uniformly within `outline`, which must be star-shaped about the origin."""
    return outline[rng.integers(len(outline), size=count)] * np.sqrt(rng.uniform(0, 0.85, (count, 1)))


def _draw_cell_body(rng: Generator, outline: Array, pixels_per_micron: float, cytoplasm: float) -> Sketch:
    sketch = Sketch(outline, pixels_per_micron)
    sketch.set_opacity(outline, rng.uniform(0.85, 1))
    sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm)
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(0.6, 3), rng.uniform(0.1, 0.35))
    return sketch
