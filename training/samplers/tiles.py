"""Detector tiles: a window on a real or simulated field, with parasites and distractors pasted onto it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import find_field_of_view
from models.preprocess.stain import TYPICAL_DENSITY, to_density
from models.preprocess.tiling import DETECTOR_DIAMETER
from models.taxonomy import KINETOPLASTIDS
from models.types import Array
from training.datasets.fields import Field, compute_source_weights
from training.datasets.labels import CATEGORIES, Labels
from training.datasets.tissue_fields import CULTURE, TISSUE
from training.samplers.scene import Scene, list_labelled_boxes, sample_window_center
from training.samplers.sprites import SpriteLibrary
from training.simulator.canvas import sample_log_uniform
from training.simulator.non_smears import draw_non_smear
from training.transforms import augmentation

TILE_SIZE = 192
_SIMULATED_PROBABILITY = 0.16
_DEGRADED_PROBABILITY = 0.12
_OVERLAY_PROBABILITY = 0.16
_MIN_VISIBLE_FRACTION = 0.55
_WINDOW_MARGIN = 0.42 * TILE_SIZE * CELL_DIAMETER / DETECTOR_DIAMETER


@dataclass(frozen=True)
class Tile:
    pixels: Array
    labels: Labels
    complete_for: frozenset[str]
    unstained_mask: Array
    """True where no cell can lie, whatever the labels omit."""


class TileSampler:
    def __init__(
        self, by_source: dict[str, list[Field]], tissue_fields: dict[str, list[Field]], sprites: SpriteLibrary
    ) -> None:
        self._sources, self._tissue_fields, self._sprites = list(by_source.values()), tissue_fields, sprites
        self._source_weights = compute_source_weights(by_source, _SIMULATED_PROBABILITY)
        self._kinetoplastids = list_labelled_boxes(self._sources, *KINETOPLASTIDS)
        # Grouped by source, so that the large sources of ring forms do not crowd out the deformed cells of the rest.
        infected = (list_labelled_boxes([fields], "infected_cell", "plasmodium") for fields in self._sources)
        self._infected_cells = [boxes for boxes in infected if boxes]
        self._samplers, weights = zip(
            (self._sample_blood_tile, 0.56),
            (self._sample_infected_cell_tile, 0.11 * bool(self._infected_cells)),
            (self._sample_real_kinetoplastid_tile, 0.05 * bool(self._kinetoplastids)),
            (self._sample_tissue_tile, 0.18),
            (self._sample_culture_tile, 0.085),
            (_sample_non_smear_tile, 0.015),
            strict=True,
        )
        self._weights = np.array(weights) / sum(weights)

    def __call__(self, rng: Generator) -> Tile:
        return self._samplers[rng.choice(len(self._samplers), p=self._weights)](rng)

    def _sample_blood_tile(self, rng: Generator) -> Tile:
        fields = self._sources[rng.choice(len(self._sources), p=self._source_weights)]
        field = fields[rng.integers(len(fields))]
        center = sample_window_center(rng, field, _WINDOW_MARGIN, 0.5, 2 * CELL_DIAMETER)
        return self._compose_blood_tile(rng, field, center, parasite_probability=0.9)

    def _sample_infected_cell_tile(self, rng: Generator) -> Tile:
        return self._sample_tile_around(rng, self._infected_cells[rng.integers(len(self._infected_cells))])

    def _sample_real_kinetoplastid_tile(self, rng: Generator) -> Tile:
        return self._sample_tile_around(rng, self._kinetoplastids)

    def _sample_tile_around(self, rng: Generator, boxes: list[tuple[Field, Array]]) -> Tile:
        field, box = boxes[rng.integers(len(boxes))]
        center = get_box_centers(box[None])[0] + rng.uniform(-2, 2, 2) * CELL_DIAMETER
        return self._compose_blood_tile(rng, field, center, parasite_probability=0.4)

    def _compose_blood_tile(self, rng: Generator, field: Field, center: Array, parasite_probability: float) -> Tile:
        scene, unstained_mask = self._create_scene(rng, field, center, scale_spread=0.12)
        scene.add_distractors()
        # Cells must be found in degraded photos too, but a small parasite is unrecognizable in them.
        is_degraded = rng.random() < _DEGRADED_PROBABILITY and not field.labels.is_any(*KINETOPLASTIDS).any()
        if rng.random() < parasite_probability:
            if not is_degraded and rng.random() < 0.1:
                scene.add_macrophage(int(rng.choice([0, 2, 5, 14])), rng.uniform(0.2, 0.8, 2) * TILE_SIZE)
            if not is_degraded and rng.random() < 0.2:
                scene.add_free_amastigotes(int(rng.integers(1, 6)))
            scene.add_flagellates(self._sprites.trypanosomes, rng.poisson(0.5 if is_degraded else 1.9))
            scene.add_flagellates(self._sprites.promastigotes, rng.poisson(0.15))
        return _render_tile(rng, scene, field, unstained_mask, is_degraded)

    def _sample_tissue_tile(self, rng: Generator) -> Tile:
        field, scene, unstained_mask = self._create_simulated_scene(rng, TISSUE)
        scene.add_distractors(0.4)
        scene.add_flagellates(self._sprites.trypanosomes, rng.poisson(0.15))
        return _render_tile(rng, scene, field, unstained_mask)

    def _sample_culture_tile(self, rng: Generator) -> Tile:
        field, scene, unstained_mask = self._create_simulated_scene(rng, CULTURE)
        scene.add_distractors(0.6)
        scene.add_flagellates(self._sprites.promastigotes, int(sample_log_uniform(rng, 0.8, 16)), margin=0)
        scene.add_flagellates(self._sprites.trypanosomes, rng.poisson(0.6))
        return _render_tile(rng, scene, field, unstained_mask)

    def _create_simulated_scene(self, rng: Generator, source: str) -> tuple[Field, Scene, Array]:
        field = self._tissue_fields[source][rng.integers(len(self._tissue_fields[source]))]
        center = sample_window_center(rng, field, _WINDOW_MARGIN, 0, 0)
        return field, *self._create_scene(rng, field, center, scale_spread=0.17)

    def _create_scene(self, rng: Generator, field: Field, center: Array, scale_spread: float) -> tuple[Scene, Array]:
        diameter = DETECTOR_DIAMETER * np.exp(rng.normal(0, scale_spread))
        scene = Scene(rng, self._sprites, field, center, TILE_SIZE, diameter)
        nearby_density = cv2.dilate(scene.canvas.density[..., 1], np.ones((7, 7), np.uint8))
        return scene, nearby_density < 0.4 * field.cell_density[1]


def _render_tile(rng: Generator, scene: Scene, field: Field, unstained_mask: Array, is_degraded: bool = False) -> Tile:
    if rng.random() < _OVERLAY_PROBABILITY:
        scene.add_overlays(int(rng.integers(1, 4)))
    pixels = _degrade_image(rng, scene.render_input()) if is_degraded else scene.render_input()
    return Tile(pixels, _clip_labels(scene.collect_labels()), field.complete_for, unstained_mask)


def _degrade_image(rng: Generator, pixels: Array) -> Array:
    """Defocus, compress heavily, or both."""
    choice = rng.random()
    if choice < 0.7:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.8, 2.4))
    if choice > 0.45:
        _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 55))])
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    return pixels


def _sample_non_smear_tile(rng: Generator) -> Tile:
    flat = cv2.resize(
        find_field_of_view(draw_non_smear(rng, TILE_SIZE)).correct_illumination(1), (TILE_SIZE, TILE_SIZE)
    )
    pixels = augmentation.make_network_input(rng, to_density(flat), np.full(3, TYPICAL_DENSITY))
    return Tile(pixels, Labels.from_annotations([]), frozenset(CATEGORIES), np.ones((TILE_SIZE, TILE_SIZE), bool))


def _clip_labels(labels: Labels) -> Labels:
    """An object with less than _MIN_VISIBLE_FRACTION of its box inside the tile becomes an ignore region."""
    xyxy = labels.xyxy.clip(0, TILE_SIZE)
    visible = get_box_sizes(xyxy).prod(axis=1) / get_box_sizes(labels.xyxy).prod(axis=1).clip(1e-6)
    return replace(labels, xyxy=xyxy, ignore=labels.ignore | (visible < _MIN_VISIBLE_FRACTION))[visible > 0.02]
