"""Graphics that camera software burns into a photo: text, timestamps, scale bars, pointers and reticles."""

import string

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from models.preprocess.field_of_view import WHITE
from models.types import Array
from training.simulator.canvas import Sprite, sample_log_uniform
from training.simulator.sketch import make_rotation

_GLYPH_HEIGHT = 32
"""In pixels, before the mask is resized."""
_CHARACTERS = list(string.ascii_letters + 2 * string.digits + ".,:;/-_%#@&?!()+=" + " " * 8)
_OPENCV_FONT_COUNT = 8
_PRIMARY_LEVELS = (0, 0, 128, 255)


def draw_overlay(rng: Generator, pixels_per_micron: float) -> Sprite:
    """Return one overlay in a random color. It has its own palette, since it does not take the stain."""
    render = rng.choice(
        np.array([_render_text, _render_scale_bar, _render_pointer, _render_reticle]), p=(0.64, 0.1, 0.16, 0.1)
    )
    mask = np.pad(render(rng), 12)
    scale = sample_log_uniform(rng, 1.6, 9) * pixels_per_micron / _GLYPH_HEIGHT
    ink = cv2.resize(mask, None, fx=scale * rng.uniform(0.8, 1.2), fy=scale, interpolation=cv2.INTER_AREA)
    ink = np.pad(ink, 3).astype(np.float32) / 255
    backdrops = ink, cv2.dilate(ink, np.ones((3, 3))), np.maximum(ink, np.roll(ink, (1, 1), (0, 1))), np.ones_like(ink)
    cover = backdrops[rng.choice(len(backdrops), p=(0.7, 0.12, 0.1, 0.08))]
    opacity = np.float32(1 if rng.random() < 0.8 else rng.uniform(0.4, 1))
    rows, columns = np.nonzero(ink > 0.5 * ink.max())
    anchor_index = rng.integers(len(rows))
    return Sprite(
        dyes=np.dstack([ink, cover - ink]) * opacity,
        cover=cover * opacity,
        anchor=np.array([columns[anchor_index], rows[anchor_index]]) + 0.5,
        xyxy=np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]),
        palette=np.array([_sample_ink_density(rng), _sample_ink_density(rng)], np.float32),
    )


def _sample_ink_density(rng: Generator) -> Array:
    colors = (
        rng.choice(_PRIMARY_LEVELS, 3),
        rng.uniform(0, 255, 3),
        np.full(3, rng.choice([0, 255, rng.uniform(0, 150)])),
        # Blues and purples, which resemble chromatin most.
        rng.uniform((0, 0, 90), (170, 90, 255)),
    )
    return -np.log(colors[rng.integers(len(colors))].clip(rng.uniform(5, 40)) / WHITE)


def _sample_text(rng: Generator) -> str:
    year, month, day, hour, minute = rng.integers((1995, 1, 1, 0, 0), (2040, 13, 29, 24, 60))
    texts = (
        f"{year}-{month:02}-{day:02} {hour:02}:{minute:02}",
        f"{day:02}/{month:02}/{year} {hour}:{minute:02}:{day:02}",
        "x" + "".join(rng.choice(_CHARACTERS, rng.integers(0, 14))),
        "".join(rng.choice(list(string.ascii_lowercase), rng.integers(1, 10))),
        "".join(rng.choice(list(string.ascii_uppercase), rng.integers(1, 8))),
    )
    return texts[rng.integers(len(texts))]


def _render_text(rng: Generator, text: str | None = None) -> Array:
    text = text or _sample_text(rng)
    size = _GLYPH_HEIGHT * (len(text) + 2), 2 * _GLYPH_HEIGHT
    choice = rng.random()
    if choice < 0.55:
        mask = np.zeros(size[::-1], np.uint8)
        font, thickness = int(rng.integers(_OPENCV_FONT_COUNT)), int(rng.integers(1, 5))
        cv2.putText(mask, text, (_GLYPH_HEIGHT // 2, 44), font, 1.2, 255, thickness, cv2.LINE_AA)
    else:
        # Pillow has a scalable sans-serif font, and a bitmap one like those of on-screen displays.
        zoom = 1 if choice < 0.85 else 4
        image = Image.new("L", (size[0] // zoom, size[1] // zoom))
        typeface = ImageFont.load_default(38) if zoom == 1 else ImageFont.load_default_imagefont()
        ImageDraw.Draw(image).text((16 // zoom, 8 // zoom), text, 255, typeface)
        mask = cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_NEAREST)
    mask = cv2.dilate(mask, np.ones(rng.integers(1, 4, 2), np.uint8))
    if rng.random() < 0.2:
        mask = cv2.warpAffine(mask, np.array([[1, -0.25, 8], [0, 1, 0]]), size)
    x, y, width, height = cv2.boundingRect(mask)
    return mask[y : y + height, x : x + width]


def _render_scale_bar(rng: Generator) -> Array:
    label = _render_text(rng, f"{rng.choice([5, 10, 20, 25, 50, 100])} um")
    bar = np.zeros((30, label.shape[1] + int(rng.integers(0, 120))), np.uint8)
    thickness, tick_height = int(rng.integers(2, 12)), int(rng.choice([0, int(rng.integers(6, 14))]))
    bar[14 : 14 + thickness] = 255
    bar[14 - tick_height : 14 + tick_height, :thickness] = bar[14 - tick_height : 14 + tick_height, -thickness:] = 255
    margin = bar.shape[1] - label.shape[1]
    return np.vstack([np.pad(label, ((0, 0), (margin // 2, margin - margin // 2))), bar][:: rng.choice([1, -1])])


def _render_pointer(rng: Generator) -> Array:
    """An arrow, an arrowhead, an eyepiece needle, a cursor or a marker around an object."""
    mask, thickness = np.zeros((160, 160), np.uint8), int(rng.integers(2, 8))
    length, head, shaft = rng.uniform(35, 75), rng.uniform(8, 22), thickness / 2
    half_outlines = (
        [(length, 0), (length - 2 * head, head), (length - 1.7 * head, shaft), (-length, shaft)],
        [(head * 1.5, 0), (-head, head), (-head * rng.uniform(0.3, 1), 0)],
        [(75, 0), (30, shaft + 1), (-75, shaft + 3)],
        [(head * 1.5, 0), (-head * 0.6, head * 0.8), (-head * 0.3, shaft), (-head * 1.5, shaft)],
    )
    kind = rng.integers(len(half_outlines) + 1)
    if kind == len(half_outlines):
        marker = int(rng.integers(7))
        cv2.drawMarker(mask, (80, 80), 255, marker, int(rng.uniform(20, 140)), thickness, cv2.LINE_AA)
        return mask
    half = np.array(half_outlines[kind])
    outline = (np.vstack([half, half[::-1] * (1, -1)]) @ make_rotation(rng.uniform(0, 7)) + 80).astype(np.int32)
    if rng.random() < 0.8:
        return cv2.fillPoly(mask, [outline], 255, cv2.LINE_AA)
    return cv2.polylines(mask, [outline], True, 255, 2, cv2.LINE_AA)


def _render_reticle(rng: Generator) -> Array:
    """A circle, cross hairs or a graduated line."""
    mask, thickness = np.zeros((240, 240), np.uint8), int(rng.integers(2, 5))
    if rng.random() < 0.4:
        return cv2.circle(mask, (120, 120), int(sample_log_uniform(rng, 8, 110)), 255, thickness, cv2.LINE_AA)
    cv2.line(mask, (0, 120), (240, 120), 255, thickness)
    for index, x in enumerate(range(0, 240, int(rng.integers(8, 40)))):
        cv2.line(mask, (x, 120), (x, 95 if index % 5 == 0 else 108), 255, thickness)
    return np.maximum(mask, mask.T) if rng.random() < 0.5 else mask
