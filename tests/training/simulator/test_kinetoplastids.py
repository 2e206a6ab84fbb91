from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.taxonomy import ATTRIBUTES
from training.simulator.amastigotes import draw_amastigote
from training.simulator.canvas import Dye
from training.simulator.kinetoplastids import (
    PROMASTIGOTE,
    T_BRUCEI,
    T_CRUZI,
    Anatomy,
    draw_flagellate,
    sample_form_variant,
)

PIXELS_PER_MICRON = 6
FORMS = [T_CRUZI, T_BRUCEI, PROMASTIGOTE, None]


def draw_parasite(seed, form):
    rng = np.random.default_rng(seed)
    return draw_flagellate(rng, form, PIXELS_PER_MICRON) if form else draw_amastigote(rng, PIXELS_PER_MICRON)


@given(st.integers(0, 10**6), st.sampled_from(FORMS))
def test_the_box_bounds_the_drawn_pixels(seed, form):
    sprite = draw_parasite(seed, form)
    rows, columns = np.nonzero(sprite.dyes.sum(axis=2) > 0)
    drawn = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert np.abs(drawn - sprite.xyxy).max() <= 1.2 * PIXELS_PER_MICRON


def test_every_value_of_every_attribute_is_drawn():
    sprites = [draw_parasite(seed, form) for seed in range(150) for form in FORMS]
    for attribute in ATTRIBUTES:
        assert {sprite.attributes[attribute.name] for sprite in sprites} == set(attribute.values)


def test_t_cruzi_has_the_larger_kinetoplast():
    def measure_darkest_area(form):
        layers = [draw_parasite(seed, form).dyes[..., Dye.CHROMATIN] for seed in range(60)]
        return np.median([(layer > 0.9 * layer.max()).sum() for layer in layers])

    assert measure_darkest_area(T_CRUZI) > 2 * measure_darkest_area(T_BRUCEI)


@given(st.integers(0, 10**6), st.sampled_from(FORMS[:3]))
def test_changing_one_attribute_preserves_the_rest_of_the_sprite(seed, form):
    def draw_variant(**change):
        anatomy = replace(Anatomy("S-shaped", 2, True, False), **change)
        return draw_flagellate(np.random.default_rng(seed), form, PIXELS_PER_MICRON, anatomy)

    baseline, without_dots = draw_variant(), draw_variant(dot_count=0)
    assert np.array_equal(baseline.dyes[..., Dye.CYTOPLASM], without_dots.dyes[..., Dye.CYTOPLASM])
    assert baseline.dyes[..., Dye.CHROMATIN].sum() > without_dots.dyes[..., Dye.CHROMATIN].sum()
    assert draw_variant(has_flagellum=False).cover.sum() == pytest.approx(baseline.cover.sum(), rel=0.2)


@given(st.integers(0, 10**6))
def test_no_variant_makes_the_kinetoplast_sizes_overlap(seed):
    cruzi, brucei = (sample_form_variant(np.random.default_rng(seed), form) for form in (T_CRUZI, T_BRUCEI))
    assert min(cruzi.kinetoplast_size) > max(brucei.kinetoplast_size)
