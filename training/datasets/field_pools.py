"""Whole fields of every class, prepared once, from which the field classifier's sampler cuts views."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from models.box_ops import get_box_centers
from models.field_classifier.views import FIELD_CLASSES, FieldClass
from models.image_ops import resize_image
from models.images.decoding import decode_image
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import find_field_of_view
from models.preprocess.stain import TYPICAL_DENSITY, estimate_red_cell_density, to_density
from models.taxonomy import KINETOPLASTIDS, RED_CELL_MICRONS
from models.types import Array
from training.datasets import field_patches
from training.datasets.cell_measurement import make_stain_mask
from training.datasets.coco import LabelledImage, read_split
from training.datasets.field_composites import COMPOSITE_SIZE, PatchBank, compose_field
from training.datasets.fields import SIMULATED, load_real_fields, transform_labels
from training.datasets.labels import Labels
from training.datasets.promastigotes import SOURCE as PROMASTIGOTE_SOURCE
from training.simulator.non_smears import draw_non_smear
from training.workspace import Workspace, map_in_processes

MASK_SCALE = 0.25
_PYRAMID_DEPTH = 4
_NON_SMEAR_SIZE = 320
_DEFAULT_MICRONS_PER_PIXEL = 0.1
"""For a real field without red cells that states no scale: a 100x objective on a typical camera."""
_COMPOSITES_PER_REAL_FIELD: dict[FieldClass, float] = {
    "thin": 0.12, "thick": 0.3, "tissue": 0.2, "culture": 0.12, "no_smear": 0.45
}  # fmt: skip
_BACKGROUND_PROBABILITIES: dict[FieldClass, float] = {"thin": 0.65, "thick": 0.3, "tissue": 0.3, "no_smear": 0.08}
_ANCHOR_CATEGORIES = ("white_cell", "infected_cell", "plasmodium", *KINETOPLASTIDS)


@dataclass(frozen=True)
class PooledField:
    field_class: FieldClass
    source: str
    pyramid: list[Array]
    """Flattened images, each half the size of the previous one. The first has CELL_DIAMETER pixels per red cell."""
    red_cell_mask: Array
    """0 or 255, at MASK_SCALE."""
    anchors: Array
    """The xy positions of objects on which a view may be centered."""
    cell_density: Array


def load_field_pools(workspace: Workspace, excluded_sources: tuple[str, ...]) -> list[PooledField]:
    images = [each for each in read_split(workspace.data, "train") if each.source not in excluded_sources]
    thin_sources = {each.source for each in images if each.preparation == "thin"}
    thin_fields = [each for each in load_real_fields(workspace, "train") if each.source in thin_sources]
    suffix = "".join(f"-without-{source}" for source in sorted(excluded_sources))

    def pool_other_fields() -> list[PooledField]:
        return map_in_processes(_pool_image, [each for each in images if each.preparation != "thin"], "pooling")

    def pool_composites() -> list[PooledField]:
        promastigotes, parasites = (
            [] if source in excluded_sources else load(workspace.data)
            for source, load in (
                (PROMASTIGOTE_SOURCE, field_patches.load_promastigotes),
                (field_patches.THICK_PATCH_SOURCE, field_patches.load_thick_film_parasites),
            )
        )
        bank = PatchBank(*field_patches.extract_white_cells(thin_fields), promastigotes, parasites)
        return map_in_processes(partial(_pool_composite, bank), _plan_composites(real), "compositing")

    real = [_pool_field("thin", field.source, field.flat, field.labels) for field in thin_fields]
    real += workspace.load_or_build(f"field-pool-other{suffix}", pool_other_fields)
    return real + workspace.load_or_build(f"field-pool-composites{suffix}", pool_composites)


@dataclass(frozen=True)
class _CompositePlan:
    field_class: FieldClass
    seed: int
    background: Array | None


def _plan_composites(real: list[PooledField]) -> list[_CompositePlan]:
    rng, plans = np.random.default_rng(0), []
    large_fields = [each for each in real if min(each.pyramid[0].shape[:2]) >= 0.7 * COMPOSITE_SIZE]
    for field_class, ratio in _COMPOSITES_PER_REAL_FIELD.items():
        candidates = [
            each for each in large_fields if each.field_class == ("thick" if field_class == "thick" else "thin")
        ]
        for seed in range(max(2, round(ratio * len(real)))):
            has_background = candidates and rng.random() < _BACKGROUND_PROBABILITIES.get(field_class, 0)
            background = _crop_center(candidates[rng.integers(len(candidates))].pyramid[0]) if has_background else None
            plans.append(_CompositePlan(field_class, seed, background))
    # Shuffling balances the processes' loads.
    return [plans[index] for index in rng.permutation(len(plans))]


def _crop_center(flat: Array) -> Array:
    top, left = (max(0, side - COMPOSITE_SIZE) // 2 for side in flat.shape[:2])
    crop = flat[top : top + COMPOSITE_SIZE, left : left + COMPOSITE_SIZE]
    bottom, right = (COMPOSITE_SIZE - side for side in crop.shape[:2])
    return cv2.copyMakeBorder(crop, 0, bottom, 0, right, cv2.BORDER_REFLECT)


def _pool_composite(bank: PatchBank, plan: _CompositePlan) -> PooledField:
    rng = np.random.default_rng([2, FIELD_CLASSES.index(plan.field_class), plan.seed])
    if plan.field_class == "no_smear":
        # An inverted smear has a real camera's texture, and stands in for dark-field and fluorescence images.
        rgb = draw_non_smear(rng, _NON_SMEAR_SIZE) if plan.background is None else 255 - plan.background
        return _pool_field("no_smear", SIMULATED, _flatten(rgb), Labels.from_annotations([]))
    field = compose_field(rng, plan.field_class, plan.background, bank)
    return _pool_field(plan.field_class, SIMULATED, _flatten(field.rgb), Labels.from_annotations(field.annotations))


def _flatten(rgb: Array) -> Array:
    """The size is restored because the search for the field of view may crop the image."""
    return cv2.resize(find_field_of_view(rgb).correct_illumination(1), rgb.shape[1::-1])


def _pool_image(image: LabelledImage) -> PooledField:
    area = find_field_of_view(decode_image(image.path.read_bytes(), image.path.name))
    scale = CELL_DIAMETER / RED_CELL_MICRONS * (image.microns_per_pixel or _DEFAULT_MICRONS_PER_PIXEL)
    return _pool_field(
        image.preparation, image.source, area.correct_illumination(scale), transform_labels(image.labels, area, scale)
    )


def _pool_field(field_class: FieldClass, source: str, flat: Array, labels: Labels) -> PooledField:
    pyramid = [flat]
    for _ in range(_PYRAMID_DEPTH):
        pyramid.append(resize_image(pyramid[-1], 0.5))
    reduced = resize_image(flat, MASK_SCALE)
    mask, cell_density = np.zeros(reduced.shape[:2], np.uint8), np.full(3, TYPICAL_DENSITY)
    anchors = get_box_centers(labels.select_confirmed(*_ANCHOR_CATEGORIES).xyxy)
    anchors = anchors[((anchors > 0) & (anchors < flat.shape[1::-1])).all(axis=1)]
    if field_class == "thin":
        mask, cell_density = _segment_red_cells(reduced, labels)
    if field_class != "culture" or not len(anchors):
        darkest = cv2.minMaxLoc(cv2.blur(reduced[..., 1], (5, 5)))[2]
        anchors = np.vstack([anchors, np.array(darkest) / MASK_SCALE])
    return PooledField(field_class, source, pyramid, mask, anchors, cell_density)


def _segment_red_cells(reduced: Array, labels: Labels) -> tuple[Array, Array]:
    """Return the mask of stained pixels outside nuclei and labelled white cells, and their typical density."""
    is_stained = make_stain_mask(reduced)
    for x0, y0, x1, y1 in (labels.select_confirmed("white_cell").xyxy.clip(0) * MASK_SCALE).astype(int):
        is_stained[y0:y1, x0:x1] = False
    cell_density = estimate_red_cell_density(reduced, is_stained)
    is_stained &= to_density(reduced).mean(axis=2) < 2.2 * cell_density.mean()
    # Closing fills the central pallor.
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    return cv2.morphologyEx(is_stained.astype(np.uint8) * 255, cv2.MORPH_CLOSE, kernel), cell_density
