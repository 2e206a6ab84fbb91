"""Positions objects on a canvas, over real or simulated cells."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from models.taxonomy import Plasmodium
from models.types import Array
from training.datasets.labels import Annotation
from training.simulator import artefacts, blood
from training.simulator.amastigotes import draw_amastigote
from training.simulator.canvas import Canvas, Sprite
from training.simulator.kinetoplastids import Form, draw_flagellate
from training.simulator.plasmodium import Infection, draw_infection

CLUTTER = (
    blood.draw_platelet,
    blood.draw_platelet,
    blood.draw_platelet,
    artefacts.draw_speck,
    artefacts.draw_speck,
    artefacts.draw_precipitate,
    artefacts.draw_fibre,
    artefacts.draw_smudge,
    artefacts.draw_platelet_clump,
    artefacts.draw_refractile,
)


def add_red_cells(
    rng: Generator, canvas: Canvas, coverage: float, spacing: float, infected_count: int, species: Plasmodium | None
) -> None:
    """`spacing` is the minimum distance between centers in diameters, so cells overlap when it is below 1."""
    style = blood.RedCellStyle.sample(rng)
    diameter, scale = canvas.cell_diameter, canvas.pixels_per_micron
    target_count = round(coverage * np.prod(canvas.size + diameter) / (np.pi / 4 * diameter**2))
    positions = _sample_cell_centers(rng, canvas, target_count, spacing)
    interior_indices = np.flatnonzero(
        ((positions > diameter * 0.6) & (positions < canvas.size - diameter * 0.6)).all(axis=1)
    )
    host_cells = rng.permutation(interior_indices)[:infected_count]
    for position in np.delete(positions, host_cells, axis=0):
        canvas.paste(blood.draw_red_cell(rng, style, scale), position)
    for position in positions[host_cells]:
        add_infected_cell(rng, canvas, style, position, Infection.sample(rng, species))


def add_infected_cell(
    rng: Generator, canvas: Canvas, style: blood.RedCellStyle, position: Array, kind: Infection
) -> None:
    if kind.hides_host:
        (xyxy,) = draw_infection(rng, canvas, position, kind)
    else:
        host = blood.draw_red_cell(rng, style, canvas.pixels_per_micron, kind.enlargement)
        xyxy = canvas.paste(replace(host, category=None), position)
        draw_infection(rng, canvas, position, kind)
    attributes = {"stage": kind.stage, "species": kind.species}
    canvas.annotations.append(Annotation("infected_cell", tuple(xyxy.tolist()), attributes))


def add_hollow_cells(rng: Generator, canvas: Canvas, count: int, margin: float = 0) -> None:
    """Add hypochromic red cells with a dot or ring on the rim, which resemble curled trypanosomes."""
    style = replace(blood.RedCellStyle.sample(rng), pallor=1.3, pallor_radius=rng.uniform(0.5, 0.72), cover=1)
    for _ in range(count):
        position = select_emptiest_position(
            canvas, rng.uniform(margin * canvas.size, (1 - margin) * canvas.size, (6, 2)), np.zeros((1, 2))
        )
        canvas.paste(blood.draw_red_cell(rng, style, canvas.pixels_per_micron), position)
        angle = rng.uniform(0, 2 * np.pi)
        on_rim = position + 0.36 * canvas.cell_diameter * np.array([np.cos(angle), np.sin(angle)])
        if rng.random() < 0.6:
            canvas.paste(artefacts.draw_speck(rng, canvas.pixels_per_micron), on_rim)
        else:
            draw_infection(rng, canvas, position, Infection("falciparum", "ring", 1))


def add_malaria(rng: Generator, canvas: Canvas, host_cells: Array) -> None:
    """Infect the red cells centered at `host_cells`. A ring with two chromatin dots resembles an amastigote."""
    style = blood.RedCellStyle.sample(rng)
    for position in host_cells:
        draw_infection(rng, canvas, position, replace(Infection.sample(rng), enlargement=1))
    for position in rng.uniform(0, canvas.size, (rng.poisson(0.7), 6, 2)):
        add_infected_cell(
            rng, canvas, style, select_emptiest_position(canvas, position, np.zeros((1, 2))), Infection.sample(rng)
        )


def add_clutter(rng: Generator, canvas: Canvas, count: int) -> None:
    for kind in rng.integers(len(CLUTTER), size=count):
        canvas.paste(CLUTTER[kind](rng, canvas.pixels_per_micron), rng.uniform(0, canvas.size))


def add_white_cells(rng: Generator, canvas: Canvas, count: int) -> None:
    for _ in range(count):
        canvas.paste(blood.draw_white_cell(rng, canvas.pixels_per_micron), rng.uniform(0, canvas.size))


def add_macrophage(rng: Generator, canvas: Canvas, amastigote_count: int) -> None:
    sprite, positions = blood.draw_macrophage(rng, canvas.pixels_per_micron)
    center = rng.uniform(0.2, 0.8, 2) * canvas.size
    canvas.paste(sprite, center)
    occupied, spacing = np.empty((0, 2)), rng.uniform(2.3, 3)
    for position in positions:
        if len(occupied) < amastigote_count and (np.linalg.norm(occupied - position, axis=1) > spacing).all():
            occupied = np.vstack([occupied, position])
            canvas.paste(draw_amastigote(rng, canvas.pixels_per_micron), center + position * canvas.pixels_per_micron)


def add_flagellates(rng: Generator, canvas: Canvas, form: Form, count: int, margin: float = 0.06) -> None:
    for _ in range(count):
        paste_on_background(rng, canvas, draw_flagellate(rng, form, canvas.pixels_per_micron), margin)


def paste_on_background(rng: Generator, canvas: Canvas, sprite: Sprite, margin: float) -> Array:
    """Parasites settle between red cells more often than on them, so take the emptiest of a few positions."""
    rows, columns = np.nonzero(
        sprite.dyes[::2, ::2].any(axis=2) if sprite.palette is None else sprite.cover[::2, ::2] > 0.1
    )
    body = np.stack([columns, rows], axis=1) * 2 - sprite.anchor
    positions = rng.uniform(margin, 1 - margin, ((2, 6, 16)[rng.integers(3)], 2)) * canvas.size
    return canvas.paste(sprite, select_emptiest_position(canvas, positions, body))


def _sample_cell_centers(rng: Generator, canvas: Canvas, target_count: int, spacing: float) -> Array:
    diameter, clumping = canvas.cell_diameter, rng.choice([0, 0.5, 0.92])
    positions = np.empty((0, 2))
    for _ in range(target_count * 25):
        position = rng.uniform(-diameter / 2, canvas.size + diameter / 2)
        if len(positions) and rng.random() < clumping:
            angle = rng.uniform(0, 2 * np.pi)
            step = np.array([np.cos(angle), np.sin(angle)]) * diameter * (spacing + rng.uniform(0.01, 0.15))
            position = (positions[rng.integers(len(positions))] + step).clip(-diameter / 2, canvas.size + diameter / 2)
        if (np.linalg.norm(positions - position, axis=1) > spacing * diameter).all():
            positions = np.vstack([positions, position])
        if len(positions) == target_count:
            break
    return positions


def select_emptiest_position(canvas: Canvas, positions: Array, body: Array) -> Array:
    x, y = (positions[:, None] + body).clip(0, canvas.size - 1).astype(int).transpose(2, 0, 1)
    return positions[canvas.density[y, x, 1].sum(axis=1).argmin()]
