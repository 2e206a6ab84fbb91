"""A window on a real or simulated field, onto which distractors and parasites are pasted."""

import cv2
import numpy as np
from numpy.random import Generator

from models.box_ops import get_box_centers
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.stain import to_density
from models.types import Array
from training.datasets.fields import Field
from training.datasets.labels import Annotation, Labels
from training.datasets.tissue_fields import CULTURE, ignore_occluded
from training.samplers.sprites import SpriteBank, SpriteLibrary
from training.simulator import scenes, tissue_components
from training.simulator.canvas import Canvas, estimate_stain_strength, sample_log_uniform, sample_palette
from training.simulator.tissue import select_separated_positions
from training.transforms import augmentation

_DEBRIS_SIZE = 0.85
"""In cell diameters."""
_MAX_TILT = 0.3


class Scene:
    def __init__(
        self, rng: Generator, sprites: SpriteLibrary, field: Field, center: Array, size: int, diameter: float
    ) -> None:
        self._rng, self._sprites, self._field = rng, sprites, field
        # A rotation would make the boxes of a culture's elongated parasites inexact.
        max_tilt = 0 if field.source == CULTURE else _MAX_TILT
        self.affine = augmentation.sample_affine(rng, center, size, diameter / CELL_DIAMETER, max_tilt)
        window = augmentation.warp_image(field.flat, self.affine, size, sharp=diameter > 0.8 * CELL_DIAMETER)
        palette = sample_palette(rng, field.cell_strength)
        self.canvas = Canvas(to_density(window), diameter, palette, sample_log_uniform(rng, 0.06, 0.23))
        labels = field.labels.transform(self.affine)
        overlaps_window = (labels.xyxy[:, 2:] > 0) & (labels.xyxy[:, :2] < size)
        self._field_labels = labels[overlaps_window[:, 0] & overlaps_window[:, 1]]

    def collect_labels(self) -> Labels:
        pasted = Labels.from_annotations(self.canvas.annotations)
        return ignore_occluded(self._field_labels, pasted.select_confirmed("white_cell", "infected_cell")) + pasted

    def add_distractors(self, rate: float = 1) -> None:
        """`rate` scales the expected number of every kind. At 1 it suits a detector tile."""
        rng, canvas, sprites = self._rng, self.canvas, self._sprites
        if rng.random() < 0.06 * rate:
            scenes.add_hollow_cells(rng, canvas, int(rng.integers(1, 4)))
        if rng.random() < 0.1 * rate:
            hosts = get_box_centers(self._field_labels.select_confirmed("red_cell").xyxy)
            scenes.add_malaria(rng, canvas, rng.permutation(hosts)[: rng.integers(1, 4)])
        for _ in range(rng.poisson(1.2 * rate)):
            canvas.paste(sprites.distractors.sample(rng), rng.uniform(0, canvas.size))
        for _ in range(rng.poisson(1.2 * rate) if len(sprites.debris) else 0):
            self.add_debris(rng.uniform(0, canvas.size))
        scenes.add_white_cells(rng, canvas, int(rng.random() < 0.04 * rate))
        if sprites.crop_backgrounds and rng.random() < 0.25 * rate:
            canvas.paste(sprites.crop_backgrounds.sample(rng), rng.uniform(0, canvas.size))

    def add_overlays(self, count: int) -> None:
        """Call it last: an overlay hides the objects under it."""
        for _ in range(count):
            self.canvas.paste(self._sprites.overlays.sample(self._rng), self._rng.uniform(0, self.canvas.size))

    def add_debris(self, xy: Array) -> None:
        rng, canvas, debris = self._rng, self.canvas, self._sprites.debris
        size = round(_DEBRIS_SIZE * canvas.cell_diameter)
        x, y = (xy - size / 2).clip(0, canvas.size - size).astype(int).tolist()
        patch = debris[rng.integers(len(debris))] * estimate_stain_strength(self._field.cell_strength)
        scale = canvas.cell_diameter / CELL_DIAMETER * sample_log_uniform(rng, 0.85, 1.3)
        warped = augmentation.warp_patch(rng, patch, np.full(2, size / 2), size, scale)
        canvas.density[y : y + size, x : x + size] += warped * np.float32(sample_log_uniform(rng, 0.7, 1.4))
        # A patch is never a parasite, but whether it is a platelet is unknown.
        start, end = size / 4, 3 * size / 4
        canvas.annotations.append(Annotation("platelet", (x + start, y + start, x + end, y + end), ignore=True))

    def add_flagellates(self, bank: SpriteBank, count: int, margin: float = 0.06) -> None:
        for _ in range(count):
            scenes.paste_on_background(self._rng, self.canvas, bank.sample(self._rng), margin)

    def add_free_amastigotes(self, count: int) -> None:
        """Scatter them, or cluster them around the darkest object, which is usually a nucleus."""
        rng, canvas = self._rng, self.canvas
        candidates = rng.uniform(0.03, 0.97, (count, 4, 2)) * canvas.size
        if rng.random() < 0.6:
            darkest = cv2.minMaxLoc(cv2.blur(canvas.density[..., 1], (15, 15)))[3]
            candidates = darkest + rng.normal(0, 0.9 * canvas.cell_diameter, (count, 4, 2))
        for positions in candidates:
            position = scenes.select_emptiest_position(canvas, positions, np.zeros((1, 2)))
            canvas.paste(self._sprites.amastigotes.sample(rng), position)

    def add_macrophage(self, amastigote_count: int, first_position: Array) -> None:
        """`first_position` is where the first amastigote lies, or would lie if `amastigote_count` were not 0."""
        rng, scale = self._rng, self.canvas.pixels_per_micron
        size, chromatin = rng.uniform(14, 22) + 0.4 * amastigote_count, sample_log_uniform(rng, 0.5, 1.5)
        sprite, offsets = tissue_components.draw_host_cell(rng, scale, size, chromatin)
        offsets = select_separated_positions(offsets[: 1 + 3 * amastigote_count], rng.uniform(2.3, 3)) * scale
        center = first_position - offsets[:1].sum(axis=0)
        self.canvas.paste(sprite, center)
        for offset in offsets[:amastigote_count]:
            self.canvas.paste(self._sprites.amastigotes.sample(rng), center + offset)

    def render_input(self, max_blur: float = 1.0) -> Array:
        densities = self.canvas.density, self._field.cell_density
        if self._rng.random() < 0.5:
            densities = augmentation.recolor_cells(self._rng, *densities)
        return augmentation.make_network_input(self._rng, *densities, max_blur)


def sample_window_center(rng: Generator, field: Field, margin: float, dark_probability: float, spread: float) -> Array:
    """With `dark_probability`, the center is within `spread` pixels of a dark spot, where false positives arise."""
    size = np.array(field.flat.shape[1::-1])
    center = rng.uniform(0, size)
    if rng.random() < dark_probability:
        x, y = rng.integers(0, size, (int(sample_log_uniform(rng, 50, 4000)), 2)).T
        darkest = field.flat[y, x, 1].argmin()
        center = np.array([x[darkest], y[darkest]]) + rng.uniform(-spread, spread, 2)
    return center.clip(np.minimum(size / 2, margin), size - np.minimum(size / 2, margin))


def list_labelled_boxes(sources: list[list[Field]], *categories: str) -> list[tuple[Field, Array]]:
    return [
        (field, box)
        for fields in sources
        for field in fields
        for box in field.labels.select_confirmed(*categories).xyxy
    ]
