"""The malaria classifier: infection, stage, species and a heat map for each blood cell."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from models.box_ops import apply_nms, get_box_centers, get_box_sizes, make_boxes
from models.bundle.manifest import ClassLists
from models.bundle.parameters import MalariaParameters
from models.predictors.detections import MIN_CONFIDENCE, CellDetections
from models.preprocess.cell_crops import crop_cells
from models.preprocess.tiling import DETECTOR_DIAMETER, DETECTOR_TO_CLASSIFIER_SCALE, Tile
from models.results import Candidate, HeatMap, find_heat_map_peak
from models.runtime.model import BatchConfig, BatchShape, Model, Outputs
from models.runtime.model_loader import ModelLoader
from models.taxonomy import Stage
from models.types import Array

_BATCH_CONFIG = BatchConfig(fixed_shapes=(BatchShape(32),), cpu_batch_size=2)
_HOST_CELL_SIZE_RANGE = (DETECTOR_DIAMETER, 1.6 * DETECTOR_DIAMETER)
_PARASITE_SIZE = 0.3 * DETECTOR_DIAMETER
_CELL_NMS_IOU = 0.35
_PARASITE_NMS_IOU = 0.1
_TILE_MERGE_IOU = 0.5
_CORE_TOLERANCE = 0.75


class InfectedCell(NamedTuple):
    candidate: Candidate
    is_counted_red_cell: bool
    """False if the detector did not count it as a red cell: a schizont can resemble a white cell."""


@dataclass(frozen=True)
class MalariaPredictor:
    model: Model
    classes: ClassLists
    parameters: MalariaParameters

    @classmethod
    def load(cls, loader: ModelLoader) -> Self:
        manifest = loader.manifest
        return cls(loader.load_model("malaria", _BATCH_CONFIG), manifest.classes, manifest.parameters.malaria)

    def predict(self, tile: Tile, image: Array, cells: CellDetections) -> list[InfectedCell]:
        """Classify `cells`, which are in detector coordinates. `image` is `tile.normalize_for_malaria()`."""
        if not len(cells):
            return []
        crops = self.preprocess(image, get_box_centers(cells.xyxy) * DETECTOR_TO_CLASSIFIER_SCALE)
        return self.postprocess(self.infer(crops), tile, cells)

    def preprocess(self, image: Array, centers: Array) -> Array:
        return crop_cells(image, centers, self.model.input_size)

    def infer(self, crops: Array) -> Outputs:
        """Average each crop's outputs over rotations, while its mean score stays in each `tta_steps` range."""
        means, indices = self.model.run(crops), np.arange(len(crops))
        for view_count, step in enumerate(self.parameters.tta_steps, 2):
            scores = means["infected"][indices]
            indices = indices[(step.min_score <= scores) & (scores <= step.max_score)]
            if not len(indices):
                break
            outputs = self.model.run(np.rot90(crops[indices], step.quarter_turns, axes=(1, 2)))
            outputs["heat"] = np.rot90(outputs["heat"], -step.quarter_turns, axes=(1, 2))
            for name, mean in means.items():
                mean[indices] += (outputs[name] - mean[indices]) / view_count
        return means

    def postprocess(self, outputs: Outputs, tile: Tile, cells: CellDetections) -> list[InfectedCell]:
        """Return one candidate for each parasite, in image coordinates."""
        centers, crop_size = get_box_centers(cells.xyxy), self.model.input_size / DETECTOR_TO_CLASSIFIER_SCALE
        peaks = centers + (np.array([find_heat_map_peak(heat) for heat in outputs["heat"]]) - 0.5) * crop_size
        xyxy, is_counted_red_cell = _compute_host_boxes(cells, peaks), cells.is_counted_red_cell
        # A ring is too small to obscure its host, so a "ring" in no red cell is another object, often an amastigote.
        is_ring = np.array(self.classes.stages)[outputs["stage"].argmax(axis=1)] == "ring"
        is_valid = ((cells.class_name == "red_cell") | ~is_ring) & tile.is_in_core(xyxy, _CORE_TOLERANCE)
        boxes = tile.to_image_coordinates(xyxy).tolist()
        crop_boxes = tile.to_image_coordinates(make_boxes(centers, crop_size), clip=False).tolist()
        infected_cells = []
        for index in _select_distinct_cells(centers, peaks, outputs["infected"] * is_valid):
            species_probabilities = outputs["species"][index].astype(float).round(3).tolist()
            candidate = Candidate(
                organism="plasmodium",
                box=boxes[index],
                confidence=round(float(outputs["infected"][index]), 4),
                stage=self._decode_stage(outputs["stage"][index]),
                plasmodium=dict(zip(self.classes.plasmodia, species_probabilities, strict=True)),
                heat_map=HeatMap.from_array(crop_boxes[index], outputs["heat"][index]),
            )
            infected_cells.append(InfectedCell(candidate, bool(is_counted_red_cell[index])))
        return infected_cells

    def _decode_stage(self, probabilities: Array) -> Stage | None:
        stage = self.classes.stages[probabilities.argmax()]
        return stage if probabilities.max() >= self.parameters.stage_thresholds[stage] else None


def merge_tile_detections(cells_by_tile: list[list[InfectedCell]]) -> list[InfectedCell]:
    """Concatenate the tiles' cells, with NMS, because both tiles report a cell near their boundary."""
    cells = [cell for tile_cells in cells_by_tile for cell in tile_cells]
    if len(cells_by_tile) < 2 or not cells:
        return cells
    xyxy = np.array([cell.candidate.box for cell in cells])
    confidence = np.array([cell.candidate.confidence for cell in cells])
    return [cells[index] for index in apply_nms(xyxy, confidence, _TILE_MERGE_IOU)]


def _compute_host_boxes(cells: CellDetections, peaks: Array) -> Array:
    """Return boxes of a plausible size for a red cell, extended to the parasites at `peaks`."""
    resized = make_boxes(get_box_centers(cells.xyxy), get_box_sizes(cells.xyxy).clip(*_HOST_CELL_SIZE_RANGE))
    hosts = np.where(cells.is_counted_red_cell[:, None], cells.xyxy, resized)
    # A ring on the cell's edge lies half outside the cell.
    parasites = make_boxes(peaks, _PARASITE_SIZE)
    return np.hstack([np.minimum(hosts, parasites)[:, :2], np.maximum(hosts, parasites)[:, 2:]])


def _select_distinct_cells(centers: Array, peaks: Array, scores: Array) -> Array:
    """Return indices with one cell for each parasite. Of cells with equal scores, the nearest to the peak wins."""
    indices = np.flatnonzero(scores >= MIN_CONFIDENCE)
    priority = 1 + scores - 0.002 * np.linalg.norm(peaks - centers, axis=1) / DETECTOR_DIAMETER
    for points, size, max_iou in (
        (peaks, 1.5 * _PARASITE_SIZE, _PARASITE_NMS_IOU),
        (centers, DETECTOR_DIAMETER, _CELL_NMS_IOU),
    ):
        indices = indices[apply_nms(make_boxes(points[indices], size), priority[indices], max_iou)]
    return indices
