"""The sprites that the samplers paste: drawn on first use and then reused, since drawing dominates their time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from models.taxonomy import RED_CELL_MICRONS, AttributeValue
from models.types import Array
from training.datasets.promastigotes import CROP_PIXELS_PER_MICRON, PromastigotePatch
from training.simulator import blood, contaminants, scenes, tissue_components
from training.simulator.amastigotes import WELL_STAINED, AmastigoteStyle, draw_amastigote
from training.simulator.canvas import Sprite, sample_log_uniform
from training.simulator.culture import sample_promastigote_anatomy
from training.simulator.kinetoplastids import (
    PROMASTIGOTE,
    T_BRUCEI,
    T_CRUZI,
    Anatomy,
    Form,
    draw_flagellate,
    sample_form_variant,
)
from training.simulator.overlays import draw_overlay
from training.simulator.sketch import make_rotation

DrawSprite = Callable[[Generator, float], Sprite]
"""Takes the pixels per micrometre."""

_PROMASTIGOTE_ATTRIBUTES: dict[str, AttributeValue] = {"flagellum_present": True, "development_stage": "mature"}
_SCALE_SPREAD = 0.12


class SpriteBank:
    """An entry depends only on its index, so every data-loader worker holds the same sprites."""

    def __init__(self, draw: DrawSprite, cell_diameter: float, size: int) -> None:
        self._draw, self._pixels_per_micron, self._size = draw, cell_diameter / RED_CELL_MICRONS, size
        self._sprites: dict[int, Sprite] = {}

    def sample(self, rng: Generator) -> Sprite:
        index = int(rng.integers(self._size))
        if index not in self._sprites:
            entry_rng = np.random.default_rng([6, self._size, index])
            scale = self._pixels_per_micron * np.exp(entry_rng.normal(0, _SCALE_SPREAD))
            self._sprites[index] = self._draw(entry_rng, scale)
        return self._sprites[index].reorient(int(rng.integers(8)))


class SpriteLibrary:
    """Every bank at one scale. Each holds a multiple of `bank_size` sprites."""

    def __init__(
        self, cell_diameter: float, bank_size: int, promastigotes: list[PromastigotePatch], debris: Array
    ) -> None:
        def make_bank(draw: DrawSprite, multiple: int) -> SpriteBank:
            return SpriteBank(draw, cell_diameter, multiple * bank_size)

        self.debris = debris
        self.draw_promastigote = partial(draw_promastigote, promastigotes)
        self.trypanosomes = make_bank(draw_trypanosome, 12)
        self.promastigotes = make_bank(self.draw_promastigote, 4)
        self.amastigotes = make_bank(draw_varied_amastigote, 10)
        self.distractors = make_bank(draw_distractor, 6)
        self.overlays = make_bank(draw_overlay, 3)
        self.crop_backgrounds = make_bank(partial(draw_crop_background, promastigotes), 1) if promastigotes else None


def draw_trypanosome(rng: Generator, pixels_per_micron: float, anatomy: Anatomy | None = None) -> Sprite:
    return _draw_variant(rng, (T_CRUZI, T_BRUCEI)[rng.integers(2)], pixels_per_micron, anatomy)


def draw_promastigote(
    patches: list[PromastigotePatch], rng: Generator, pixels_per_micron: float, anatomy: Anatomy | None = None
) -> Sprite:
    """Real or simulated. A culture has no red cells to give the scale, so it varies more than for other forms."""
    pixels_per_micron *= sample_log_uniform(rng, 0.75, 1.3)
    if anatomy or not patches or rng.random() < 0.35:
        return _draw_variant(rng, PROMASTIGOTE, pixels_per_micron, anatomy or sample_promastigote_anatomy(rng))
    patch = patches[rng.integers(len(patches))]
    sprite = _warp_crop(rng, patch.density, patch.mask, pixels_per_micron)
    return replace(sprite, category="leishmania", attributes=_PROMASTIGOTE_ATTRIBUTES)


def draw_crop_background(patches: list[PromastigotePatch], rng: Generator, pixels_per_micron: float) -> Sprite:
    """The seam and grain of a pasted promastigote, without the promastigote."""
    patch = patches[rng.integers(len(patches))]
    return _warp_crop(rng, patch.background, patch.mask, pixels_per_micron)


def draw_varied_amastigote(rng: Generator, pixels_per_micron: float, shape: str | None = None) -> Sprite:
    style = AmastigoteStyle.sample(rng) if rng.random() < 0.5 else WELL_STAINED
    return draw_amastigote(rng, pixels_per_micron, shape, style)


def draw_distractor(rng: Generator, pixels_per_micron: float) -> Sprite:
    """Return an object of blood or tissue that is not a parasite."""
    if rng.random() < 0.62:
        return scenes.CLUTTER[rng.integers(len(scenes.CLUTTER))](rng, pixels_per_micron)
    chromatin = sample_log_uniform(rng, 0.4, 1.5)
    kinds = (
        *tissue_components.DEBRIS,
        blood.draw_ghost_cell,
        contaminants.draw_scratch,
        contaminants.draw_dust,
        partial(tissue_components.draw_torn_nucleus, chromatin=chromatin),
        partial(tissue_components.draw_chromatin_streak, chromatin=chromatin, heading=rng.uniform(0, 7)),
    )
    return kinds[rng.integers(len(kinds))](rng, pixels_per_micron)


def _draw_variant(rng: Generator, form: Form, pixels_per_micron: float, anatomy: Anatomy | None) -> Sprite:
    form, anatomy = sample_form_variant(rng, form), anatomy or Anatomy.sample(rng, form)
    if anatomy.dot_count == 0:
        # A faint body with no chromatin is indistinguishable from a lysed red cell.
        form = replace(form, cytoplasm=(0.2, form.cytoplasm[1]))
    sprite = draw_flagellate(rng, form, pixels_per_micron, anatomy)
    if rng.random() < 0.7:
        return sprite
    # Many real crops have a bright refraction halo, which must not come to mean Leishmania.
    blurred = cv2.GaussianBlur(sprite.dyes, (0, 0), rng.uniform(0.3, 0.6) * pixels_per_micron)
    return replace(sprite, dyes=sprite.dyes - np.float32(rng.uniform(0.3, 0.9)) * (blurred - sprite.dyes).clip(0))


def _warp_crop(rng: Generator, density: Array, mask: Array, pixels_per_micron: float) -> Sprite:
    """Rotate and resize a crop, either whole or cut out along `mask`. The sprite's box bounds `mask`."""
    scale = pixels_per_micron / CROP_PIXELS_PER_MICRON
    linear = np.diag(scale * np.exp(rng.normal(0, 0.1, 2))) @ make_rotation(rng.uniform(0, 2 * np.pi))
    if rng.random() < 0.6:
        alpha = cv2.GaussianBlur(cv2.dilate(mask.astype(np.float32), np.ones((11, 11), np.uint8)), (0, 0), 2)
        density = density * alpha[..., None]
    points = np.argwhere(mask)[::3, ::-1] @ linear
    margin = 1.3 * pixels_per_micron
    origin = points.min(axis=0) - margin
    width, height = np.ceil(points.max(axis=0) + margin - origin).astype(int)
    smoothed = cv2.GaussianBlur(density, (0, 0), 0.3 / scale)
    warped = cv2.warpAffine(smoothed, np.column_stack([linear.T, -origin]), (width, height))
    corners = np.array([points.min(axis=0) - 1, points.max(axis=0) + 1]) - origin
    stain = np.diag(np.exp(rng.normal(0, 0.12, 3))) * sample_log_uniform(rng, 0.7, 1.4)
    # The crops are nearly all magenta. Adding green density to red gives the bluer stains.
    stain[1, 0] = max(0, rng.uniform(-0.3, 0.5))
    cover = (warped[..., 1] * rng.uniform(0, 4)).clip(0, 0.8).astype(np.float32)
    return Sprite(warped, cover, corners.mean(axis=0), xyxy=corners.ravel(), palette=stain.astype(np.float32))
