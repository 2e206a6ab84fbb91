"""Thin blood films: red cells, malaria and kinetoplastids."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from models.box_ops import boxes_contain_points, compute_iou, get_box_centers
from models.bundle.calibration import Calibration
from models.field_classifier.classification import FieldClassification
from models.pipelines.base import PipelineResult, TiledDetector
from models.predictors.detections import MIN_CONFIDENCE, CellDetections, KinetoplastidDetections
from models.predictors.detector import DetectorOutput
from models.predictors.kinetoplastids import KinetoplastidPredictor
from models.predictors.malaria import InfectedCell, MalariaPredictor, merge_tile_detections
from models.predictors.screening import ScreeningPredictor, screen_cells
from models.preprocess.control_crops import make_control_crops
from models.preprocess.field_of_view import FieldOfView
from models.preprocess.tiling import DETECTOR_TO_CLASSIFIER_SCALE, Tile
from models.results import Candidate, ControlScore
from models.timings import StageTimer

_SCREENING_CORE_TOLERANCE = 1.5
_SAME_OBJECT_IOU = 0.45
_HIGH_KINETOPLASTID_CONFIDENCE = 0.9
"""A calibrated probability, so it holds for any weights."""


class _TileResult(NamedTuple):
    infected_cells: list[InfectedCell]
    kinetoplastids: KinetoplastidDetections
    control_scores: list[ControlScore]


@dataclass(frozen=True)
class ThinPipeline:
    detector: TiledDetector
    screening_cascade: list[ScreeningPredictor]
    malaria: MalariaPredictor
    kinetoplastids: KinetoplastidPredictor

    def run(
        self,
        field_of_view: FieldOfView,
        classification: FieldClassification,
        calibration: Calibration,
        timer: StageTimer,
    ) -> PipelineResult:
        uses_controls = any(level.per_control for level in calibration.operating_points["malaria"].false_positive_rates)
        cells, tile_results = self.detector.map_tiles(
            partial(self._classify_tile, uses_controls=uses_controls), field_of_view, classification, timer
        )
        infected_cells = merge_tile_detections([tile.infected_cells for tile in tile_results])
        positives = [cell for cell in infected_cells if calibration.is_above_threshold(cell.candidate)]
        kinetoplastids = drop_malaria_overlaps(
            self.kinetoplastids.build_candidates([tile.kinetoplastids for tile in tile_results], calibration),
            [cell.candidate for cell in positives],
            self.malaria.parameters.high_precision_threshold,
        )
        # Every infected cell belongs in the parasitemia's denominator, whatever class the detector gave it.
        uncounted_hosts = [list(cell.candidate.box) for cell in positives if not cell.is_counted_red_cell]
        return PipelineResult(
            candidates=kinetoplastids + [cell.candidate for cell in infected_cells],
            white_cell_count=len(cells.select_counted("white_cell")),
            platelet_count=len(cells.select_counted("platelet")),
            red_cell_boxes=cells.select_counted("red_cell").xyxy.tolist() + uncounted_hosts,
            control_scores=[score for tile in tile_results for score in tile.control_scores],
        )

    def _classify_tile(self, tile: Tile, detections: DetectorOutput, uses_controls: bool) -> _TileResult:
        image = tile.normalize_for_malaria()
        cells = detections.blood_cells[tile.is_in_core(detections.blood_cells.xyxy, _SCREENING_CORE_TOLERANCE)]
        centers = get_box_centers(cells.xyxy) * DETECTOR_TO_CLASSIFIER_SCALE
        _, is_passed = screen_cells(self.screening_cascade, image, centers)
        infected_cells = self.malaria.predict(tile, image, cells[is_passed])
        return _TileResult(
            infected_cells,
            self.kinetoplastids.predict(tile, detections.kinetoplastids),
            self._score_controls(tile, detections.blood_cells, cells[~is_passed], infected_cells)
            if uses_controls
            else [],
        )

    def _score_controls(
        self, tile: Tile, cells: CellDetections, healthy_cells: CellDetections, infected_cells: list[InfectedCell]
    ) -> list[ControlScore]:
        candidate_boxes = np.reshape([cell.candidate.box for cell in infected_cells], (-1, 4))
        centers = get_box_centers(tile.to_image_coordinates(cells.xyxy))
        # A parasite that has outgrown its host may be detected as a platelet, and must not become a control.
        is_occupied = (cells.class_name != "platelet") | boxes_contain_points(candidate_boxes, centers).any(axis=0)
        hosts = healthy_cells.select_counted("red_cell").xyxy
        if not (controls := make_control_crops(tile, cells.xyxy[is_occupied], hosts)):
            return []
        _, is_passed = screen_cells(self.screening_cascade, controls.image, controls.centers)
        if not is_passed.any():
            return []
        scores = self.malaria.infer(self.malaria.preprocess(controls.image, controls.centers[is_passed]))["infected"]
        return [
            ControlScore(confidence=round(score, 4), weight=round(controls.weight, 3))
            for score in scores[scores >= MIN_CONFIDENCE].tolist()
        ]


def drop_malaria_overlaps(
    kinetoplastids: list[Candidate], infected_cells: list[Candidate], min_malaria_score: float
) -> list[Candidate]:
    """Drop the low-confidence `kinetoplastids` that coincide with a cell scoring at least `min_malaria_score`.

    A ring with two chromatin dots resembles an amastigote, and a falciparum gametocyte resembles a trypanosome.
    The confusion occurs in both directions, so both are reported in every other case.
    """
    peaks_and_boxes = [
        (cell.heat_map.peak, cell.box)
        for cell in infected_cells
        if cell.heat_map and cell.confidence >= min_malaria_score
    ]
    if not (kinetoplastids and peaks_and_boxes):
        return kinetoplastids
    peaks, cell_boxes = (np.array(column) for column in zip(*peaks_and_boxes, strict=True))

    def is_malaria_parasite(candidate: Candidate) -> bool:
        box = np.array([candidate.box])
        hosts = cell_boxes[boxes_contain_points(box, peaks)[0]]
        # A trypanosome's box can contain a separate infected cell, so it must also match the cell's box.
        return len(hosts) > 0 and (
            candidate.organism == "leishmania" or compute_iou(box, hosts).max() >= _SAME_OBJECT_IOU
        )

    return [
        candidate
        for candidate in kinetoplastids
        if candidate.confidence >= _HIGH_KINETOPLASTID_CONFIDENCE or not is_malaria_parasite(candidate)
    ]
