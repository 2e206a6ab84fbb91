import cv2
import numpy as np
import pytest

from training.simulator.canvas import Canvas, Sprite, sample_palette
from training.simulator.overlays import draw_overlay


def make_canvas(seed):
    return Canvas(np.zeros((60, 60, 3), np.float32), 40, sample_palette(np.random.default_rng(seed), 0.3), 0.01)


@pytest.mark.parametrize("orientation", range(8))
def test_a_reoriented_sprite_keeps_its_box_and_anchor_on_its_pixels(orientation):
    dyes = np.zeros((20, 30, 4), np.float32)
    dyes[2:7, 4:15] = 1
    sprite = Sprite(dyes, dyes[..., 0].copy(), np.array([4.0, 2.0]), xyxy=np.array([4, 2, 15, 7]))
    canvas = make_canvas(0)
    xyxy = canvas.paste(sprite.reorient(orientation), np.array([30, 30]))
    x, y, width, height = cv2.boundingRect((canvas.density[..., 1] > 0.5).astype(np.uint8))
    assert xyxy.tolist() == [x, y, x + width, y + height]
    assert 30 in xyxy[::2]
    assert 30 in xyxy[1::2]


@pytest.mark.parametrize("seed", range(30))
def test_an_overlay_is_unlabelled_and_independent_of_the_stain(seed):
    overlay, first, second = draw_overlay(np.random.default_rng(seed), 4), make_canvas(0), make_canvas(1)
    for canvas in (first, second):
        canvas.paste(overlay, np.array([30, 30]))
    assert first.density[29:32, 29:32].any()
    assert np.array_equal(first.density, second.density)
    assert not first.annotations
