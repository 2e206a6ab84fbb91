"""Attributes on a fixed simulated set in which every value is common, and on parasites changed in one way only."""

import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from models.analyzer import Analyzer
from models.taxonomy import ATTRIBUTES, RED_CELL_MICRONS
from training.datasets.coco import LabelledImage
from training.datasets.labels import CATEGORIES, Labels
from training.evaluation.kinetoplastids import find_true_positives, score_attributes
from training.evaluation.predictions import FieldPrediction, to_percent
from training.simulator.amastigotes import AMASTIGOTE_SHAPES, draw_amastigote
from training.simulator.canvas import Sprite, sample_log_uniform
from training.simulator.fields import FieldConfig, simulate_field
from training.simulator.kinetoplastids import PROMASTIGOTE, T_BRUCEI, T_CRUZI, Anatomy, draw_flagellate

_DIAMETER = 48
_PIXELS_PER_MICRON = _DIAMETER / RED_CELL_MICRONS
_GRID_SPACING = 250
_GRID_POSITIONS = (np.array(list(product(range(4), range(3)))) + 0.5) * _GRID_SPACING
_FORMS = (T_CRUZI, T_BRUCEI, PROMASTIGOTE)
_AMASTIGOTE_COUNT = len(AMASTIGOTE_SHAPES)
_BASELINE_ANATOMY = Anatomy(curvature="straight", dot_count=2, has_flagellum=True, is_stout=False)
_CHANGES = {
    "flagellum erased": ("flagellum_present", replace(_BASELINE_ANATOMY, has_flagellum=False)),
    "dot added": ("dot_count", replace(_BASELINE_ANATOMY, dot_count=3)),
    "body bent": ("curvature", replace(_BASELINE_ANATOMY, curvature="C-shaped")),
}
_SEEDS = {"test": 4, "val": 5}
"""Other leading seeds belong to the simulator's other uses."""


def score_balanced_set(analyzer: Analyzer, split: str, field_count: int = 30) -> dict[str, dict[str, Any]]:
    def iter_sprites(seed: list[int]) -> Iterator[Sprite]:
        rng = np.random.default_rng([*seed, 1])
        yield from (draw_amastigote(rng, _PIXELS_PER_MICRON, shape) for shape in AMASTIGOTE_SHAPES)
        for index in range(len(_GRID_POSITIONS) - _AMASTIGOTE_COUNT):
            yield draw_flagellate(rng, _FORMS[index % len(_FORMS)], _PIXELS_PER_MICRON, Anatomy.sample_uniform(rng))

    seeds = [[_SEEDS.get(split, 6), index] for index in range(field_count)]
    return score_attributes(
        [_analyze_sprites(analyzer, seed, list(iter_sprites(seed))) for seed in tqdm(seeds, "attributes")]
    )


def score_changes(analyzer: Analyzer, split: str, field_count: int = 5) -> dict[str, dict[str, Any]]:
    """Compare the attributes of the same parasites on the same fields, before and after one change."""

    def predict_morphology(anatomy: Anatomy) -> dict[tuple[int, int], Any]:
        vectors: dict[tuple[int, int], Any] = {}
        for index in range(field_count):
            seed = [_SEEDS.get(split, 6), 1000 + index]
            rngs = [np.random.default_rng([*seed, 1, position_index]) for position_index in range(len(_GRID_POSITIONS))]
            sprites = [
                draw_flagellate(rng, _FORMS[position_index % len(_FORMS)], _PIXELS_PER_MICRON, anatomy)
                for position_index, rng in enumerate(rngs)
            ]
            found = find_true_positives(_analyze_sprites(analyzer, seed, sprites))
            vectors |= {(index, label): np.array(candidate.morphology_vector) for label, candidate in found.items()}
        return vectors

    before, rows = predict_morphology(_BASELINE_ANATOMY), {}
    for title, (name, anatomy) in _CHANGES.items():
        after, is_target = predict_morphology(anatomy), np.array([attribute.name == name for attribute in ATTRIBUTES])
        is_target = is_target[: len(analyzer.manifest.classes.attributes)]
        changed = [before[key] != after[key] for key in before.keys() & after.keys()]
        rows[title] = {
            "parasites": len(changed),
            "that_attribute_changed": to_percent(sum(row[is_target].all() for row in changed), len(changed)),
            "all_others_stayed": to_percent(sum(not row[~is_target].any() for row in changed), len(changed)),
        }
    return rows


def _analyze_sprites(analyzer: Analyzer, seed: list[int], sprites: list[Sprite]) -> FieldPrediction:
    rng = np.random.default_rng(seed)
    config = FieldConfig(
        width=4 * _GRID_SPACING,
        height=3 * _GRID_SPACING,
        cell_diameter=_DIAMETER,
        coverage=rng.uniform(0.12, 0.3),
        cell_strength=sample_log_uniform(rng, 0.12, 0.45),
        blur_microns=sample_log_uniform(rng, 0.1, 0.2),
        white_cells=0,
    )
    field, buffer = simulate_field(rng, config, list(zip(sprites, _GRID_POSITIONS, strict=True))), io.BytesIO()
    Image.fromarray(field.rgb).save(buffer, "JPEG", quality=92)
    image = LabelledImage("simulated", Path(), None, Labels.from_annotations(field.annotations), frozenset(CATEGORIES))
    return FieldPrediction(image, analyzer.analyze(buffer.getvalue(), "simulated"))
