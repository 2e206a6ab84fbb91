"""Tissue smears and cultures: Leishmania and trypanosomes."""

from dataclasses import dataclass

from models.bundle.calibration import Calibration
from models.field_classifier.classification import FieldClassification
from models.pipelines.base import PipelineResult, TiledDetector
from models.predictors.detections import KinetoplastidDetections
from models.predictors.detector import DetectorOutput
from models.predictors.kinetoplastids import KinetoplastidPredictor
from models.preprocess.field_of_view import FieldOfView
from models.preprocess.tiling import Tile
from models.timings import StageTimer


@dataclass(frozen=True)
class TissuePipeline:
    detector: TiledDetector
    kinetoplastids: KinetoplastidPredictor

    def run(
        self,
        field_of_view: FieldOfView,
        classification: FieldClassification,
        calibration: Calibration,
        timer: StageTimer,
    ) -> PipelineResult:
        cells, detections_by_tile = self.detector.map_tiles(self._classify_tile, field_of_view, classification, timer)
        return PipelineResult(
            candidates=self.kinetoplastids.build_candidates(detections_by_tile, calibration),
            white_cell_count=len(cells.select_counted("white_cell")),
            platelet_count=len(cells.select_counted("platelet")),
        )

    def _classify_tile(self, tile: Tile, detections: DetectorOutput) -> KinetoplastidDetections:
        return self.kinetoplastids.predict(tile, detections.kinetoplastids)
