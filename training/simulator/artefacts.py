"""Artefacts that resemble parasites. All lengths are micrometres."""

import numpy as np
from numpy.random import Generator

from training.simulator.canvas import Dye, Sprite, sample_log_uniform
from training.simulator.sketch import Sketch, integrate_path, sample_blob

_ORIGIN = np.zeros(2)


def draw_fibre(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A strand of even width: no taper, nucleus or membrane."""
    headings = rng.uniform(0, 7) + np.cumsum(rng.normal(rng.normal(0, 0.02), rng.uniform(0.01, 0.15), 40))
    strand = integrate_path(_ORIGIN, headings, rng.uniform(10, 45))
    strand -= strand.mean(axis=0)
    sketch = Sketch(strand, pixels_per_micron)
    dye = Dye(rng.choice([Dye.CYTOPLASM, Dye.CHROMATIN, Dye.PIGMENT]))
    sketch.draw_line(dye, strand, sample_log_uniform(rng, 0.25, 1.4), sample_log_uniform(rng, 0.1, 0.9))
    sketch.apply_texture(rng, dye, 3, 0.2)
    return sketch.to_sprite()


def draw_precipitate(rng: Generator, pixels_per_micron: float) -> Sprite:
    count = int(sample_log_uniform(rng, 4, 70))
    grains = rng.normal(0, sample_log_uniform(rng, 0.6, 4), (count, 2)) * (1, rng.uniform(0.4, 1))
    sketch = Sketch(grains, pixels_per_micron)
    if rng.random() < 0.4:
        sketch.draw_dots(Dye.CYTOPLASM, grains, rng.uniform(1, 2, count), sample_log_uniform(rng, 0.04, 0.3))
    dye = Dye.CHROMATIN if rng.random() < 0.7 else Dye.PIGMENT
    sketch.draw_dots(dye, grains, rng.uniform(0.15, rng.uniform(0.4, 1), count), sample_log_uniform(rng, 0.2, 1.3))
    sketch.apply_texture(rng, dye, 1, 0.35)
    return sketch.to_sprite()


def draw_speck(rng: Generator, pixels_per_micron: float) -> Sprite:
    """Dust, or a Howell-Jolly body when it lies on a red cell: one dot with no cytoplasm."""
    size = sample_log_uniform(rng, 0.4, 1.7)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.7, 1), rng.uniform(0, 0.12))
    sketch = Sketch(outline, pixels_per_micron)
    sketch.fill_polygon(
        Dye.CHROMATIN if rng.random() < 0.5 else Dye.PIGMENT, outline, sample_log_uniform(rng, 0.3, 1.8)
    )
    return sketch.to_sprite()


def draw_smudge(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A bare or burst nucleus, or a shred of one."""
    size = sample_log_uniform(rng, 3.5, 17)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.35, 1), rng.uniform(0.03, 0.25))
    tail = integrate_path(
        outline[0], np.arctan2(*outline[0, ::-1]) + np.cumsum(rng.normal(0, 0.08, 20)), rng.uniform(3, 16)
    )
    has_tail = rng.random() < 0.3
    sketch = Sketch(np.vstack([outline, tail]) if has_tail else outline, pixels_per_micron)
    chromatin = sample_log_uniform(rng, 0.25, 1.6)
    if has_tail:
        sketch.draw_line(Dye.CHROMATIN, tail, rng.uniform(0.3, 1), chromatin * 0.7)
    sketch.set_opacity(outline, rng.uniform(0.3, 1))
    sketch.fill_polygon(Dye.CHROMATIN, outline, chromatin)
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.5, 1.8), rng.uniform(0.1, 0.4))
    return sketch.to_sprite()


def draw_refractile(rng: Generator, pixels_per_micron: float) -> Sprite:
    """Water trapped in a red cell: colourless slits and bubbles with a dark edge."""
    count = int(rng.choice([1, 1, 2, 5]))
    centers = rng.normal(0, 1.1, (count, 2)) * (count > 1)
    shapes = [
        sample_blob(rng, center, size := sample_log_uniform(rng, 0.6, 3.5), size * rng.uniform(0.2, 1), 0.15)
        for center in centers
    ]
    sketch = Sketch(np.vstack(shapes), pixels_per_micron)
    for outline in shapes:
        sketch.set_opacity(outline, rng.uniform(0.4, 1))
        sketch.draw_line(Dye.PIGMENT, outline[: rng.integers(20, 50)], 0.28, sample_log_uniform(rng, 0.15, 0.8))
    return sketch.to_sprite()


def draw_pappenheimer_bodies(rng: Generator, pixels_per_micron: float) -> Sprite:
    count = int(rng.integers(3, 8))
    grains = rng.normal(0, 0.45, (count, 2))
    sketch = Sketch(grains, pixels_per_micron)
    sketch.draw_dots(Dye.CYTOPLASM, grains, rng.uniform(0.25, 0.55, count), sample_log_uniform(rng, 0.3, 1.2))
    return sketch.to_sprite()


def draw_pyknotic_nucleus(rng: Generator, pixels_per_micron: float) -> Sprite:
    """The nucleus of a nucleated red cell, or an apoptotic fragment: dense, even and without pigment."""
    size = rng.uniform(2.4, 5.5)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.8, 1), 0.03)
    sketch = Sketch(outline, pixels_per_micron)
    sketch.set_opacity(outline, 0.8)
    sketch.fill_polygon(Dye.CHROMATIN, outline, sample_log_uniform(rng, 0.7, 1.9))
    sketch.apply_texture(rng, Dye.CHROMATIN, 0.9, rng.uniform(0.03, 0.18))
    return sketch.to_sprite()


def draw_platelet_clump(rng: Generator, pixels_per_micron: float) -> Sprite:
    """Granular, with no two distinct dots and no outline of their own."""
    centers = np.cumsum(rng.normal(0, 1.3, (int(rng.integers(2, 9)), 2)), axis=0)
    centers -= centers.mean(axis=0)
    shapes = [sample_blob(rng, center, size := rng.uniform(1.6, 3.4), size * 0.8, 0.12) for center in centers]
    sketch = Sketch(np.vstack(shapes), pixels_per_micron)
    cytoplasm, chromatin = sample_log_uniform(rng, 0.06, 0.35), sample_log_uniform(rng, 0.2, 0.8)
    for center, outline in zip(centers, shapes, strict=True):
        sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm)
        sketch.fill_polygon(
            Dye.CHROMATIN, center + (outline - center) * rng.uniform(0.4, 0.8), chromatin * rng.uniform(0.5, 1)
        )
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.35, 0.7), 0.4)
    return sketch.to_sprite()
