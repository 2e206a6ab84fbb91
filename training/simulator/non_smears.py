"""Images that show no smear: stand-ins for ordinary photos, documents, blanks and noise."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from models.types import Array
from training.simulator.canvas import sample_log_uniform, sample_smooth_noise
from training.simulator.sketch import sample_blob

_FONT_COUNT = 8


def draw_non_smear(rng: Generator, size: int) -> Array:
    generators = (_draw_dead_leaves, _draw_document, _draw_shapes, _draw_clouds, _draw_blank, _draw_noise)
    image = generators[rng.choice(len(generators), p=(0.42, 0.17, 0.16, 0.1, 0.1, 0.05))](rng, size)
    return image.clip(0, 255).astype(np.uint8)


def draw_text(rng: Generator, image: Array, origin: Array, height: float, color: Array, length: int) -> None:
    text = "".join(rng.choice(list(string.ascii_letters + string.digits + ".:/" + " " * 12), length))
    font, thickness = int(rng.integers(_FONT_COUNT)), 1 + int(height > 20)
    cv2.putText(image, text, origin.astype(int).tolist(), font, height / 24, color.tolist(), thickness, cv2.LINE_AA)


def _sample_color(rng: Generator) -> Array:
    return (rng.uniform(20, 235) + rng.normal(0, sample_log_uniform(rng, 8, 90), 3)).clip(0, 255)


def _draw_blank(rng: Generator, size: int) -> Array:
    shading = sample_smooth_noise(rng, (size, size), size)[..., None] * sample_log_uniform(rng, 0.002, 0.06)
    return (rng.uniform(130, 245) + rng.normal(0, 12, 3)) * (1 + shading)


def _draw_noise(rng: Generator, size: int) -> Array:
    noise = rng.uniform(-1, 1, (size, size, rng.choice([1, 3]))) * sample_log_uniform(rng, 10, 160)
    return rng.uniform(100, 170, 3) + noise


def _draw_clouds(rng: Generator, size: int) -> Array:
    """High-contrast noise in arbitrary colors. Faint clouds would resemble a thick film."""
    image = np.full((size, size, 3), _sample_color(rng), np.float32)
    for _ in range(rng.integers(2, 5)):
        cloud = sample_smooth_noise(rng, (size, size), sample_log_uniform(rng, 1.5, size / 2))
        cloud = np.tanh(cloud * 4) if rng.random() < 0.4 else cloud
        image += cloud[..., None] * (rng.normal(0, 0.7, 3) + rng.normal()) * sample_log_uniform(rng, 12, 50)
    return image


def _draw_dead_leaves(rng: Generator, size: int) -> Array:
    """Occluding shapes with power-law sizes, which have the statistics of natural photos."""
    palette = np.array([_sample_color(rng) for _ in range(rng.integers(2, 8))])
    image: Array = np.full((size, size, 3), palette[0], np.uint8)
    for _ in range(rng.integers(1, 5)):
        # Each layer is one object or texture: foliage, petals, bricks.
        center, spread = rng.uniform(0, size, 2), sample_log_uniform(rng, size / 10, size)
        min_width, aspect = sample_log_uniform(rng, 2, size / 6), sample_log_uniform(rng, 0.1, 1)
        colors, is_rectangular = palette[rng.integers(len(palette), size=3)], rng.random() < 0.35
        outlines = [sample_blob(rng, np.zeros(2), 1, aspect, rng.uniform(0, 0.25)) for _ in range(4)]
        if is_rectangular:
            outlines = [np.array([(0, 0), (1, 0), (1, aspect), (0, aspect)]) @ (np.eye(2) + rng.normal(0, 0.2, (2, 2)))]
        count = int(min(500, 5 + (spread / min_width) ** 2 * rng.uniform(0.5, 4)))
        widths = np.minimum(min_width * (1 + rng.pareto(1.6, count)), size)
        fills = (colors[rng.integers(3, size=count)] * rng.lognormal(0, 0.3, (count, 1))).clip(0, 255)
        shades = ((1, 1),) if rng.random() < 0.5 else ((1, 0.55), (0.88, 0.8), (0.7, 1), (0.45, 1.12))
        for index, (xy, width) in enumerate(zip(rng.normal(center, spread, (count, 2)), widths, strict=True)):
            # Nested outlines of increasing brightness imitate a curved, lit surface.
            for size_factor, brightness in shades:
                polygon = (outlines[index % len(outlines)] * width * size_factor + xy).astype(np.int32)
                cv2.fillPoly(image, [polygon], (fills[index] * brightness).tolist(), cv2.LINE_AA)
        if rng.random() < 0.3:
            image = cv2.GaussianBlur(image, (0, 0), sample_log_uniform(rng, 1, 8))
    shading = sum(
        sample_smooth_noise(rng, image.shape, grain) * sample_log_uniform(rng, 0.01, 0.2) for grain in (2, 7, 25, 90)
    )
    return image * np.exp(shading)[..., None]


def _draw_document(rng: Generator, size: int) -> Array:
    paper, ink = _draw_blank(rng, size), _sample_color(rng) * rng.uniform(0, 0.6)
    image, height = paper.clip(0, 255).astype(np.uint8), sample_log_uniform(rng, 4, 40)
    margin, line_probability, is_ruled = rng.uniform(0, size / 5), rng.uniform(0.4, 1.3), rng.random() < 0.3
    for baseline in np.arange(height, size, height * rng.uniform(1.2, 2.2)):
        if rng.random() < line_probability:
            draw_text(rng, image, np.array([margin, baseline]), height, ink, int(rng.uniform(0.8, 2) * size / height))
        if is_ruled:
            cv2.line(image, (0, int(baseline) + 2), (size, int(baseline) + 2), ink.tolist())
    return 255 - image if rng.random() < 0.15 else image


def _draw_shapes(rng: Generator, size: int) -> Array:
    """Flat discs, polygons and lines, as in charts and screenshots."""
    image = _draw_blank(rng, size).clip(0, 255).astype(np.uint8)
    typical_radius, disc_probability = sample_log_uniform(rng, 4, 40), rng.choice([0, 0.3, 1])
    for _ in range(rng.integers(6, 80)):
        center, radius = rng.uniform(0, size, 2), typical_radius * rng.uniform(0.5, 1.5)
        corners, color = rng.normal(center, radius, (4, 2)).astype(np.int32), rng.uniform(0, 255, 3).tolist()
        if rng.random() < disc_probability:
            cv2.circle(image, center.astype(int).tolist(), int(radius), color, cv2.FILLED, cv2.LINE_AA)
        elif rng.random() < 0.5:
            cv2.fillPoly(image, [corners], color, cv2.LINE_AA)
        else:
            cv2.polylines(image, [corners], False, color, int(rng.integers(1, 4)), cv2.LINE_AA)
    return image
