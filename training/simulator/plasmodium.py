"""The four human malaria parasites, after their textbook descriptions. All lengths are micrometres."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from models.taxonomy import PLASMODIA, RED_CELL_MICRONS, STAGES, Plasmodium, Stage
from models.types import Array
from training.simulator.blood import sample_points_within
from training.simulator.canvas import Canvas, Dye, Sprite, sample_log_uniform
from training.simulator.sketch import (
    Sketch,
    compute_normals,
    integrate_path,
    join_edges,
    make_ellipse,
    make_rotation,
    sample_blob,
)

_ORIGIN = np.zeros(2)


@dataclass(frozen=True)
class _SpeciesTraits:
    probability: float
    stage_probabilities: tuple[float, float, float, float]
    host_growth: float
    stippled_probability: float
    ring_size: tuple[float, float]
    ring_thickness: tuple[float, float]
    ring_count_probabilities: tuple[float, float, float]
    merozoites: tuple[int, int]
    pigment_grain: tuple[float, float]


_SPECIES: dict[Plasmodium, _SpeciesTraits] = {
    "falciparum": _SpeciesTraits(
        0.52, (0.68, 0.13, 0.07, 0.12), 0, 0, (1.4, 3.0), (0.25, 0.7), (0.72, 0.21, 0.07), (10, 25), (0.35, 0.6)
    ),
    "vivax": _SpeciesTraits(
        0.2, (0.25, 0.3, 0.23, 0.22), 0.42, 0.65, (2.5, 3.8), (0.5, 1.0), (0.95, 0.05, 0), (12, 25), (0.15, 0.3)
    ),
    "ovale": _SpeciesTraits(
        0.12, (0.25, 0.33, 0.2, 0.22), 0.22, 0.8, (2.3, 3.3), (0.7, 1.3), (0.97, 0.03, 0), (6, 15), (0.2, 0.4)
    ),
    "malariae": _SpeciesTraits(
        0.16, (0.2, 0.36, 0.24, 0.2), -0.06, 0, (2.0, 3.1), (0.8, 1.4), (1, 0, 0), (6, 13), (0.3, 0.55)
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Infection:
    species: Plasmodium
    stage: Stage
    enlargement: float
    """The ratio of the host's diameter to a healthy cell's."""

    @classmethod
    def sample(cls, rng: Generator, species: Plasmodium | None = None, stage: Stage | None = None) -> Self:
        species = species or PLASMODIA[rng.choice(len(PLASMODIA), p=[_SPECIES[name].probability for name in PLASMODIA])]
        stage = stage or STAGES[rng.choice(len(STAGES), p=_SPECIES[species].stage_probabilities)]
        growth_fraction = rng.uniform(0, 0.6) if stage == "ring" else rng.uniform(0.4, 1)
        return cls(species, stage, 1 + _SPECIES[species].host_growth * growth_fraction)

    @property
    def hides_host(self) -> bool:
        return (self.species, self.stage) == ("falciparum", "gametocyte")


def draw_infection(rng: Generator, canvas: Canvas, xy: Array, infection: Infection) -> list[Array]:
    """Draw on the red cell at `xy`, and return the box of each parasite."""
    traits, pixels_per_micron = _SPECIES[infection.species], canvas.pixels_per_micron
    host_diameter = RED_CELL_MICRONS * infection.enlargement
    if rng.random() < traits.stippled_probability * (0.5 if infection.stage == "ring" else 1):
        canvas.paste(draw_stippling(rng, pixels_per_micron, host_diameter, Dye.CHROMATIN), xy)
    boxes = []
    for _ in range(1 + rng.choice(3, p=traits.ring_count_probabilities) if infection.stage == "ring" else 1):
        sprite, max_offset = _draw_parasite(rng, infection, host_diameter, pixels_per_micron)
        angle = rng.uniform(0, 2 * np.pi)
        offset = np.array([np.cos(angle), np.sin(angle)]) * max_offset * np.sqrt(rng.random()) * pixels_per_micron
        boxes.append(canvas.paste(sprite, xy + offset))
    return boxes


def draw_stippling(rng: Generator, pixels_per_micron: float, host_diameter: float, dye: Dye) -> Sprite:
    """Schüffner's dots in chromatin's colour; basophilic stippling in the cytoplasm's."""
    outline, count = make_ellipse(_ORIGIN, host_diameter, host_diameter), int(rng.integers(25, 130))
    sketch = Sketch(outline, pixels_per_micron)
    sketch.draw_dots(
        dye,
        sample_points_within(rng, outline, count),
        rng.uniform(0.15, 0.42, count),
        sample_log_uniform(rng, 0.06, 0.3),
    )
    return sketch.to_sprite()


def _draw_parasite(
    rng: Generator, infection: Infection, host_diameter: float, pixels_per_micron: float
) -> tuple[Sprite, float]:
    """Also return the maximum offset from the host's center."""
    traits = _SPECIES[infection.species]
    if infection.stage == "ring":
        size = rng.uniform(*traits.ring_size)
        # Falciparum rings also occur on the cell's rim.
        return _draw_ring(rng, traits, size, pixels_per_micron), (
            host_diameter - size * (0.35 if infection.species == "falciparum" else 1)
        ) / 2
    if infection.hides_host:
        return draw_crescent(rng, pixels_per_micron), 0.4
    size_range = {"trophozoite": (0.4, 0.78), "schizont": (0.68, 0.95), "gametocyte": (0.78, 0.97)}[infection.stage]
    # P. falciparum stays small and dense, and shrinks further in blood that has stood.
    size = host_diameter * rng.uniform(*size_range) * (rng.uniform(0.6, 1) if infection.species == "falciparum" else 1)
    outline = _sample_mature_outline(rng, infection, size, host_diameter)
    sketch = Sketch(outline, pixels_per_micron)
    cytoplasm = sample_log_uniform(rng, 0.15, 0.95)
    sketch.set_opacity(outline, rng.uniform(0.3, 0.9))
    sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm * (0.55 if infection.stage == "schizont" else 1))
    if infection.stage == "trophozoite":
        for center in sample_points_within(
            rng, outline * 0.6, int(rng.integers(1, 4)) if infection.species == "vivax" else 1
        ):
            hole = size * rng.uniform(0.1, 0.4)
            sketch.fill_polygon(
                Dye.CYTOPLASM, sample_blob(rng, center, hole, hole * 0.8, 0.15), cytoplasm * rng.uniform(0, 0.6)
            )
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(0.5, 1.4), rng.uniform(0.15, 0.4))
    _draw_nuclei(rng, sketch, infection, outline, size)
    _draw_pigment(rng, sketch, infection, outline)
    return sketch.to_sprite(), max(0, host_diameter / 2 - np.linalg.norm(outline, axis=1).max())


def _draw_ring(rng: Generator, traits: _SpeciesTraits, size: float, pixels_per_micron: float) -> Sprite:
    loop = np.roll(sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.5, 1), 0.08), rng.integers(40), axis=0)
    sketch, cytoplasm = Sketch(loop * 1.15, pixels_per_micron), sample_log_uniform(rng, 0.1, 0.65)
    sketch.set_opacity(loop, rng.uniform(0, 0.65))
    # The cytoplasm is a thread that swells into an arc, mostly across from the nucleus.
    swelling = np.exp(-(((np.arange(40) - rng.normal(20, 6)) / rng.uniform(5, 14)) ** 2))[:, None]
    inner = loop * (1 - (2 * rng.uniform(*traits.ring_thickness) / size * swelling).clip(0, 0.9))
    sketch.fill_polygon(Dye.CYTOPLASM, join_edges(loop, inner), cytoplasm)
    sketch.draw_line(Dye.CYTOPLASM, loop[: rng.integers(24, 52)], 0.22, cytoplasm * rng.uniform(0.6, 1.2))
    sketch.apply_texture(rng, Dye.CYTOPLASM, 0.8, 0.3)
    chromatin, dot = sample_log_uniform(rng, 0.25, 1.3), rng.uniform(0.5, 0.95) * (size / 2) ** 0.45
    nucleus = loop[0] * rng.uniform(0.55, 1.1)
    if rng.random() < 0.15:
        sketch.draw_line(Dye.CHROMATIN, loop[: rng.integers(5, 13)], dot * 0.6, chromatin)
    else:
        sketch.fill_polygon(
            Dye.CHROMATIN, sample_blob(rng, nucleus, dot * rng.uniform(1, 1.3), dot * 0.85, 0.05), chromatin
        )
    if rng.random() < (0.3 if traits is _SPECIES["falciparum"] else 0.05):
        sketch.draw_dots(
            Dye.CHROMATIN, loop[[rng.integers(5, 16)]], np.array([dot * rng.uniform(0.6, 0.95)]), chromatin
        )
    return sketch.to_sprite()


def draw_crescent(rng: Generator, pixels_per_micron: float) -> Sprite:
    """The gametocyte of P. falciparum: blunt ends, and pigment around a central nucleus."""
    along = np.linspace(-1, 1, 32)
    headings = rng.uniform(0, 7) + along * rng.uniform(0.1, 0.85)
    spine = integrate_path(_ORIGIN, headings, rng.uniform(8.5, 13))
    spine -= (spine.min(axis=0) + spine.max(axis=0)) / 2
    flank = (
        compute_normals(headings)
        * (rng.uniform(1.15, 1.9) * (1 - np.abs(along) ** rng.uniform(2.2, 5)) ** 0.5)[:, None]
    )
    outline = join_edges(spine + flank, spine - flank)
    sketch, cytoplasm = Sketch(outline, pixels_per_micron), sample_log_uniform(rng, 0.2, 0.8)
    if rng.random() < 0.4:
        sketch.fill_polygon(Dye.HAEMOGLOBIN, spine[2:-2], rng.uniform(0.1, 0.5))
    sketch.set_opacity(outline, 1)
    sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm)
    sketch.draw_line(Dye.HAEMOGLOBIN, outline, 0.3, rng.uniform(0, 1))
    sketch.apply_texture(rng, Dye.CYTOPLASM, 1.0, 0.2)
    middle, spread = spine[rng.integers(13, 19)], rng.uniform(2, 4.5)
    nucleus = make_ellipse(middle, spread, rng.uniform(1.4, 2.2), headings[16])
    sketch.fill_polygon(Dye.CHROMATIN, nucleus, sample_log_uniform(rng, 0.15, 0.7))
    sketch.apply_texture(rng, Dye.CHROMATIN, 0.7, 0.3)
    count = int(rng.integers(8, 28))
    grains = sample_points_within(rng, (nucleus - middle) * 1.2, count) + middle
    sketch.draw_dots(Dye.PIGMENT, grains, rng.uniform(0.25, 0.55, count), sample_log_uniform(rng, 0.3, 1.1))
    return sketch.to_sprite()


def _sample_mature_outline(rng: Generator, infection: Infection, size: float, host_diameter: float) -> Array:
    if infection.stage != "trophozoite":
        return sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.8, 1), 0.04)
    if infection.species == "malariae" and rng.random() < 0.55:
        stripe = make_ellipse(_ORIGIN, host_diameter * 0.92, host_diameter * 0.92).clip(
            (-host_diameter, -size / 3.5), (host_diameter, size / 3.5)
        )
        return stripe @ make_rotation(rng.uniform(0, np.pi))
    return sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.65, 1), 0.26 if infection.species == "vivax" else 0.09)


def _draw_nuclei(rng: Generator, sketch: Sketch, infection: Infection, outline: Array, size: float) -> None:
    chromatin = sample_log_uniform(rng, 0.3, 1.3)
    if infection.stage == "schizont":
        count = int(rng.integers(*_SPECIES[infection.species].merozoites)) if rng.random() < 0.75 else 5
        # A sunflower spiral packs the nuclei; P. malariae sets them in a rosette.
        order = np.arange(count)
        revolutions, radii = order * 0.382, np.sqrt((order + 0.7) / count)
        if infection.species == "malariae":
            revolutions, radii = order / count, np.full(count, 0.85)
        centers = outline[(revolutions * len(outline)).astype(int) % len(outline)] * 0.8 * radii[:, None]
        width = min(1.5, size * rng.uniform(0.5, 0.75) / np.sqrt(count))
        diameters = width * rng.uniform(0.75, 1.2, count)
        sketch.draw_dots(Dye.CHROMATIN, centers + rng.normal(0, 0.22, centers.shape), diameters, chromatin)
    else:
        width = rng.uniform(0.9, 1.7) if infection.stage == "trophozoite" else rng.uniform(1.5, 3.6)
        nucleus = sample_blob(
            rng, sample_points_within(rng, outline * 0.85, 1)[0], width, width * rng.uniform(0.5, 1), 0.12
        )
        sketch.fill_polygon(Dye.CHROMATIN, nucleus, chromatin * min(1, 1.3 / width))
    sketch.apply_texture(rng, Dye.CHROMATIN, 0.7, 0.2)


def _draw_pigment(rng: Generator, sketch: Sketch, infection: Infection, outline: Array) -> None:
    """Pigment is clumped in schizonts and in P. falciparum, and scattered otherwise."""
    clumped = infection.stage == "schizont" or infection.species == "falciparum"
    count = int(rng.integers(20, 60) if infection.stage == "gametocyte" else rng.integers(5, 24))
    grains = sample_points_within(rng, outline * (0.3 if clumped else 0.95), count)
    if clumped and infection.species != "malariae":
        grains += sample_points_within(rng, outline * 0.6, 1)
    diameters = rng.uniform(*_SPECIES[infection.species].pigment_grain, count)
    sketch.draw_dots(Dye.PIGMENT, grains, diameters, sample_log_uniform(rng, 0.25, 1.1))
