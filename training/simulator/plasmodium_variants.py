"""Atypical rings, and the changes that Plasmodium causes in its host cell. All lengths are micrometres."""

import numpy as np
from numpy.random import Generator

from models.taxonomy import RED_CELL_MICRONS
from training.simulator.blood import sample_points_within
from training.simulator.canvas import Dye, Sprite, sample_log_uniform
from training.simulator.plasmodium import Infection
from training.simulator.sketch import Sketch, make_ellipse, sample_blob

_ORIGIN = np.zeros(2)


def draw_thin_ring(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A young P. falciparum: a thread of cytoplasm, often an open arc or flattened, with one or two small dots."""
    length = rng.uniform(1.4, 3.4)
    loop = sample_blob(rng, _ORIGIN, length, length * rng.uniform(0.25, 0.95), rng.uniform(0.03, 0.2))
    loop = np.roll(loop, rng.integers(len(loop)), axis=0)
    sketch, cytoplasm = Sketch(loop * 1.2, pixels_per_micron), sample_log_uniform(rng, 0.2, 0.7)
    sketch.set_opacity(loop, rng.uniform(0, 0.5))
    arc = loop[: rng.integers(18, len(loop))]
    sketch.draw_line(Dye.CYTOPLASM, arc, rng.uniform(0.18, 0.42), cytoplasm)
    sketch.apply_texture(rng, Dye.CYTOPLASM, 0.7, rng.uniform(0.2, 0.6))
    centers = np.array([arc[0], arc[rng.integers(6, len(arc))]][: 1 + (rng.random() < 0.35)])
    sketch.draw_dots(Dye.CHROMATIN, centers, rng.uniform(0.4, 0.85, len(centers)), sample_log_uniform(rng, 0.35, 1.1))
    return sketch.to_sprite()


def draw_host_changes(rng: Generator, pixels_per_micron: float, infection: Infection) -> Sprite:
    """Schüffner's dots for P. vivax and P. ovale, and Maurer's clefts for P. falciparum."""
    diameter = RED_CELL_MICRONS * infection.enlargement * 0.97
    outline = make_ellipse(_ORIGIN, diameter, diameter)
    sketch = Sketch(outline, pixels_per_micron)
    if infection.species in ("vivax", "ovale"):
        density = sample_log_uniform(rng, 0.03, 0.14 if infection.stage == "ring" else 0.3)
        sketch.fill_polygon(Dye.CHROMATIN, outline, density)
        sketch.apply_texture(rng, Dye.CHROMATIN, 0.3 if infection.species == "vivax" else 0.45, rng.uniform(0.4, 1))
    elif infection.species == "falciparum":
        count = int(rng.integers(4, 18))
        centers = sample_points_within(rng, outline, count)
        sketch.draw_dots(Dye.CHROMATIN, centers, rng.uniform(0.25, 0.6, count), sample_log_uniform(rng, 0.1, 0.5))
    return sketch.to_sprite()


def draw_fine_pigment(rng: Generator, pixels_per_micron: float, width: float) -> Sprite:
    """Haemozoin grains below the resolution limit, which tint a mature parasite golden brown."""
    outline = sample_blob(rng, _ORIGIN, width, width * rng.uniform(0.5, 1), 0.1)
    sketch = Sketch(outline, pixels_per_micron)
    sketch.fill_polygon(Dye.PIGMENT, outline, sample_log_uniform(rng, 0.08, 0.45))
    sketch.apply_texture(rng, Dye.PIGMENT, rng.uniform(0.35, 0.7), 0.9)
    return sketch.to_sprite()
