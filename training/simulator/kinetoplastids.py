"""Trypomastigotes and promastigotes. All lengths are micrometres."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from models.taxonomy import AttributeValue, Kinetoplastid
from models.types import Array
from training.simulator.canvas import Dye, Sprite, sample_log_uniform
from training.simulator.sketch import (
    Sketch,
    compute_normals,
    integrate_path,
    join_edges,
    make_ellipse,
)

Range = tuple[float, float]

_AXIS_FRACTIONS = np.linspace(0, 1, 48)
_CURVATURES = ("straight", "C-shaped", "S-shaped")
_DOT_COUNT_PROBABILITIES = (0.05, 0.11, 0.7, 0.14)
_ASPECT_RATIOS = {True: (4.0, 6.0), False: (8.0, 16.0)}
"""Length over width. The gap between the two ranges keeps the shape label unambiguous."""


@dataclass(frozen=True)
class Form:
    """A flagellated form. Positions run from the posterior tip (0) to the flagellar end (1)."""

    species: Kinetoplastid
    length: Range
    flagellum: Range
    kinetoplast_size: Range
    kinetoplast_position: Range
    nucleus_position: Range
    cytoplasm: Range
    membrane: Range
    curvature_probabilities: tuple[float, float, float]
    stout_probability: float
    box_slack: float
    is_chromatin_proportional: bool = True
    """Whether the chromatin's intensity follows the cytoplasm's."""
    flagellum_contrast: float = 1.0
    chromatin_contrast: float = 1.0
    kinetoplast_contrast: float = 1.0
    flagellum_bend: float = 1.1
    """Standard deviation of the free flagellum's total turn, in radians."""

    @property
    def is_promastigote(self) -> bool:
        return self.species == "leishmania"


# The two trypanosomes overlap in everything but the kinetoplast, so that size or stain cannot predict the species.
T_CRUZI = Form(
    "trypanosoma_cruzi", (10, 24), (3.5, 10), (1.0, 1.9), (0.02, 0.12), (0.38, 0.6), (0.03, 0.45), (0, 0.9),
    (0.1, 0.6, 0.3), 0.35, 0.5, is_chromatin_proportional=False,
)  # fmt: skip
T_BRUCEI = Form(
    "trypanosoma_brucei", (11, 27), (3, 9), (0.4, 0.75), (0.03, 0.14), (0.35, 0.55), (0.08, 0.7), (0.1, 1.3),
    (0.16, 0.44, 0.4), 0.2, 0.3,
)  # fmt: skip
PROMASTIGOTE = Form(
    "leishmania", (8, 17), (8, 18), (0.7, 1.1), (0.76, 0.88), (0.42, 0.58), (0.15, 0.55), (0, 0),
    (0.7, 0.25, 0.05), 0.7, 0.3,
)  # fmt: skip


def sample_form_variant(rng: Generator, form: Form) -> Form:
    """Widen `form` to the variation between stains and growth phases. The kinetoplast keeps its size and end."""
    form = replace(form, flagellum_contrast=sample_log_uniform(rng, 0.45, 1.4), flagellum_bend=rng.uniform(0.8, 2.2))
    if form.is_promastigote:
        length = sample_log_uniform(rng, 0.65, 1.2) * np.array(form.length)
        return replace(
            form,
            length=(length[0], length[1]),
            flagellum=(5, 22),
            kinetoplast_size=(0.5, 1.1),
            kinetoplast_position=(0.7, 0.88),
            nucleus_position=(0.4, 0.55),
            cytoplasm=(0.1, 0.6),
            flagellum_contrast=0.7 * form.flagellum_contrast,
            chromatin_contrast=rng.uniform(0.9, 1.7),
            kinetoplast_contrast=rng.uniform(0.8, 1.4),
        )
    if form.species == "trypanosoma_cruzi":
        return replace(
            form,
            kinetoplast_size=(0.9, 1.75),
            kinetoplast_position=(0.01, 0.14),
            kinetoplast_contrast=rng.uniform(1, 1.6),
            cytoplasm=(0.04, 0.7),
            membrane=(0, 1.1),
            is_chromatin_proportional=bool(rng.random() < 0.65),
        )
    return replace(
        form,
        length=(12, rng.uniform(24, 31)),
        kinetoplast_size=(0.35, 0.7),
        kinetoplast_contrast=rng.uniform(0.7, 1.2),
        cytoplasm=(0.07, 0.8),
    )


@dataclass(frozen=True)
class Anatomy:
    """A flagellate's attributes, each of which can be changed independently of the rest of the sprite."""

    curvature: str
    dot_count: int
    has_flagellum: bool
    is_stout: bool

    @classmethod
    def sample(cls, rng: Generator, form: Form) -> Self:
        curvature = _CURVATURES[rng.choice(len(_CURVATURES), p=form.curvature_probabilities)]
        dot_count = int(rng.choice(len(_DOT_COUNT_PROBABILITIES), p=_DOT_COUNT_PROBABILITIES))
        return cls(curvature, dot_count, bool(rng.random() < 0.8), bool(rng.random() < form.stout_probability))

    @classmethod
    def sample_uniform(cls, rng: Generator) -> Self:
        """Sample every attribute uniformly."""
        return cls(_CURVATURES[rng.integers(3)], int(rng.integers(4)), bool(rng.integers(2)), bool(rng.integers(2)))

    @property
    def shape(self) -> str:
        if not self.is_stout:
            return "elongated"
        return "crescent" if self.curvature == "C-shaped" and not self.has_flagellum else "fusiform"


def draw_flagellate(
    rng: Generator, form: Form, pixels_per_micron: float, anatomy: Anatomy | None = None, heading: float | None = None
) -> Sprite:
    """`heading` points the flagellar end, in radians. One seed gives the same parasite for every `anatomy`."""
    anatomy = anatomy or Anatomy.sample(rng, form)
    length = float(np.interp(rng.uniform(0, 0.45) if anatomy.is_stout else rng.uniform(0.2, 1), (0, 1), form.length))
    width = length / rng.uniform(*_ASPECT_RATIOS[anatomy.is_stout])
    headings = _sample_headings(rng, anatomy.curvature, 0.45 if form.is_promastigote else 1) + rng.uniform(0, 2 * np.pi)
    if heading is not None:
        headings += heading - headings[-1]
    centerline = integrate_path(np.zeros(2), headings, length)
    centerline -= (centerline.min(axis=0) + centerline.max(axis=0)) / 2
    normals = compute_normals(headings)
    half_width = np.maximum(width / 2 * _sample_width_profile(rng, form), 0.22)[:, None]
    body = join_edges(centerline + normals * half_width, centerline - normals * half_width)

    undulation = np.sin(_AXIS_FRACTIONS * length / rng.uniform(3.5, 7) * 2 * np.pi + rng.uniform(0, 7))[:, None]
    membrane_width = rng.uniform(*form.membrane) * np.sin(np.pi * _AXIS_FRACTIONS)[:, None].clip(0) ** 0.5
    # The membrane either undulates along one side or crosses from side to side.
    offset = (
        (half_width + membrane_width) * undulation
        if rng.random() < 0.4
        else half_width + membrane_width * (0.55 + 0.45 * undulation)
    )
    membrane_edge = centerline + normals * offset * (1 - 2 * rng.integers(2))
    flagellum_headings = headings[-1] + rng.normal(0, form.flagellum_bend) * _AXIS_FRACTIONS
    flagellum_headings += rng.uniform(0, 0.9) * np.sin(_AXIS_FRACTIONS * rng.uniform(3, 11))
    flagellum = integrate_path(centerline[-1], flagellum_headings, rng.uniform(*form.flagellum))

    cytoplasm = sample_log_uniform(rng, *form.cytoplasm)
    flagellum_intensity, flagellum_width = rng.uniform(0.6, 1.5) * (0.1 + 0.7 * cytoplasm), rng.uniform(0.25, 0.45)
    chromatin = (
        cytoplasm * rng.uniform(0.5, 1.5) + rng.uniform(0.15, 0.5)
        if form.is_chromatin_proportional
        else sample_log_uniform(rng, 0.2, 1.0)
    )
    extent = [body, membrane_edge, flagellum][: 2 + anatomy.has_flagellum]
    sketch = Sketch(np.concatenate(extent), pixels_per_micron, form.box_slack)
    sketch.set_opacity(body, rng.uniform(0, 0.5) if rng.random() < 0.5 else rng.uniform(0.6, 1))
    sketch.fill_polygon(Dye.CYTOPLASM, join_edges(centerline, membrane_edge), cytoplasm * rng.uniform(0.15, 0.6))
    sketch.fill_polygon(Dye.CYTOPLASM, body, cytoplasm)
    sketch.draw_line(Dye.CYTOPLASM, body, 0.25, cytoplasm * rng.uniform(1, 2))
    if rng.random() < 0.4:
        # The posterior end, around the kinetoplast's vacuole, often takes less stain.
        pale_span = np.s_[: rng.integers(8, 18)]
        sketch.draw_line(Dye.CYTOPLASM, centerline[pale_span], width * 0.5, cytoplasm * rng.uniform(0.1, 0.6))
    if not form.is_promastigote:
        sketch.draw_line(Dye.CHROMATIN, membrane_edge[3:], 0.28, flagellum_intensity * rng.uniform(0.3, 1))
    if rng.random() < 0.4:
        positions = rng.integers(8, 42, rng.integers(3, 16))
        granules = centerline[positions] + normals[positions] * half_width[positions] * rng.uniform(
            -0.7, 0.7, (len(positions), 1)
        )
        sketch.draw_dots(
            Dye.CHROMATIN, granules, rng.uniform(0.15, 0.35, len(positions)), cytoplasm * rng.uniform(0.3, 1)
        )
    _draw_organelles(
        rng,
        sketch,
        form,
        anatomy.dot_count,
        centerline,
        headings,
        half_width[:, 0],
        chromatin * form.chromatin_contrast,
    )
    grain, depth, is_dividing = rng.uniform(0.5, 2), rng.uniform(0.08, 0.35), rng.random() < 0.5
    if anatomy.has_flagellum:
        sketch.draw_line(Dye.CHROMATIN, flagellum, flagellum_width, flagellum_intensity * form.flagellum_contrast)
    if anatomy.dot_count == 3 and is_dividing and form.species == "trypanosoma_brucei":
        sketch.draw_line(Dye.CHROMATIN, (2 * centerline - membrane_edge)[8:40], 0.28, flagellum_intensity * 0.7)
    sketch.apply_texture(rng, Dye.CYTOPLASM, grain, depth)
    sketch.apply_texture(rng, Dye.CHROMATIN, 0.7, 0.15)
    morphology = build_morphology(anatomy.shape, anatomy.curvature, anatomy.dot_count, anatomy.has_flagellum, "mature")
    return sketch.to_sprite(form.species, morphology)


def _sample_headings(rng: Generator, curvature: str, flexibility: float) -> Array:
    ripple = np.sin(_AXIS_FRACTIONS * rng.uniform(8, 18) + rng.uniform(0, 7)) * rng.uniform(0, 0.3) * flexibility
    fractions = _AXIS_FRACTIONS ** rng.uniform(0.7, 1.4)
    bends = {
        "straight": rng.uniform(0, 0.45) * fractions,
        "C-shaped": (1.3 + rng.uniform(0, 3.8) * flexibility) * fractions,
        "S-shaped": rng.uniform(0.65, 1.4) * np.cos(fractions * rng.uniform(1.7, 2.6) * np.pi)
        + rng.normal(0, 0.5) * fractions,
    }
    return (1 - 2 * rng.integers(2)) * bends[curvature] + ripple


def _sample_width_profile(rng: Generator, form: Form) -> Array:
    widest_position = rng.uniform(0.5, 0.7) if form.is_promastigote else rng.uniform(0.28, 0.48)
    return np.sin(np.pi * _AXIS_FRACTIONS ** (np.log(0.5) / np.log(widest_position))).clip(0) ** rng.uniform(0.55, 1.0)


def _draw_organelles(
    rng: Generator,
    sketch: Sketch,
    form: Form,
    dot_count: int,
    centerline: Array,
    headings: Array,
    half_width: Array,
    chromatin: float,
) -> None:
    nucleus, kinetoplast = rng.uniform(*form.nucleus_position), rng.uniform(*form.kinetoplast_position)
    nuclei, kinetoplasts, nucleus_divides = [nucleus], [kinetoplast], rng.random() < 0.5
    step = float(np.linalg.norm(centerline[1] - centerline[0]))
    nucleus_half_length = max(2, round(rng.uniform(1.0, 1.4 if form.is_promastigote or dot_count == 3 else 2.4) / step))
    nucleus_width_ratio, size = rng.uniform(0.55, 0.95), rng.uniform(*form.kinetoplast_size)
    aspect_ratio = rng.uniform(0.35, 0.55) if form.is_promastigote else rng.uniform(0.75, 1)
    kinetoplast_intensity = chromatin * rng.uniform(0.9 if form.species == "trypanosoma_brucei" else 1.0, 1.8) + 0.1
    if dot_count == 3 and (nucleus_divides or form.is_promastigote):
        nuclei.append(
            nucleus + (2 * nucleus_half_length + 1.2 / step) / len(centerline) * (-1 if form.is_promastigote else 1)
        )
    elif dot_count == 3:
        nuclei, kinetoplasts = [max(nucleus, 0.55)], [kinetoplast, kinetoplast + (size + 1.1) / step / len(centerline)]
    elif dot_count == 1:
        # In a poorly stained parasite, only the more prominent of the two organelles is visible.
        (nuclei if form.species == "trypanosoma_cruzi" else kinetoplasts).clear()
    elif dot_count == 0:
        nuclei, kinetoplasts = [], []

    for position in nuclei:
        center_index = round(np.clip(position, 0, 1) * (len(centerline) - 1))
        span = np.arange(
            max(0, center_index - nucleus_half_length), min(len(centerline), center_index + nucleus_half_length + 1)
        )
        half_widths = np.sqrt(1 - np.linspace(-1, 1, len(span)) ** 2) * np.maximum(
            half_width[span] * nucleus_width_ratio, 0.4
        )
        offset = compute_normals(headings[span]) * half_widths[:, None]
        sketch.fill_polygon(Dye.CHROMATIN, join_edges(centerline[span] + offset, centerline[span] - offset), chromatin)
    for position in kinetoplasts:
        index = round(position * (len(centerline) - 1))
        dot = make_ellipse(
            centerline[index], size * aspect_ratio, size * (1.4 if form.is_promastigote else 1), headings[index]
        )
        sketch.fill_polygon(Dye.CHROMATIN, dot, kinetoplast_intensity * form.kinetoplast_contrast)


def build_morphology(shape: str, curvature: str, dots: int, flagellum: bool, stage: str) -> dict[str, AttributeValue]:
    return {
        "shape_type": shape,
        "curvature": curvature,
        "dot_count": dots,
        "flagellum_present": flagellum,
        "development_stage": stage,
    }
