"""Thick films: lysed red cells, with shrunken white cells, platelets and bare parasites. Lengths are micrometres."""

import cv2
import numpy as np
from numpy.random import Generator

from models.types import Array
from training.simulator import artefacts, blood, scenes
from training.simulator.canvas import Canvas, Dye, Sprite, sample_log_uniform, sample_smooth_noise
from training.simulator.plasmodium import Infection, draw_infection
from training.simulator.sketch import Sketch, make_ellipse, sample_blob

_ORIGIN = np.zeros(2)


def add_lysed_background(rng: Generator, canvas: Canvas, strength: float) -> None:
    """Add clouds of stained stroma with an optical density of about `strength`, and sometimes fibrin and cracks."""
    shape, scale = canvas.density.shape, canvas.pixels_per_micron

    def sample_noise(min_microns: float, max_microns: float) -> Array:
        return sample_smooth_noise(rng, shape, max(1.5, sample_log_uniform(rng, min_microns, max_microns) * scale))

    def add_dye(amount: Array) -> None:
        color = rng.dirichlet((0.5, 1, 0.5, 0.1)) @ (canvas.palette / canvas.palette.mean(axis=1, keepdims=True))
        canvas.density += amount.astype(np.float32)[..., None] * color.astype(np.float32)

    for _ in range(rng.integers(1, 4)):
        cloud = sample_noise(8, 40) + rng.uniform(0.2, 0.9) * sample_noise(2.5, 8)
        cloud += rng.uniform(0.05, 0.5) * sample_noise(0.5, 2.5)
        add_dye((1 + np.tanh(cloud * sample_log_uniform(rng, 0.3, 2.5) + rng.normal(0, 0.6))) * strength / 2)
    add_dye(sample_noise(0.3, 1) * sample_log_uniform(rng, 0.002, 0.02))
    if rng.random() < 0.3:
        ridges = np.exp(-(((sample_noise(2, 7) + 0.4 * sample_noise(0.8, 2)) / rng.uniform(0.1, 0.3)) ** 2))
        add_dye(ridges * (sample_noise(2, 12) + rng.uniform(-0.3, 1)).clip(0, 1) * sample_log_uniform(rng, 0.03, 0.25))
    if rng.random() < 0.15:
        cracks = np.exp(-((sample_noise(10, 50) / rng.uniform(0.02, 0.06)) ** 2)) * sample_noise(10, 40).clip(0, 1)
        canvas.density *= 1 - cracks[..., None]
    if rng.random() < 0.2:
        # Scratches on the glass refract, so they can be brighter than the background.
        scratches = np.zeros(shape[:2], np.float32)
        for start, end in rng.uniform(0, canvas.size, (rng.integers(1, 6), 2, 2)).astype(int).tolist():
            cv2.line(scratches, start, end, rng.normal(-0.05, 0.08), int(rng.integers(1, 4)))
        canvas.density += cv2.GaussianBlur(scratches, (0, 0), 1)[..., None]


def add_thick_film_objects(rng: Generator, canvas: Canvas, white_cell_count: int) -> None:
    scale = canvas.pixels_per_micron

    def sample_positions(probability: float, min_count: int, max_count: int) -> Array:
        count = int(sample_log_uniform(rng, min_count, max_count + 1)) if rng.random() < probability else 0
        return rng.uniform(0, canvas.size, (count, 2))

    for xy in sample_positions(0.8, 2, 45):
        canvas.paste(draw_swollen_platelet(rng, scale) if rng.random() < 0.65 else blood.draw_platelet(rng, scale), xy)
    for xy in sample_positions(0.5, 2, 90):
        canvas.paste(draw_bare_ring(rng, scale), xy)
    for xy in sample_positions(0.4, 2, 40):
        canvas.paste(artefacts.draw_speck(rng, scale * rng.uniform(0.4, 1)), xy)
    for xy in sample_positions(0.3, 1, 6):
        canvas.paste(draw_mature_parasite(rng, scale), xy)
    kind = Infection.sample(rng)
    for xy in sample_positions(0.45, 1, 6):
        draw_infection(rng, canvas, xy, kind if rng.random() < 0.7 else Infection.sample(rng, kind.species))
    for xy in sample_positions(0.1, 1, 4):
        draw_infection(rng, canvas, xy, Infection("falciparum", "gametocyte", 1))
    scenes.add_clutter(rng, canvas, len(sample_positions(0.5, 1, 12)))
    for xy in rng.uniform(0, canvas.size, (white_cell_count, 2)):
        canvas.paste(draw_shrunken_white_cell(rng, scale), xy)


def draw_shrunken_white_cell(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A dense nucleus, round or lobed, with at most a ragged remnant of cytoplasm."""
    lobe_count = int(rng.choice([1, 3, 4, 5, 9], p=(0.4, 0.2, 0.2, 0.1, 0.1)))
    size = rng.uniform(5.5, 9) if lobe_count == 1 else rng.uniform(8, 12)
    outline = sample_blob(rng, _ORIGIN, 1.2 * size, 1.1 * size, rng.uniform(0.04, 0.2))
    sketch = Sketch(outline * 1.2, pixels_per_micron)
    if rng.random() < 0.5:
        sketch.fill_polygon(Dye.CYTOPLASM, outline, sample_log_uniform(rng, 0.04, 0.4))
        sketch.apply_texture(rng, Dye.CYTOPLASM, 1.2, 0.4)
    chromatin, angle = sample_log_uniform(rng, 0.7, 2.6), rng.uniform(0, 7)
    for _ in range(lobe_count):
        span, angle = size * (1 if lobe_count == 1 else rng.uniform(0.3, 0.55)), angle + rng.uniform(0.8, 1.7)
        center = np.array([np.cos(angle), np.sin(angle)]) * (size - span) * rng.uniform(0.3, 0.5)
        lobe = sample_blob(rng, center, span, span * rng.uniform(0.7, 1), rng.uniform(0.02, 0.09))
        sketch.fill_polygon(Dye.CHROMATIN, lobe, chromatin * rng.uniform(0.8, 1.1))
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.7, 2), rng.uniform(0.03, 0.2))
    return sketch.to_sprite("white_cell")


def draw_swollen_platelet(rng: Generator, pixels_per_micron: float) -> Sprite:
    size = sample_log_uniform(rng, 1.5, 5)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.6, 1), 0.12)
    sketch, dye = Sketch(outline, pixels_per_micron), Dye.CHROMATIN if rng.random() < 0.7 else Dye.CYTOPLASM
    amount = sample_log_uniform(rng, 0.04, 0.3)
    for fraction in (1, 0.8, 0.6):
        sketch.fill_polygon(dye, outline * fraction, amount * (1.6 - fraction * 1.3))
    sketch.apply_texture(rng, dye, 0.6, 0.25)
    return sketch.to_sprite()


def draw_bare_ring(rng: Generator, pixels_per_micron: float) -> Sprite:
    """One or two chromatin dots beside an arc of cytoplasm."""
    size = rng.uniform(1.2, 3)
    ring = make_ellipse(_ORIGIN, size, size * rng.uniform(0.6, 1), rng.uniform(0, 7))
    sketch = Sketch(ring, pixels_per_micron)
    arc = ring[rng.integers(3, 14) : rng.integers(20, 40)]
    sketch.draw_line(Dye.CYTOPLASM, arc, rng.uniform(0.3, 0.8), sample_log_uniform(rng, 0.1, 0.7))
    dots = ring[[0, 33][: 1 + (rng.random() < 0.2)]]
    sketch.draw_dots(Dye.CHROMATIN, dots, rng.uniform(0.5, 1.1, len(dots)), sample_log_uniform(rng, 0.4, 1.6))
    return sketch.to_sprite("plasmodium")


def draw_mature_parasite(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A trophozoite, schizont or gametocyte, sometimes within the ghost of its host cell."""
    size = rng.uniform(3.5, 9)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.7, 1), rng.uniform(0.03, 0.15))
    ghost = sample_blob(rng, _ORIGIN, 1.4 * size, 1.2 * size, 0.06)
    sketch = Sketch(np.vstack([outline, ghost]), pixels_per_micron)
    if rng.random() < 0.4:
        sketch.fill_polygon(Dye.CHROMATIN, ghost, sample_log_uniform(rng, 0.04, 0.25))
    sketch.fill_polygon(Dye.CYTOPLASM, outline, sample_log_uniform(rng, 0.05, 0.6))
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(0.6, 1.5), 0.4)
    nuclei = blood.sample_points_within(rng, outline, int(rng.choice([1, 2, 8, 14, 20])))
    sketch.draw_dots(Dye.CHROMATIN, nuclei, rng.uniform(0.6, 1.4, len(nuclei)), sample_log_uniform(rng, 0.2, 1.4))
    sketch.apply_texture(rng, Dye.CHROMATIN, 0.5, 0.25)
    grains = blood.sample_points_within(rng, outline * rng.uniform(0.3, 1), int(rng.integers(1, 30)))
    sketch.draw_dots(Dye.PIGMENT, grains, rng.uniform(0.2, 0.6, len(grains)), sample_log_uniform(rng, 0.15, 1))
    return sketch.to_sprite("plasmodium")
