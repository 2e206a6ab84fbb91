"""What all pipelines share: tiled detection and the result type."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from models.bundle.calibration import Calibration
from models.field_classifier.classification import FieldClassification
from models.predictors.detections import CellDetections
from models.predictors.detector import DetectorOutput, DetectorPredictor, select_core_detections
from models.preprocess.field_of_view import FieldOfView
from models.preprocess.tiling import Tile, TileRegion, make_tile_regions
from models.results import Candidate, ControlScore
from models.runtime.threads import ThreadBudget
from models.timings import StageTimer

T = TypeVar("T")


@dataclass(frozen=True)
class PipelineResult:
    candidates: list[Candidate]
    white_cell_count: int
    platelet_count: int
    red_cell_boxes: list[list[float]] | None = None
    """None if the pipeline does not count red cells."""
    control_scores: list[ControlScore] = field(default_factory=list)


class Pipeline(Protocol):
    def run(
        self,
        field_of_view: FieldOfView,
        classification: FieldClassification,
        calibration: Calibration,
        timer: StageTimer,
    ) -> PipelineResult: ...


@dataclass(frozen=True)
class TiledDetector:
    detector: DetectorPredictor
    thread_budget: ThreadBudget

    def map_tiles(
        self,
        classify_tile: Callable[[Tile, DetectorOutput], T],
        field_of_view: FieldOfView,
        classification: FieldClassification,
        timer: StageTimer,
    ) -> tuple[CellDetections, list[T]]:
        """Run the detector and then `classify_tile` on each tile, and release the tile's pixels.

        Return the field's blood cells in image coordinates, and the result of `classify_tile` for each tile.
        """

        def process_tile(region: TileRegion) -> tuple[CellDetections, T]:
            if classification.cached_tile:
                tile, detections = classification.cached_tile
            else:
                detections = self.detector.predict(tile := region.load_tile(classification.cell_density))
            timer.record_stage("detect")
            result = classify_tile(tile, detections)
            timer.record_stage("classify")
            return select_core_detections(tile, detections.blood_cells), result

        regions = make_tile_regions(field_of_view, classification.cell_diameter)
        cells, results = zip(*self.thread_budget.map(process_tile, regions), strict=True)
        return CellDetections.concatenate(list(cells)), list(results)
