"""Whole fields of skin, marrow and spleen smears, and of touch preparations."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from models.types import Array
from training.simulator import blood, scenes, tissue_components
from training.simulator.amastigotes import AmastigoteStyle, draw_amastigote
from training.simulator.canvas import Canvas, Dye, sample_log_uniform, sample_palette, sample_smooth_noise
from training.simulator.fields import SimulatedField, render_photo


@dataclass(frozen=True)
class TissueConfig:
    """Densities are counts per 10,000 square micrometres."""

    width: int = 800
    height: int = 600
    cell_diameter: float = 48
    """The width that a red cell has or would have, in pixels."""
    red_cell_coverage: float = 0.02
    red_cell_strength: float = 0.15
    nucleus_density: float = 20
    macrophage_density: float = 3
    debris_density: float = 20
    amastigotes_per_macrophage: float = 0
    """The mean. With 0 here and in `free_amastigote_density`, the field is uninfected."""
    free_amastigote_density: float = 0
    film_density: float = 0.05
    """Optical density of the stained protein film between the cells."""
    blur_microns: float = 0.15


def sample_tissue_config(rng: Generator, width: int, height: int, cell_diameter: float, infected: bool) -> TissueConfig:
    coverages = 0, rng.uniform(0.005, 0.06), rng.uniform(0.06, 0.3), rng.uniform(0.6, 1.3)
    return TissueConfig(
        width=width,
        height=height,
        cell_diameter=cell_diameter,
        red_cell_coverage=rng.choice(coverages, p=(0.3, 0.38, 0.2, 0.12)),
        red_cell_strength=sample_log_uniform(rng, 0.07, 0.3),
        nucleus_density=sample_log_uniform(rng, 8, 70),
        macrophage_density=sample_log_uniform(rng, 2, 8),
        debris_density=sample_log_uniform(rng, 4, 80),
        amastigotes_per_macrophage=infected * sample_log_uniform(rng, 2, 35),
        free_amastigote_density=infected * sample_log_uniform(rng, 3, 130),
        film_density=sample_log_uniform(rng, 0.008, 0.22),
        blur_microns=sample_log_uniform(rng, 0.07, 0.26),
    )


def simulate_tissue_field(rng: Generator, config: TissueConfig) -> SimulatedField:
    palette = sample_palette(rng, 0.3)
    palette[Dye.HAEMOGLOBIN] *= config.red_cell_strength / 0.3
    density = np.zeros((config.height, config.width, 3), np.float32)
    canvas = Canvas(density, config.cell_diameter, palette, config.blur_microns)
    chromatin, style = sample_log_uniform(rng, 0.5, 1.5), AmastigoteStyle.sample(rng)

    add_protein_film(rng, canvas, config.film_density)
    if config.red_cell_coverage:
        spacing = 0.6 if config.red_cell_coverage > 0.5 else rng.uniform(0.7, 1.1)
        scenes.add_red_cells(rng, canvas, config.red_cell_coverage, spacing, 0, None)
    add_debris(rng, canvas, canvas.sample_count(rng, config.debris_density))
    occupied = _add_nuclei(rng, canvas, canvas.sample_count(rng, config.nucleus_density), chromatin)
    macrophages = select_separated_positions(
        rng.uniform(0.05, 0.95, (max(1, canvas.sample_count(rng, config.macrophage_density)), 2)) * canvas.size,
        22 * canvas.pixels_per_micron,
    )
    candidates = []
    for center in macrophages:
        load = rng.poisson(config.amastigotes_per_macrophage * rng.gamma(2, 0.5))
        size = min(rng.uniform(14, 24) + 0.4 * load, 38)
        sprite, offsets = tissue_components.draw_host_cell(rng, canvas.pixels_per_micron, size, chromatin)
        canvas.paste(sprite, center)
        spacing = rng.uniform(2.1, 2.9) * style.scale
        candidates.append(center + select_separated_positions(offsets, spacing)[:load] * canvas.pixels_per_micron)
    free_count = canvas.sample_count(rng, config.free_amastigote_density)
    candidates.append(_sample_free_positions(rng, canvas, free_count, np.vstack([macrophages, occupied]), chromatin))
    for position in select_separated_positions(np.vstack(candidates), 2 * style.scale * canvas.pixels_per_micron):
        canvas.paste(draw_amastigote(rng, canvas.pixels_per_micron, style=style), position)
    return SimulatedField(render_photo(rng, density), canvas.annotations)


def add_protein_film(rng: Generator, canvas: Canvas, strength: float) -> None:
    """Add a patchy, granular film of mean optical density `strength`, with round holes left by fat."""
    shape, scale = canvas.density.shape[:2], canvas.pixels_per_micron
    film = (1 + rng.uniform(0.1, 0.8) * sample_smooth_noise(rng, shape, scale * rng.uniform(8, 50))).clip(0)
    for grain_microns in (rng.uniform(1.5, 5), rng.uniform(0.35, 0.9)):
        noise = sample_smooth_noise(rng, shape, max(1.5, grain_microns * scale))
        film *= (1 + sample_log_uniform(rng, 0.04, 0.4) * noise).clip(0)
    hole_size = sample_log_uniform(rng, 1, 7)
    for x, y in rng.uniform(0, canvas.size, (canvas.sample_count(rng, rng.choice([0, 200 / hole_size])), 2)):
        radius = round(scale * hole_size * sample_log_uniform(rng, 0.15, 0.6))
        cv2.circle(film, (round(x), round(y)), radius, rng.uniform(0, 0.6), cv2.FILLED)
    color = rng.dirichlet((0.6, 1, 0.7, 0.3)) @ (canvas.palette / canvas.palette.mean(axis=1, keepdims=True))
    film = cv2.GaussianBlur(film, (0, 0), max(0.4, canvas.blur_microns * scale))
    canvas.density += film[..., None] * (strength * color).astype(np.float32)


def add_debris(rng: Generator, canvas: Canvas, count: int) -> None:
    """One or two kinds of debris dominate each smear."""
    counts = rng.multinomial(count, rng.dirichlet([0.5] * len(tissue_components.DEBRIS) + [1.5]))
    for draw, kind_count in zip(tissue_components.DEBRIS, counts, strict=False):
        for position in rng.uniform(0, canvas.size, (kind_count, 2)):
            canvas.paste(draw(rng, canvas.pixels_per_micron), position)
    scenes.add_clutter(rng, canvas, counts[-1])


def _add_nuclei(rng: Generator, canvas: Canvas, count: int, chromatin: float) -> Array:
    """Return the positions of the added cells, which lie in loose clusters."""
    scale = canvas.pixels_per_micron
    positions = rng.uniform(0, canvas.size, (count + 1, 2))
    clustered = positions[rng.integers(1 + count // 8, size=count + 1)] + rng.normal(0, 14 * scale, positions.shape)
    positions = np.where(rng.random((count + 1, 1)) < rng.random(), clustered, positions)
    positions = select_separated_positions(positions, rng.uniform(5, 9) * scale)
    kinds = (
        lambda: tissue_components.draw_host_cell(rng, scale, rng.uniform(8, 17), chromatin)[0],
        partial(blood.draw_white_cell, rng, scale),
        partial(tissue_components.draw_bare_nucleus, rng, scale, chromatin),
        partial(tissue_components.draw_torn_nucleus, rng, scale, chromatin),
        partial(tissue_components.draw_chromatin_streak, rng, scale, chromatin, rng.uniform(0, 2 * np.pi)),
    )
    kind_indices = rng.choice(len(kinds), len(positions), p=rng.dirichlet((1.5, 0.6, 1.2, 1.2, 0.6)))
    for position, kind_index in zip(positions, kind_indices, strict=True):
        canvas.paste(kinds[kind_index](), position)
    return positions


def _sample_free_positions(rng: Generator, canvas: Canvas, count: int, cells: Array, chromatin: float) -> Array:
    """Scatter positions around a few ruptured `cells`, except over nuclei, where an amastigote is invisible."""
    origins = cells[rng.integers(min(len(cells), 2 + count // 15), size=count)]
    positions = origins + rng.normal(0, rng.uniform(7, 25) * canvas.pixels_per_micron, (count, 2))
    positions = positions[((positions >= 0) & (positions < canvas.size)).all(axis=1)]
    x, y = positions.astype(int).T
    background = canvas.density[..., 1]
    return positions[background[y, x] < np.median(background[::8, ::8]) + 0.45 * chromatin]


def select_separated_positions(candidates: Array, min_distance: float) -> Array:
    """Keep each of `candidates` that is at least `min_distance` from all that were kept before it."""
    is_near = np.linalg.norm(candidates[:, None] - candidates, axis=2) < min_distance
    keep = np.ones(len(candidates), bool)
    for index in range(len(candidates)):
        if keep[index]:
            keep[index + 1 :] &= ~is_near[index, index + 1 :]
    return candidates[keep]
