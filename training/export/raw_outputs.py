"""The first pass over the validation fields: the networks' outputs before any fitted threshold is applied."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from models.analyzer import Analyzer
from models.box_ops import get_box_centers
from models.bundle.loader import Bundle
from models.bundle.parameters import DetectorParameters
from models.predictors.detections import CellDetections, Detections, KinetoplastidDetections
from models.predictors.detector import select_core_detections
from models.preprocess.roi_crops import from_roi_coordinates
from models.preprocess.tiling import DETECTOR_TO_CLASSIFIER_SCALE, Tile, make_tile_regions
from models.runtime.threads import map_in_order
from models.timings import StageTimer
from models.types import Array
from training.datasets.coco import LabelledImage
from training.datasets.labels import Labels
from training.evaluation.malaria import MALARIA_CATEGORIES
from training.export.validation import SIMULATED_SOURCE, ValidationSet

D = TypeVar("D", bound=Detections)

MIN_CELL_SCORE = 0.05
"""The lowest `cell_candidate_threshold` that can be fitted."""
_MIN_SCREENING_SCORE = 0.003
"""Below it, only a labelled cell is classified: running a large classifier on every cell would take too long."""
_MAX_MATCH_DISTANCE = 0.7
"""Between the centers of a label and its host cell, in cell diameters."""
_MIN_SCORE_TO_ROTATE = 0.1


@dataclass(frozen=True)
class RawCells(CellDetections):
    """`is_counted` is False only for fragments of red cells."""

    screening_scores: Array
    """One column for each stage of the cascade."""
    view_scores: Array
    """The malaria classifier's score after 0, 1, 2 and 3 quarter turns. It is 0 for a cell that was not classified."""
    stage_probabilities: Array

    @property
    def malaria_score(self) -> Array:
        return self.view_scores.mean(axis=1)


@dataclass(frozen=True)
class RawProposals(Detections):
    """`xyxy` and `confidence` are the detector's."""

    classifier_xyxy: Array
    classifier_logit: Array


@dataclass(frozen=True)
class RawField:
    """In the coordinates of the original image, like its labels."""

    image: LabelledImage
    cell_diameter: float
    cells: RawCells | None
    """None unless it is a real thin film with cells."""
    proposals: RawProposals | None

    @property
    def is_simulated(self) -> bool:
        return self.image.source == SIMULATED_SOURCE


@dataclass(frozen=True)
class FittingInput:
    bundle: Bundle
    """Its manifest has the initial value of each parameter, which is kept where the data is too little."""
    validation: ValidationSet

    @cached_property
    def fields(self) -> list[RawField]:
        """The raw outputs of every field that was not rejected."""
        recorder = _OutputRecorder(Analyzer(self.bundle, "cpu"))
        images = self.validation.real_images + self.validation.simulated_images
        fields = map_in_order(recorder.record_field, images, recorder.analyzer.max_concurrency)
        return [field for field in tqdm(fields, "raw outputs", len(images)) if field]

    @property
    def thin_fields(self) -> list[tuple[RawField, RawCells]]:
        return [(field, field.cells) for field in self.fields if field.cells]


class _OutputRecorder:
    def __init__(self, analyzer: Analyzer) -> None:
        self.analyzer, self._pipeline = analyzer, analyzer.thin_pipeline
        parameters = DetectorParameters(cell_candidate_threshold=MIN_CELL_SCORE, cell_count_threshold=0)
        self._detector = replace(self._pipeline.detector.detector, parameters=parameters)

    def record_field(self, image: LabelledImage) -> RawField | None:
        cells, proposals, malaria_labels = [], [], image.labels.select_confirmed(*MALARIA_CATEGORIES)
        with self.analyzer.open_field(image.path.read_bytes(), str(image.path), None, None, StageTimer()) as field:
            classification, scale = field.classification, field.image.reduction
            if classification.rejection:
                return None
            is_real_thin = (
                classification.preparation == image.preparation == "thin" and image.source != SIMULATED_SOURCE
            )
            for region in make_tile_regions(field.field_of_view, classification.cell_diameter):
                output = self._detector.predict(tile := region.load_tile(classification.cell_density))
                if is_real_thin and len(output.blood_cells):
                    image_xyxy = tile.to_image_coordinates(output.blood_cells.xyxy) * scale
                    is_host = find_host_cells(image_xyxy, malaria_labels, tile.cell_diameter * scale)
                    tile_cells = self._record_cells(tile, output.blood_cells, is_host.any(axis=1))
                    cells.append(_select_and_scale(tile, tile_cells, scale))
                if len(output.kinetoplastids):
                    tile_proposals = self._record_proposals(tile, output.kinetoplastids, scale)
                    proposals.append(_select_and_scale(tile, tile_proposals, scale))
        return RawField(
            image,
            classification.cell_diameter * scale,
            RawCells.concatenate(cells) if cells else None,
            RawProposals.concatenate(proposals) if proposals else None,
        )

    def _record_cells(self, tile: Tile, cells: CellDetections, is_labelled: Any) -> RawCells:
        image, centers = tile.normalize_for_malaria(), get_box_centers(cells.xyxy) * DETECTOR_TO_CLASSIFIER_SCALE
        cascade, classifier = self._pipeline.screening_cascade, self._pipeline.malaria
        screening_scores = np.array([stage.predict(image, centers) for stage in cascade]).reshape(-1, len(cells)).T
        view_scores = np.zeros((len(cells), 4))
        stage_probabilities = np.zeros((len(cells), len(classifier.classes.stages)))
        is_classified = is_labelled | (screening_scores[:, :1] >= _MIN_SCREENING_SCORE).all(axis=1)
        if is_classified.any():
            outputs = classifier.model.run(classifier.preprocess(image, centers[is_classified]))
            view_scores[is_classified] = outputs["infected"][:, None]
            stage_probabilities[is_classified] = outputs["stage"]
        if (is_rotated := view_scores[:, 0] >= _MIN_SCORE_TO_ROTATE).any():
            crops = classifier.preprocess(image, centers[is_rotated])
            for quarter_turns in (1, 2, 3):
                outputs = classifier.model.run(np.rot90(crops, quarter_turns, axes=(1, 2)))
                view_scores[is_rotated, quarter_turns] = outputs["infected"]
        return RawCells(
            **vars(cells),
            screening_scores=screening_scores,
            view_scores=view_scores,
            stage_probabilities=stage_probabilities,
        )

    def _record_proposals(self, tile: Tile, proposals: KinetoplastidDetections, image_scale: float) -> RawProposals:
        classifier, scale = self._pipeline.kinetoplastids, DETECTOR_TO_CLASSIFIER_SCALE
        outputs = classifier.infer(classifier.preprocess(tile, proposals), proposals.confidence)
        classifier_xyxy = tile.to_image_coordinates(
            from_roi_coordinates(outputs["xyxy"], proposals.xyxy * scale) / scale
        )
        return RawProposals(proposals.xyxy, proposals.confidence, classifier_xyxy * image_scale, outputs["logit"])


def find_host_cells(xyxy: Array, labels: Labels, cell_diameter: float) -> Array:
    """Return whether each cell of `xyxy` (rows) is near enough to host each of `labels` (columns)."""
    distances = np.linalg.norm(get_box_centers(xyxy)[:, None] - get_box_centers(labels.xyxy), axis=2)
    return distances <= _MAX_MATCH_DISTANCE * cell_diameter


def _select_and_scale(tile: Tile, detections: D, scale: float) -> D:
    selected = select_core_detections(tile, detections)
    return replace(selected, xyxy=selected.xyxy * scale)
