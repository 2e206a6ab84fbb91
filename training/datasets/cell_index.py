"""Every cell of the training fields, with its infection label and its difficulty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from models.box_ops import boxes_contain_points, get_box_centers, get_box_sizes
from models.predictors.detections import CellDetections
from models.preprocess.cell_crops import CELL_DIAMETER, CROP_SIZE, crop_cells
from models.preprocess.stain import MALARIA_STAIN_STRENGTH, normalize_stain, to_density
from models.taxonomy import KINETOPLASTIDS
from models.types import Array
from training.datasets.detections import LabellingDetector
from training.datasets.fields import Field
from training.datasets.labels import Labels
from training.workspace import Workspace, map_in_threads

_SCORED_FRACTION = 0.35
"""The other cells have no spot that could be taken for a parasite, so scoring them would be wasted."""
_MIN_SCORED_COUNT = 16


@dataclass(frozen=True)
class CellScorer:
    digest: str
    score: Callable[[Array], Array]
    """Maps crops to probabilities of infection."""


@dataclass(frozen=True)
class FieldCells:
    healthy_xy: Array
    """Includes white cells, platelets and faint detections, since the serving pipeline classifies them all."""
    is_red_cell: Array
    spot_contrast: Array
    darkness: Array
    infected_xy: Array
    """The center of the host cell of each of `parasites`."""
    parasites: Labels


def index_cells(workspace: Workspace, by_source: dict[str, list[Field]]) -> tuple[dict[str, list[FieldCells]], str]:
    """Also return a cache key for data derived from the index."""
    detector = LabellingDetector(workspace)

    def index_source(source: str) -> list[FieldCells]:
        pairs = list(zip(by_source[source], detector.detect_in_source(source, by_source[source]), strict=True))
        return map_in_threads(lambda pair: _index_field(pair[0], pair[1].blood_cells), pairs, f"indexing {source}")

    return {
        source: workspace.load_or_build(f"cells-{source}-{detector.digest}", partial(index_source, source))
        for source in by_source
    }, detector.digest


def score_healthy_cells(scorer: CellScorer, fields: list[Field], cells: list[FieldCells]) -> list[Array]:
    def score_field(index: int) -> Array:
        field, field_cells = fields[index], cells[index]
        ranks = np.maximum(field_cells.spot_contrast.argsort().argsort(), field_cells.darkness.argsort().argsort() - 8)
        selected = np.argsort(-ranks)[: max(_MIN_SCORED_COUNT, round(_SCORED_FRACTION * len(ranks)))]
        scores = np.zeros(len(ranks), np.float32)
        if len(selected):
            image = normalize_stain(field.flat, field.cell_density, MALARIA_STAIN_STRENGTH)
            scores[selected] = scorer.score(crop_cells(image, field_cells.healthy_xy[selected], CROP_SIZE))
        return scores

    return map_in_threads(score_field, range(len(fields)), "scoring cells")


def _index_field(field: Field, detected: CellDetections) -> FieldCells:
    labels = field.labels
    other_xyxy = labels.select_confirmed("white_cell", "platelet", *KINETOPLASTIDS).xyxy
    xy = get_box_centers(np.concatenate([detected.xyxy, other_xyxy]))
    is_red_cell = np.pad(detected.is_counted_red_cell, (0, len(other_xyxy)))

    # Where only the parasite is boxed, any cell that overlaps it may be its host, and the nearest one is.
    parasites, hosts = labels.select_confirmed("plasmodium"), labels.select_confirmed("infected_cell")
    parasite_xyxy = labels[labels.is_any("plasmodium")].xyxy
    max_distance = 0.6 * CELL_DIAMETER + get_box_sizes(parasite_xyxy).min(axis=1) / 4
    is_ambiguous = (np.linalg.norm(xy[:, None] - get_box_centers(parasite_xyxy), axis=2) < max_distance).any(axis=1)
    is_ambiguous |= boxes_contain_points(labels[labels.is_any("infected_cell") | labels.ignore].xyxy, xy).any(axis=0)
    host_xy = get_box_centers(parasites.xyxy)
    if len(xy):
        distance = np.linalg.norm(xy[:, None] - host_xy, axis=2)
        host_xy = np.where(distance.min(axis=0)[:, None] < 0.5 * CELL_DIAMETER, xy[distance.argmin(axis=0)], host_xy)

    is_in_view = ((xy >= 0) & (xy < field.flat.shape[1::-1])).all(axis=1)
    is_healthy = ~is_ambiguous & is_in_view & bool(field.complete_for & {"infected_cell", "plasmodium"})
    return FieldCells(
        xy[is_healthy],
        is_red_cell[is_healthy],
        *_measure_cells(field, xy[is_healthy]),
        np.concatenate([get_box_centers(hosts.xyxy), host_xy]),
        hosts + parasites,
    )


def _measure_cells(field: Field, xy: Array) -> tuple[Array, Array]:
    """Return the top-hat contrast of each cell's darkest spot, and its mean density, relative to a typical cell."""
    green = to_density(cv2.extractChannel(field.flat, 1))
    green = cv2.GaussianBlur(green, (0, 0), 0.8) / np.float32(max(field.cell_density[1], 0.05))
    top_hat = cv2.morphologyEx(green, cv2.MORPH_TOPHAT, np.ones((7, 7), np.uint8)) * (green > 1.15)
    x, y = xy.astype(int).T
    spots = cv2.dilate(top_hat, np.ones((CELL_DIAMETER,) * 2, np.uint8))
    return spots[y, x], cv2.blur(green, (CELL_DIAMETER // 2,) * 2)[y, x]
