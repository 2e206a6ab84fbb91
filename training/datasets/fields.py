"""Training fields: flat-field corrected as in serving, and resized to one scale."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from models.box_ops import boxes_contain_points, get_box_centers, get_box_sizes, make_boxes
from models.errors import SmearscopeError
from models.images.decoding import decode_image
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import FieldOfView, find_field_of_view
from models.preprocess.stain import estimate_red_cell_density
from models.taxonomy import RED_CELL_MICRONS
from models.types import Array
from training.datasets.cell_measurement import find_isolated_cells, make_stain_mask
from training.datasets.coco import LabelledImage, read_split
from training.datasets.labels import CATEGORIES, Annotation, Labels
from training.simulator.fields import SimulatedField, sample_background_config, simulate_field
from training.workspace import Workspace, map_in_processes

SIMULATED = "simulated"
_SIMULATED_SIZE = 400
_MEASURING_SIZE = 900
_MIN_MEASURED_CELLS = 8


@dataclass(frozen=True)
class Field:
    """Red cells in `flat` are CELL_DIAMETER pixels across."""

    source: str
    flat: Array
    cell_density: Array
    labels: Labels
    complete_for: frozenset[str]
    group: str | None = None

    @property
    def cell_strength(self) -> float:
        """The red cells' mean optical density. It has a lower bound because pasted objects are scaled by it."""
        return max(float(self.cell_density.mean()), 0.06)


def load_training_fields(workspace: Workspace) -> dict[str, list[Field]]:
    """Return the thin films of the training split and the simulated backgrounds, by source."""
    real = load_real_fields(workspace, "train")
    seeds = range(max(8, len(real) // 2))
    simulated = workspace.load_or_build(
        "simulated-fields", lambda: map_in_processes(_simulate_field, seeds, "simulating")
    )
    by_source = defaultdict(list)
    for field in real + simulated:
        by_source[field.source].append(field)
    return dict(by_source)


def load_real_fields(workspace: Workspace, split: str) -> list[Field]:
    def prepare_fields() -> list[Field]:
        images = read_split(workspace.data, split, for_training=True)
        return _prepare_real_fields([each for each in images if each.preparation == "thin" or each.microns_per_pixel])

    return workspace.load_or_build(f"{split}-fields", prepare_fields)


def compute_source_weights(by_source: dict[str, list[Field]], simulated_share: float) -> Array:
    """Return each source's sampling probability. A small source weighs nearly as much as a large one."""
    real = np.array([0 if source == SIMULATED else len(fields) ** 0.15 for source, fields in by_source.items()])
    return real / real.sum() * (1 - simulated_share) + simulated_share * (real == 0)


def make_red_cell_mask(labels: Labels, shape: tuple[int, ...]) -> Array:
    region = np.zeros(shape[:2], bool)
    for categories, value in ((("red_cell", "infected_cell"), True), (("white_cell",), False)):
        for x0, y0, x1, y1 in labels.select_confirmed(*categories).xyxy.clip(0).astype(int):
            region[y0:y1, x0:x1] = value
    return region


def _simulate_field(seed: int) -> Field:
    rng = np.random.default_rng([1, seed])
    return prepare_simulated_field(simulate_field(rng, sample_background_config(rng, _SIMULATED_SIZE, CELL_DIAMETER)))


def prepare_simulated_field(field: SimulatedField) -> Field:
    area = find_field_of_view(field.rgb)
    flat, labels = area.correct_illumination(1), transform_labels(Labels.from_annotations(field.annotations), area, 1)
    density = estimate_red_cell_density(flat, make_red_cell_mask(labels, flat.shape))
    return Field(SIMULATED, flat, density, labels, frozenset(CATEGORIES) - {"plasmodium"})


def _prepare_real_fields(images: list[LabelledImage]) -> list[Field]:
    measured = map_in_processes(_measure_cells, images, "measuring")
    # Images of one source and size share a microscope, so their median serves for a field with no isolated cells.
    by_camera: dict[tuple[str, int], list[float]] = defaultdict(list)
    for camera, diameters in measured:
        by_camera[camera].extend(diameters)
    scaled = []
    for image, (camera, diameters) in zip(images, measured, strict=True):
        if not by_camera[camera]:
            raise SmearscopeError(f"{image.path}: no image of this size has an isolated red cell to measure")
        scaled.append(
            (image, float(np.median(diameters if len(diameters) >= _MIN_MEASURED_CELLS else by_camera[camera])))
        )
    return map_in_processes(_prepare_field, scaled, "preparing")


def _measure_cells(image: LabelledImage) -> tuple[tuple[str, int], Array]:
    if image.microns_per_pixel:
        return (image.source, 0), np.full(_MIN_MEASURED_CELLS, RED_CELL_MICRONS / image.microns_per_pixel)
    rgb = decode_image(image.path.read_bytes(), image.path.name)
    area = find_field_of_view(rgb)
    scale = min(1, _MEASURING_SIZE / max(area.rgb.shape))
    return (image.source, rgb.size), np.sqrt(
        get_box_sizes(find_isolated_cells(area.correct_illumination(scale))).prod(axis=1)
    ) / scale


def _prepare_field(scaled: tuple[LabelledImage, float]) -> Field:
    image, diameter = scaled
    area = find_field_of_view(decode_image(image.path.read_bytes(), image.path.name))
    scale = CELL_DIAMETER / diameter
    flat, labels = area.correct_illumination(scale), transform_labels(image.labels, area, scale)
    if len(labels.select_confirmed("red_cell")):
        labels, region = _tighten_boxes(labels), make_red_cell_mask(labels, flat.shape)
    else:
        labels, region = labels + _label_isolated_cells(flat, labels), make_stain_mask(flat)
    return Field(image.source, flat, estimate_red_cell_density(flat, region), labels, image.complete_for, image.group)


def transform_labels(labels: Labels, area: FieldOfView, scale: float) -> Labels:
    return labels.transform(np.hstack([np.eye(2), -np.array(area.origin)[:, None]]) * scale)


def _tighten_boxes(labels: Labels) -> Labels:
    """Shrink red-cell boxes so that their median matches CELL_DIAMETER: sources differ in box padding."""
    padding_factor = np.median(get_box_sizes(labels.select_confirmed("red_cell").xyxy).max(axis=1)) / (
        1.05 * CELL_DIAMETER
    )
    tight = make_boxes(get_box_centers(labels.xyxy), get_box_sizes(labels.xyxy) / np.clip(padding_factor, 1, 1.4))
    return replace(labels, xyxy=np.where(labels.is_any("red_cell", "infected_cell")[:, None], tight, labels.xyxy))


def _label_isolated_cells(flat: Array, labels: Labels) -> Labels:
    """Label the isolated red cells of a source that has no red-cell boxes. The other cells stay unknown."""
    xyxy = find_isolated_cells(flat)
    plausible = (np.abs(np.log(get_box_sizes(xyxy) / CELL_DIAMETER)) < 0.3).all(axis=1)
    unlabelled = ~boxes_contain_points(xyxy, get_box_centers(labels.xyxy)).any(axis=1)
    return Labels.from_annotations([Annotation("red_cell", tuple(box)) for box in xyxy[plausible & unlabelled]])
