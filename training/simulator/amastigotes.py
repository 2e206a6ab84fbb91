"""Leishmania amastigotes. All lengths are micrometres."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from training.simulator.canvas import Dye, Sprite, sample_log_uniform
from training.simulator.kinetoplastids import Range, build_morphology
from training.simulator.sketch import Sketch, make_ellipse, make_rotation, sample_blob

AMASTIGOTE_SHAPES = ("oval", "amoeboid", "other")


@dataclass(frozen=True)
class AmastigoteStyle:
    """Ranges shared by the amastigotes of one smear. The defaults are well stained and well spread."""

    scale: float = 1.0
    cytoplasm: Range = (0.02, 0.35)
    chromatin: Range = (0.35, 1.4)
    membrane_contrast: float = 1.0
    nucleus_aspect: float = 1.0
    kinetoplast_scale: float = 1.0
    kinetoplast_contrast: float = 1.0
    halo: float = 1.2
    """Largest size of the unstained vacuole, relative to the body."""

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        cytoplasm, chromatin = sample_log_uniform(rng, 0.015, 0.28), sample_log_uniform(rng, 0.35, 1.4)
        return cls(
            scale=rng.uniform(0.8, 1.1),
            cytoplasm=(0.6 * cytoplasm, min(1.5 * cytoplasm, 0.4 * chromatin)),
            chromatin=(0.7 * chromatin, 1.25 * chromatin),
            membrane_contrast=sample_log_uniform(rng, 0.15, 1.2) * min(1, chromatin),
            nucleus_aspect=rng.uniform(1, 1.45),
            kinetoplast_scale=rng.uniform(0.8, 1.2),
            kinetoplast_contrast=rng.uniform(0.75, 1.3),
            halo=rng.uniform(1.05, 1.35),
        )


WELL_STAINED = AmastigoteStyle()


def draw_amastigote(
    rng: Generator, pixels_per_micron: float, shape: str | None = None, style: AmastigoteStyle = WELL_STAINED
) -> Sprite:
    shape = shape or AMASTIGOTE_SHAPES[rng.choice(len(AMASTIGOTE_SHAPES), p=(0.84, 0.08, 0.08))]
    length = style.scale * (rng.uniform(2.2, 4.2) if shape == "oval" else rng.uniform(3, 4.4))
    width = length * rng.uniform(0.6, 0.95)
    angle = rng.uniform(0, 2 * np.pi)
    rotation = make_rotation(angle)
    outline = make_ellipse(np.zeros(2), length, width)
    if shape == "amoeboid":
        outline = sample_blob(rng, np.zeros(2), length * 1.2, length * 1.1, 0.3)
    elif shape == "other":
        # Pear-shaped: the transition to a promastigote.
        outline = outline * (1.35, 1)
        outline[:, 1] *= 1 - 0.95 * outline[:, 0] / length
    outline = outline @ rotation

    sketch = Sketch(outline, pixels_per_micron)
    cytoplasm = sample_log_uniform(rng, *style.cytoplasm)
    sketch.set_opacity(outline * rng.uniform(1, style.halo), rng.uniform(0.5, 1))
    sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm)
    membrane = cytoplasm + style.membrane_contrast * rng.uniform(0, 0.6) ** 2
    sketch.draw_line(Dye.CYTOPLASM, np.vstack([outline, outline[:1]]), 0.25, membrane)
    sketch.apply_texture(rng, Dye.CYTOPLASM, 1.0, 0.3)

    dot_count = int(rng.choice(4, p=(0, 0.02, 0.95, 0.03)))
    chromatin = sample_log_uniform(rng, *style.chromatin)
    size = rng.uniform(0.3, 0.52) * length
    center = np.array([-(length - size) * rng.uniform(0.25, 0.5), rng.normal(0, 0.08) * width]) @ rotation
    nucleus = sample_blob(rng, np.zeros(2), size * rng.uniform(0.95, 1.2), size * 0.8, 0.06)
    # The nucleus is flattened against the membrane.
    nucleus = (nucleus @ rotation.T * (style.nucleus_aspect**-0.6, style.nucleus_aspect**0.4)) @ rotation
    sketch.fill_polygon(Dye.CHROMATIN, nucleus + center, chromatin)
    sketch.apply_texture(rng, Dye.CHROMATIN, 0.5, 0.15)
    for offset in ([], [], [rng.uniform(-0.22, 0.22)], [-0.25, 0.25])[dot_count]:
        center = np.array([length * rng.uniform(0.14, 0.3), offset * width]) @ rotation
        rod_length, rod_width = style.kinetoplast_scale * rng.uniform((0.5, 0.3), (1.15, 0.55))
        rod = make_ellipse(center, rod_length, rod_width, rng.uniform(0, np.pi))
        sketch.fill_polygon(Dye.CHROMATIN, rod, chromatin * rng.uniform(0.8, 1.9) * style.kinetoplast_contrast)
    return sketch.to_sprite("leishmania", build_morphology(shape, "round", dot_count, False, "immature"))
