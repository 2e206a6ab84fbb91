"""Whole fields of stained culture smears: promastigotes alone, dividing and in rosettes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from models.types import Array
from training.simulator import scenes
from training.simulator.canvas import Canvas, sample_log_uniform, sample_palette
from training.simulator.fields import SimulatedField, render_photo
from training.simulator.kinetoplastids import PROMASTIGOTE, Anatomy, Form, draw_flagellate, sample_form_variant
from training.simulator.tissue import add_debris, add_protein_film


@dataclass(frozen=True)
class CultureConfig:
    width: int = 800
    height: int = 600
    cell_diameter: float = 48
    """The width that a red cell would have, in pixels."""
    promastigote_count: int = 10
    """Those that lie alone."""
    pair_count: int = 0
    rosette_count: int = 0
    debris_density: float = 5
    """Per 10,000 square micrometres."""
    film_density: float = 0.02
    blur_microns: float = 0.12


def sample_culture_config(
    rng: Generator, width: int, height: int, cell_diameter: float, infected: bool = True
) -> CultureConfig:
    area = width * height / cell_diameter**2
    count = infected * max(1, round(area * sample_log_uniform(rng, 0.008, 0.3)))
    return CultureConfig(
        width=width,
        height=height,
        cell_diameter=cell_diameter,
        promastigote_count=count,
        pair_count=rng.binomial(count, 0.08),
        rosette_count=rng.binomial(count, rng.choice([0, 0.06])),
        debris_density=sample_log_uniform(rng, 0.5, 50),
        film_density=sample_log_uniform(rng, 0.004, 0.1),
        blur_microns=sample_log_uniform(rng, 0.07, 0.25),
    )


def simulate_culture_field(rng: Generator, config: CultureConfig) -> SimulatedField:
    density = np.zeros((config.height, config.width, 3), np.float32)
    canvas = Canvas(density, config.cell_diameter, sample_palette(rng, 0.3), config.blur_microns)
    add_protein_film(rng, canvas, config.film_density)
    add_debris(rng, canvas, canvas.sample_count(rng, config.debris_density))
    form = sample_form_variant(rng, PROMASTIGOTE)
    for _ in range(config.rosette_count):
        add_rosette(rng, canvas, form)
    for _ in range(config.pair_count):
        add_dividing_pair(rng, canvas, form)
    for _ in range(config.promastigote_count):
        sprite = draw_flagellate(rng, form, canvas.pixels_per_micron, sample_promastigote_anatomy(rng))
        scenes.paste_on_background(rng, canvas, sprite, margin=0.06)
    return SimulatedField(render_photo(rng, density), canvas.annotations)


def sample_promastigote_anatomy(rng: Generator) -> Anatomy:
    """In culture nearly every promastigote shows its nucleus, kinetoplast and flagellum."""
    dot_count = int(rng.choice(4, p=(0, 0.06, 0.84, 0.1)))
    return replace(Anatomy.sample(rng, PROMASTIGOTE), dot_count=dot_count, has_flagellum=bool(rng.random() < 0.92))


def add_rosette(rng: Generator, canvas: Canvas, form: Form) -> None:
    """Add promastigotes whose flagella point to a common center."""
    count = int(rng.integers(4, 11))
    headings = (np.arange(count) + rng.uniform(-0.25, 0.25, count)) * 2 * np.pi / count + rng.uniform(0, 7)
    _add_radial_group(
        rng, canvas, replace(form, flagellum=(3, 7)), headings, -(np.mean(form.length) / 2 + 0.35 * count)
    )


def add_dividing_pair(rng: Generator, canvas: Canvas, form: Form) -> None:
    """Add two daughter cells that are still joined at their posterior ends."""
    headings = rng.uniform(0, 7) + np.array([0, rng.uniform(0.7, np.pi)])
    _add_radial_group(rng, canvas, form, headings, 0.42 * np.mean(form.length))


def _add_radial_group(rng: Generator, canvas: Canvas, form: Form, headings: Array, offset_microns: float) -> None:
    center = rng.uniform(0.15, 0.85, 2) * canvas.size
    for heading in headings:
        anatomy = replace(sample_promastigote_anatomy(rng), curvature="straight")
        offset = np.array([np.cos(heading), np.sin(heading)]) * offset_microns * canvas.pixels_per_micron
        canvas.paste(draw_flagellate(rng, form, canvas.pixels_per_micron, anatomy, heading), center + offset)
