"""Fully simulated fields, photographed through a simulated microscope."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from models.taxonomy import Plasmodium
from models.types import Array
from training.datasets.labels import Annotation
from training.simulator import scenes
from training.simulator.canvas import Canvas, Sprite, sample_log_uniform, sample_palette, sample_smooth_noise
from training.simulator.kinetoplastids import PROMASTIGOTE, T_BRUCEI, T_CRUZI


@dataclass(frozen=True)
class FieldConfig:
    width: int = 1280
    height: int = 960
    cell_diameter: float = 64
    coverage: float = 0.4
    spacing: float = 0.95
    cell_strength: float = 0.3
    blur_microns: float = 0.15
    clutter: int = 10
    white_cells: int = 1
    infected_cells: int = 0
    plasmodium: Plasmodium | None = None
    """None mixes the species."""
    t_cruzi: int = 0
    t_brucei: int = 0
    promastigotes: int = 0
    macrophages: int = 0
    amastigotes_each: int = 0


@dataclass(frozen=True)
class SimulatedField:
    rgb: Array
    annotations: list[Annotation]


def simulate_field(
    rng: Generator, config: FieldConfig, extra_sprites: Sequence[tuple[Sprite, Array]] = ()
) -> SimulatedField:
    """`extra_sprites` are pasted last, and change nothing else about the field."""
    density = np.zeros((config.height, config.width, 3), np.float32)
    canvas = Canvas(density, config.cell_diameter, sample_palette(rng, config.cell_strength), config.blur_microns)
    # Stained plasma, faint and patchy.
    haze = (1 + sample_smooth_noise(rng, density.shape, config.cell_diameter * rng.uniform(0.3, 3))).clip(0)
    density += haze[..., None] * canvas.palette[1] * sample_log_uniform(rng, 0.002, 0.025)

    scenes.add_red_cells(rng, canvas, config.coverage, config.spacing, config.infected_cells, config.plasmodium)
    scenes.add_clutter(rng, canvas, config.clutter)
    scenes.add_white_cells(rng, canvas, config.white_cells)
    for _ in range(config.macrophages):
        scenes.add_macrophage(rng, canvas, config.amastigotes_each)
    for form, count in ((T_CRUZI, config.t_cruzi), (T_BRUCEI, config.t_brucei), (PROMASTIGOTE, config.promastigotes)):
        scenes.add_flagellates(rng, canvas, form, count, margin=0.15)
    for sprite, xy in extra_sprites:
        canvas.paste(sprite, xy)
    return SimulatedField(render_photo(rng, density), canvas.annotations)


def sample_background_config(rng: Generator, size: int, cell_diameter: float) -> FieldConfig:
    """Configure a field with no kinetoplastids: mostly blood, sometimes tissue with few red cells or none."""
    is_tissue = rng.random() < 0.25
    coverage = rng.choice([0, rng.uniform(0.01, 0.1), rng.uniform(0.3, 1)]) if is_tissue else rng.uniform(0.15, 1.0)
    return FieldConfig(
        width=size,
        height=size,
        cell_diameter=cell_diameter,
        coverage=coverage,
        spacing=rng.uniform(0.55, 0.8) if coverage > 0.6 else rng.uniform(0.6, 1.1),
        cell_strength=sample_log_uniform(rng, 0.08, 0.3 if is_tissue else 0.7),
        blur_microns=sample_log_uniform(rng, 0.08, 0.3),
        clutter=int(rng.integers(0, 40 if is_tissue else 16)),
        white_cells=int(rng.integers(2, 12) if is_tissue else rng.poisson(0.6)),
        infected_cells=0 if is_tissue else int(rng.choice([0, int(rng.integers(1, 9))])),
        macrophages=int(rng.integers(0, 3)) if is_tissue else 0,
    )


def render_photo(rng: Generator, density: Array) -> Array:
    height, width = density.shape[:2]
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    vignette = 1 - rng.uniform(0, 0.1) * ((x - rng.normal(0, 0.3)) ** 2 + (y - rng.normal(0, 0.3)) ** 2)
    illumination = rng.uniform(200, 248) * np.exp(-np.abs(rng.normal(0, 0.05, 3)))
    noise = rng.standard_normal(density.shape, np.float32) * rng.uniform(0.8, 4)
    rgb = np.exp(-density) * vignette[..., None] * illumination + cv2.GaussianBlur(noise, (0, 0), 0.6)
    return rgb.round().clip(0, 255).astype(np.uint8)
