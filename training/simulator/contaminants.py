"""Dirt on a slide. All lengths are micrometres."""

import numpy as np
from numpy.random import Generator

from training.simulator.artefacts import draw_precipitate, draw_speck
from training.simulator.canvas import Canvas, Dye, Sprite, sample_log_uniform
from training.simulator.sketch import Sketch, integrate_path, make_ellipse, make_rotation, sample_blob


def draw_bacteria(rng: Generator, pixels_per_micron: float) -> Sprite:
    """Rods or cocci from a contaminated buffer: uniformly stained, single, in chains or in clusters."""
    count = int(rng.choice([1, 1, 2, 2, 3, 5, 9]))
    width = rng.uniform(0.4, 0.9)
    length = width if rng.random() < 0.25 and count > 2 else rng.uniform(1.3, 3.6)
    headings = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.35, count))
    centers = integrate_path(np.zeros(2), headings, count * (length + 0.2))
    if rng.random() < 0.5:
        headings, centers = rng.uniform(0, 7, count), rng.normal(0, 0.8 * count**0.5, (count, 2))
    centers -= centers.mean(axis=0)
    capsule = make_ellipse(np.zeros(2), width, width)
    capsule[:, 0] += np.sign(capsule[:, 0]) * (length - width) / 2
    outlines = [capsule @ make_rotation(heading) + center for heading, center in zip(headings, centers, strict=True)]
    sketch, density = Sketch(np.vstack(outlines), pixels_per_micron), sample_log_uniform(rng, 0.25, 1.4)
    dye = Dye.CHROMATIN if rng.random() < 0.55 else Dye.CYTOPLASM
    for outline in outlines:
        sketch.fill_polygon(dye, outline, density * rng.uniform(0.75, 1.1))
    return sketch.to_sprite()


def draw_scratch(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A straight groove that holds stain, often broken into dashes."""
    headings = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.006, 48))
    points = integrate_path(np.zeros(2), headings, rng.uniform(12, 30))
    points -= points.mean(axis=0)
    sketch, dye = Sketch(points, pixels_per_micron), Dye(rng.choice([Dye.CYTOPLASM, Dye.CHROMATIN, Dye.PIGMENT]))
    sketch.draw_line(dye, points, sample_log_uniform(rng, 0.2, 0.9), sample_log_uniform(rng, 0.12, 0.8))
    sketch.apply_texture(rng, dye, rng.uniform(0.5, 2), rng.uniform(0.2, 1))
    return sketch.to_sprite()


def draw_dust(rng: Generator, pixels_per_micron: float) -> Sprite:
    """An opaque fleck, or the hollow diffraction ring of one that is out of focus."""
    size = sample_log_uniform(rng, 1, 5)
    is_ring = rng.random() < 0.4
    outline = sample_blob(rng, np.zeros(2), size, size * rng.uniform(0.6, 1), 0.02 if is_ring else 0.25)
    sketch = Sketch(outline, pixels_per_micron)
    if is_ring:
        closed = np.vstack([outline, outline[:1]])
        sketch.draw_line(Dye.PIGMENT, closed, rng.uniform(0.3, 0.7), sample_log_uniform(rng, 0.08, 0.5))
    else:
        sketch.fill_polygon(Dye.PIGMENT, outline, sample_log_uniform(rng, 0.2, 1.8))
        sketch.apply_texture(rng, Dye.PIGMENT, 0.7, 0.4)
    return sketch.to_sprite()


CONTAMINANTS = {
    "bacteria": draw_bacteria,
    "precipitate": draw_precipitate,
    "scratches": draw_scratch,
    "dust": draw_dust,
    "specks": draw_speck,
}


def add_contaminants(rng: Generator, canvas: Canvas, kind: str, count: int) -> None:
    for _ in range(count):
        canvas.paste(CONTAMINANTS[kind](rng, canvas.pixels_per_micron), rng.uniform(0, canvas.size))
