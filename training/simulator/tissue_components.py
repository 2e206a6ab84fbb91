"""Host cells, damaged nuclei and debris of tissue smears. All lengths are micrometres."""

import numpy as np
from numpy.random import Generator

from models.types import Array
from training.simulator.blood import sample_points_within
from training.simulator.canvas import Dye, Sprite, sample_log_uniform
from training.simulator.contaminants import draw_bacteria
from training.simulator.sketch import Sketch, compute_normals, integrate_path, join_edges, sample_blob

_ORIGIN = np.zeros(2)


def draw_host_cell(rng: Generator, pixels_per_micron: float, size: float, chromatin: float) -> tuple[Sprite, Array]:
    """Return a mononuclear cell `size` across, and candidate amastigote positions in its cytoplasm."""
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.6, 1), rng.uniform(0.04, 0.18))
    sketch = Sketch(outline, pixels_per_micron)
    cytoplasm = chromatin * sample_log_uniform(rng, 0.03, 0.45)
    sketch.set_opacity(outline, rng.uniform(0.7, 1))
    sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm)
    vacuole_count = int(rng.choice([0, int(size * rng.uniform(0, 1.5))]))
    vacuoles = sample_points_within(rng, outline, vacuole_count)
    sketch.draw_dots(Dye.CYTOPLASM, vacuoles, rng.uniform(0.5, 3, vacuole_count), cytoplasm * rng.uniform(0, 0.6))
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(0.5, 1.5), rng.uniform(0.05, 0.3))
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(2, 6), 0.3)
    if rng.random() < 0.6:
        # Grey-green cytoplasm, which no blend of the blue and purple dyes gives.
        sketch.fill_polygon(Dye.PIGMENT, outline, cytoplasm * rng.uniform(0, 0.8))
        sketch.apply_texture(rng, Dye.PIGMENT, rng.uniform(1, 4), 0.35)
    if rng.random() < 0.3:
        count = int(sample_log_uniform(rng, 3, 90))
        diameters = rng.uniform(0.15, rng.uniform(0.3, 0.9), count)
        dye = Dye.CHROMATIN if rng.random() < 0.7 else Dye.PIGMENT
        sketch.draw_dots(dye, sample_points_within(rng, outline, count), diameters, chromatin * rng.uniform(0.2, 0.9))
    span = min(size * rng.uniform(0.65, 0.9), rng.uniform(9, 15))
    center = outline[rng.integers(len(outline))] * (1 - span / size) * rng.uniform(0.4, 0.95)
    nucleus = sample_blob(rng, _ORIGIN, span, span * rng.uniform(0.6, 0.95), sample_log_uniform(rng, 0.02, 0.2))
    _fill_nucleus(rng, sketch, nucleus, center, chromatin)
    positions = sample_points_within(rng, outline, 150)
    offsets = positions - center
    nucleus_radii = np.interp(
        np.arctan2(*offsets.T[::-1]), np.arctan2(*nucleus.T[::-1]), np.hypot(*nucleus.T), period=2 * np.pi
    )
    return sketch.to_sprite("white_cell"), positions[np.hypot(*offsets.T) > nucleus_radii + 0.8]


def draw_bare_nucleus(rng: Generator, pixels_per_micron: float, chromatin: float) -> Sprite:
    size = rng.uniform(6, 15)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.5, 1), sample_log_uniform(rng, 0.02, 0.12))
    sketch = Sketch(outline, pixels_per_micron)
    sketch.set_opacity(outline, 0.9)
    _fill_nucleus(rng, sketch, outline, _ORIGIN, chromatin)
    return sketch.to_sprite("white_cell")


def draw_torn_nucleus(rng: Generator, pixels_per_micron: float, chromatin: float) -> Sprite:
    """Fused lobes with concave bites and tapering strands."""
    lobe_count = int(rng.integers(1, 6))
    centers = np.cumsum(rng.normal(0, 2.3, (lobe_count, 2)), axis=0)
    centers -= centers.mean(axis=0)
    sizes = rng.uniform(2.5, 13 / lobe_count**0.5, lobe_count)
    parts = [
        sample_blob(rng, center, size, size * rng.uniform(0.5, 1), rng.uniform(0.05, 0.28))
        for center, size in zip(centers, sizes, strict=True)
    ]
    edge = np.vstack(parts)
    for start in edge[rng.integers(len(edge), size=rng.integers(0, 4))]:
        parts.append(
            _sample_strand(rng, start * 0.7, np.arctan2(*start[::-1]), rng.uniform(3, 12), rng.uniform(0.6, 2))
        )
    sketch = Sketch(np.vstack(parts), pixels_per_micron)
    for part in parts:
        sketch.set_opacity(part, 0.8)
        sketch.fill_polygon(Dye.CHROMATIN, part, chromatin * rng.uniform(0.8, 1.3))
    bite_count = int(rng.integers(0, 5))
    bites = edge[rng.integers(len(edge), size=bite_count)] * rng.uniform(0.6, 1.2, (bite_count, 1))
    sketch.draw_dots(Dye.CHROMATIN, bites, rng.uniform(1, 4, bite_count), chromatin * rng.uniform(0, 0.3))
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.6, 2.5), rng.uniform(0.08, 0.3))
    return sketch.to_sprite()


def draw_chromatin_streak(rng: Generator, pixels_per_micron: float, chromatin: float, heading: float) -> Sprite:
    """Nuclear material drawn out along the smear's `heading`."""
    length, width = sample_log_uniform(rng, 10, 55), sample_log_uniform(rng, 0.4, 3)
    strands = [
        _sample_strand(rng, rng.normal(0, 1, 2), heading + rng.normal(0, 0.2), length * rng.uniform(0.5, 1), width)
        for _ in range(rng.choice([1, 1, 2, 4]))
    ]
    center = np.vstack(strands).mean(axis=0)
    sketch = Sketch(np.vstack(strands) - center, pixels_per_micron)
    for strand in strands:
        sketch.fill_polygon(Dye.CHROMATIN, strand - center, chromatin * rng.uniform(0.3, 1))
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(1.5, 5), 0.25)
    return sketch.to_sprite()


def draw_stain_crystal(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A dense deposit of stain, with or without radiating needles."""
    size, heading = sample_log_uniform(rng, 0.8, 4), rng.uniform(0, 2 * np.pi)
    centers = rng.normal(0, size / 3, (rng.integers(1, 4), 2))
    parts = [sample_blob(rng, center, size * rng.uniform(0.5, 1), size * 0.6, 0.2) for center in centers]
    parts += [
        _sample_strand(rng, _ORIGIN, heading + rng.normal(0, 0.9), size * rng.uniform(1, 3), rng.uniform(0.3, 0.9))
        for _ in range(rng.choice([0, int(rng.integers(2, 12))]))
    ]
    sketch = Sketch(np.vstack(parts), pixels_per_micron)
    for part in parts:
        sketch.fill_polygon(Dye(int(rng.integers(1, len(Dye)))), part, sample_log_uniform(rng, 0.6, 1.8))
    return sketch.to_sprite()


def draw_cytoplasm_fragment(rng: Generator, pixels_per_micron: float) -> Sprite:
    """A lymphoglandular body: an amastigote's size and outline, with no nucleus or kinetoplast."""
    size = sample_log_uniform(rng, 1.8, 7)
    outline = sample_blob(rng, _ORIGIN, size, size * rng.uniform(0.6, 1), rng.uniform(0.02, 0.15))
    sketch = Sketch(outline, pixels_per_micron)
    cytoplasm = sample_log_uniform(rng, 0.06, 0.5)
    sketch.fill_polygon(Dye.CYTOPLASM, outline, cytoplasm)
    sketch.draw_line(Dye.CYTOPLASM, outline, 0.3, cytoplasm * rng.uniform(1, 1.8))
    sketch.apply_texture(rng, Dye.CYTOPLASM, rng.uniform(0.5, 2), rng.uniform(0.1, 0.4))
    return sketch.to_sprite()


DEBRIS = (draw_stain_crystal, draw_cytoplasm_fragment, draw_cytoplasm_fragment, draw_bacteria)


def _fill_nucleus(rng: Generator, sketch: Sketch, outline: Array, center: Array, chromatin: float) -> None:
    amount = chromatin * sample_log_uniform(rng, 0.65, 1.35)
    sketch.fill_polygon(Dye.CHROMATIN, outline + center, amount * rng.uniform(1, 1.35))
    sketch.fill_polygon(Dye.CHROMATIN, outline * rng.uniform(0.75, 0.92) + center, amount)
    nucleolus_count = int(rng.integers(0, 4))
    nucleoli = sample_points_within(rng, outline * 0.7, nucleolus_count) + center
    sketch.draw_dots(Dye.CHROMATIN, nucleoli, rng.uniform(0.7, 2.4, nucleolus_count), amount * rng.uniform(0.35, 1.4))
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(0.35, 0.8), rng.uniform(0.04, 0.18))
    sketch.apply_texture(rng, Dye.CHROMATIN, rng.uniform(1, 2.5), rng.uniform(0.04, 0.2))


def _sample_strand(rng: Generator, start: Array, heading: float, length: float, width: float) -> Array:
    """Return the outline of a strand that tapers from `width` at `start`."""
    headings = heading + np.cumsum(rng.normal(0, rng.uniform(0.01, 0.18), 20))
    path = integrate_path(start, headings, length)
    half_widths = np.maximum(width / 2 * np.linspace(1, 0, 20) ** rng.uniform(0.4, 2.5), 0.08)
    offsets = compute_normals(headings) * half_widths[:, None]
    return join_edges(path + offsets, path - offsets)
