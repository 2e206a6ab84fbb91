"""Examples for the kinetoplastid classifier: a box as the detector might propose it, and its ground truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from models.box_ops import compute_iou, get_box_centers, get_box_sizes, make_boxes
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import WHITE
from models.preprocess.roi_crops import compute_roi_sides, crop_roi, to_roi_coordinates
from models.taxonomy import ATTRIBUTES, KINETOPLASTIDS, RED_CELL_MICRONS
from models.types import Array
from training.datasets.fields import Field, compute_source_weights
from training.datasets.labels import CATEGORIES, UNKNOWN, Annotation, Labels
from training.datasets.tissue_fields import CULTURE, TISSUE
from training.samplers.scene import Scene, list_labelled_boxes, sample_window_center
from training.samplers.sprites import SpriteLibrary, draw_distractor, draw_trypanosome, draw_varied_amastigote
from training.simulator import artefacts, blood, scenes
from training.simulator.amastigotes import AMASTIGOTE_SHAPES
from training.simulator.canvas import Sprite, sample_log_uniform
from training.simulator.kinetoplastids import Anatomy
from training.simulator.plasmodium import Infection

_SIMULATED_PROBABILITY = 0.15
_UNIFORM_ANATOMY_PROBABILITY = 0.3
_MINED_PROBABILITY = 0.2
_EXTRA_DISTRACTORS = (
    *[artefacts.draw_fibre, blood.draw_ghost_cell] * 2,
    artefacts.draw_pappenheimer_bodies,
    blood.draw_white_cell,
)
_FULL_FRAME = np.array([0, 0, 1, 1], np.float32)
_MIN_POSITIVE_IOU, _MAX_NEGATIVE_IOU = 0.4, 0.2

Proposal = tuple[Scene, Array]


@dataclass(frozen=True)
class RoiExample:
    pixels: Array
    has_objectness_label: bool
    """False if the box's IoU with a parasite is between _MAX_NEGATIVE_IOU and _MIN_POSITIVE_IOU."""
    species: int
    xyxy: Array
    morphology: Array


class RoiSampler:
    def __init__(
        self,
        by_source: dict[str, list[Field]],
        tissue_fields: dict[str, list[Field]],
        false_detections: dict[str, list[Array]],
        sprites: SpriteLibrary,
    ) -> None:
        self._sources, self._tissue_fields, self._sprites = list(by_source.values()), tissue_fields, sprites
        self._source_weights = compute_source_weights(by_source, _SIMULATED_PROBABILITY)
        samplers: list[tuple[Callable[[Generator], Proposal], float]] = [
            (self._propose_trypanosome, 0.25),
            (self._propose_promastigote, 0.1),
            (self._propose_amastigote, 0.07),
            (self._propose_distractor, 0.11),
            (self._propose_overlay, 0.05),
            (self._propose_hollow_cell, 0.015),
            (self._propose_dark_spot, 0.1),
        ]
        infected_cells = list_labelled_boxes(self._sources, "infected_cell", "plasmodium")
        samplers.append((partial(self._propose_infected_cell, infected_cells), 0.04 * bool(infected_cells)))
        for sources, weight in (
            (self._sources, 0.035),
            ([tissue_fields[TISSUE]], 0.12),
            ([tissue_fields[CULTURE]], 0.01),
        ):
            boxes = list_labelled_boxes(sources, *KINETOPLASTIDS)
            samplers.append((partial(self._propose_listed_box, boxes, np.arange(len(boxes)) + 1), weight * bool(boxes)))
        for source, rows in false_detections.items():
            fields = (by_source | tissue_fields)[source]
            boxes = [(field, row[:4]) for field, field_rows in zip(fields, rows, strict=True) for row in field_rows]
            weight = _MINED_PROBABILITY / len(false_detections) * min(1, len(boxes) / 1000) ** 0.3
            cumulative_scores = np.cumsum(np.concatenate(rows)[:, 4] ** 0.8)
            samplers.append((partial(self._propose_listed_box, boxes, cumulative_scores), weight))
        self._samplers, weights = zip(*samplers, strict=True)
        self._cumulative_weights = np.cumsum(weights) / sum(weights)

    def __call__(self, rng: Generator) -> RoiExample:
        scene, box = self._samplers[np.searchsorted(self._cumulative_weights, rng.random())](rng)
        box = _jitter_box(rng, box)
        pixels = crop_roi(_add_image_border(rng, scene.render_input(max_blur=1.3), box), box)
        labels = scene.collect_labels()
        parasites = labels[labels.is_any(*KINETOPLASTIDS)]
        ious = compute_iou(box[None], parasites.xyxy)[0]
        max_iou = ious.max(initial=0)
        if max_iou < _MIN_POSITIVE_IOU or parasites.ignore[ious.argmax()]:
            is_negative = max_iou < _MAX_NEGATIVE_IOU
            return RoiExample(pixels, is_negative, UNKNOWN, _FULL_FRAME, np.full(len(ATTRIBUTES), UNKNOWN))
        best = ious.argmax()
        xyxy = to_roi_coordinates(parasites.xyxy[best, None], box[None])[0].astype(np.float32)
        species = int(parasites.category[best]) - CATEGORIES.index(KINETOPLASTIDS[0])
        return RoiExample(pixels, True, species, xyxy, parasites.morphology[best])

    def _propose_trypanosome(self, rng: Generator) -> Proposal:
        draw = partial(draw_trypanosome, anatomy=_sample_optional_anatomy(rng, _UNIFORM_ANATOMY_PROBABILITY))
        scene, box = self._propose_sprite(rng, draw, tissue_probability=0.03, culture_probability=0.1)
        # A negative: the nucleus and kinetoplast alone resemble an amastigote.
        return scene, _sample_box_at_darkest(rng, scene, box) if rng.random() < 0.06 else box

    def _propose_promastigote(self, rng: Generator) -> Proposal:
        draw = partial(self._sprites.draw_promastigote, anatomy=_sample_optional_anatomy(rng, 0.12))
        scene, box = self._propose_sprite(rng, draw, tissue_probability=0.03, culture_probability=0.62)
        return scene, _sample_box_at_darkest(rng, scene, box) if rng.random() < 0.06 else box

    def _propose_amastigote(self, rng: Generator) -> Proposal:
        if rng.random() < 0.65:
            shape = rng.choice(AMASTIGOTE_SHAPES) if rng.random() < _UNIFORM_ANATOMY_PROBABILITY else None
            return self._propose_sprite(rng, partial(draw_varied_amastigote, shape=shape), 0, 0.1)
        scene = self._sample_scene(rng, _sample_diameter(rng), 0.8 * CELL_DIAMETER)
        center = scene.canvas.size / 2
        scene.add_macrophage(int(rng.choice([0, 1, 4, 12])), center)
        boxes = scene.collect_labels().select_confirmed("leishmania").xyxy
        if not len(boxes):
            return scene, _sample_box_at_darkest(rng, scene, make_boxes(center[None], 0.5 * CELL_DIAMETER)[0])
        return scene, boxes[np.linalg.norm(get_box_centers(boxes) - center, axis=1).argmin()]

    def _propose_distractor(self, rng: Generator) -> Proposal:
        choice = rng.random()
        if choice < 0.35:
            return self._propose_sprite(rng, draw_distractor, 0.1, 0.2)
        if choice < 0.47:
            return self._propose_sprite(rng, _EXTRA_DISTRACTORS[rng.integers(len(_EXTRA_DISTRACTORS))], 0.1, 0.2)
        if choice < 0.52 and (backgrounds := self._sprites.crop_backgrounds):
            return self._propose_sprite(rng, lambda rng, _: backgrounds.sample(rng), 0, 0.6)
        is_debris = choice < 0.85 and len(self._sprites.debris) > 0
        is_small = is_debris or rng.random() < 0.5
        span = (0.8 if is_small else 1.5) * CELL_DIAMETER
        scene = self._sample_scene(rng, _sample_diameter(rng), span, tissue_probability=0.15 * is_debris)
        center = scene.canvas.size / 2
        if is_debris:
            scene.add_debris(center)
        else:
            scenes.add_infected_cell(rng, scene.canvas, blood.RedCellStyle.sample(rng), center, Infection.sample(rng))
        box = make_boxes(center[None], (0.5 if is_debris else 1.2) * CELL_DIAMETER)[0]
        return scene, _sample_box_at_darkest(rng, scene, box) if is_small else box

    def _propose_overlay(self, rng: Generator) -> Proposal:
        """A box around part of an overlay, from one letter to a word."""
        span = CELL_DIAMETER * (rng.uniform(0.3, 0.7) if rng.random() < 0.6 else rng.uniform(0.7, 3.5))
        scene = self._sample_scene(rng, _sample_diameter(rng), span, 0.1, 0.15)
        center = scene.canvas.size / 2
        scene.canvas.paste(self._sprites.overlays.sample(rng), center)
        return scene, make_boxes(center[None], span * rng.permutation([1, rng.uniform(0.5, 1)]))[0]

    def _propose_hollow_cell(self, rng: Generator) -> Proposal:
        scene = self._sample_scene(rng, diameter := _sample_diameter(rng), 1.2 * CELL_DIAMETER)
        scenes.add_hollow_cells(rng, scene.canvas, 1, margin=0.5)
        return scene, make_boxes(scene.canvas.size[None] / 2, 1.1 * diameter)[0]

    def _propose_dark_spot(self, rng: Generator) -> Proposal:
        span = CELL_DIAMETER * (0.8 if rng.random() < 0.7 else rng.uniform(1.2, 3.5))
        scene = self._sample_scene(rng, _sample_diameter(rng), span, 0.5, 0.03, dark_probability=0.65)
        box = make_boxes(scene.canvas.size[None] / 2, span * rng.permutation([1, rng.uniform(0.4, 1)]))[0]
        return scene, _sample_box_at_darkest(rng, scene, box) if span < CELL_DIAMETER else box

    def _propose_listed_box(self, boxes: list[tuple[Field, Array]], cumulative: Array, rng: Generator) -> Proposal:
        field, box = boxes[np.searchsorted(cumulative, rng.random() * cumulative[-1])]
        diameter = _sample_diameter(rng)
        size = _compute_scene_size(get_box_sizes(box[None]).max() * diameter / CELL_DIAMETER)
        scene = self._create_scene(rng, field, get_box_centers(box[None])[0], size, diameter)
        return scene, Labels.from_annotations([Annotation("platelet", tuple(box))]).transform(scene.affine).xyxy[0]

    def _propose_infected_cell(self, boxes: list[tuple[Field, Array]], rng: Generator) -> Proposal:
        """A real one, or its darkest part: a merozoite or a ring with two dots resembles an amastigote."""
        scene, box = self._propose_listed_box(boxes, np.arange(len(boxes)) + 1, rng)
        return scene, _sample_box_at_darkest(rng, scene, box) if rng.random() < 0.6 else box

    def _propose_sprite(
        self,
        rng: Generator,
        draw: Callable[[Generator, float], Sprite],
        tissue_probability: float,
        culture_probability: float,
    ) -> Proposal:
        diameter = _sample_diameter(rng)
        sprite = draw(rng, diameter / RED_CELL_MICRONS)
        span = min(get_box_sizes(sprite.xyxy[None]).max(), 5 * CELL_DIAMETER)
        scene = self._sample_scene(rng, diameter, span, tissue_probability, culture_probability)
        # The box, not the body, goes near the center: a long flagellum would leave the scene.
        centered = replace(sprite, anchor=get_box_centers(sprite.xyxy[None])[0])
        return scene, scenes.paste_on_background(rng, scene.canvas, centered, margin=0.43)

    def _sample_scene(
        self,
        rng: Generator,
        diameter: float,
        span: float,
        tissue_probability: float = 0,
        culture_probability: float = 0,
        dark_probability: float = 0,
    ) -> Scene:
        if (choice := rng.random()) < tissue_probability + culture_probability:
            fields = self._tissue_fields[TISSUE if choice < tissue_probability else CULTURE]
        else:
            fields = self._sources[rng.choice(len(self._sources), p=self._source_weights)]
        field, size = fields[rng.integers(len(fields))], _compute_scene_size(span)
        dark_probability, spread = (dark_probability, 3) if dark_probability else (0.2, 2 * CELL_DIAMETER)
        return self._create_scene(
            rng, field, sample_window_center(rng, field, 0.4 * size, dark_probability, spread), size, diameter
        )

    def _create_scene(self, rng: Generator, field: Field, center: Array, size: int, diameter: float) -> Scene:
        """Every kind of example gets the same neighbors, so that they do not predict its label."""
        scene, sprites = Scene(rng, self._sprites, field, center, size, diameter), self._sprites
        rate = min(1, (size / (7 * CELL_DIAMETER)) ** 2)
        scene.add_distractors(rate)
        if field.source == CULTURE:
            scene.add_flagellates(sprites.promastigotes, int(rate * rng.choice([0, 0, 3, 7])), margin=0)
        elif rng.random() < 0.4 * rate**0.5:
            bank = sprites.trypanosomes if rng.random() < 0.85 else sprites.promastigotes
            scene.add_flagellates(bank, int(rng.integers(1, 3)), margin=0)
        if rng.random() < 0.04:
            scene.add_free_amastigotes(int(rng.integers(1, 3)))
        scene.add_overlays(int(rng.random() < 0.08 * rate))
        return scene


def _sample_optional_anatomy(rng: Generator, probability: float) -> Anatomy | None:
    return Anatomy.sample_uniform(rng) if rng.random() < probability else None


def _sample_diameter(rng: Generator) -> float:
    return CELL_DIAMETER * np.exp(rng.normal(0, 0.15))


def _compute_scene_size(span: float) -> int:
    return round(1.15 * compute_roi_sides(np.array([[0, 0, span, span]]))[0])


def _sample_box_at_darkest(rng: Generator, scene: Scene, region: Array) -> Array:
    """Return a box of an amastigote's size, on the darkest point within `region`."""
    x0, y0, x1, y1 = region.clip(0, len(scene.canvas.density) - 1).astype(int)
    darkest = cv2.minMaxLoc(cv2.blur(scene.canvas.density[y0 : y1 + 1, x0 : x1 + 1, 1], (5, 5)))[3]
    xy = np.add(darkest, (x0, y0)) + rng.normal(0, 1.5, 2)
    return make_boxes(xy[None], CELL_DIAMETER * rng.uniform(0.32, 0.62) * np.exp(rng.normal(0, 0.1, 2)))[0]


def _jitter_box(rng: Generator, box: Array) -> Array:
    """The noise is heavy-tailed, because the detector occasionally omits a whole flagellum."""
    size = get_box_sizes(box[None]).clip(8)
    return make_boxes(get_box_centers(box[None]), size)[0] + (
        rng.standard_t(4, 4).clip(-3, 3) * sample_log_uniform(rng, 0.025, 0.12) * np.tile(size[0], 2)
    )


def _add_image_border(rng: Generator, image: Array, box: Array) -> Array:
    """Occasionally end the photo just outside one edge of `box`, or just inside it."""
    if rng.random() < 0.08:
        gap = rng.uniform(-0.08, 0.15, 2) * get_box_sizes(box[None])[0]
        (x0, y0), (x1, y1) = (box[:2] - gap).clip(0).astype(int), (box[2:] + gap).clip(0).astype(int)
        image[(np.s_[:y0], np.s_[y1:], np.s_[:, :x0], np.s_[:, x1:])[rng.integers(4)]] = WHITE
    return image
