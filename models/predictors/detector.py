"""The detector: blood cells from its dense head, and kinetoplastid proposals from its decoder."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

import cv2
import numpy as np

from models.box_ops import (
    apply_nms,
    boxes_contain_points,
    compute_intersection_areas,
    get_box_centers,
    get_box_sizes,
    make_boxes,
)
from models.bundle.manifest import ClassLists
from models.bundle.parameters import DetectorParameters
from models.predictors.detections import MIN_CONFIDENCE, CellDetections, Detections, KinetoplastidDetections
from models.predictors.query_limit import MAX_STRIDE, run_without_query_limit
from models.preprocess.field_of_view import WHITE, FieldOfView
from models.preprocess.tiling import DETECTOR_DIAMETER, MAX_TILE_SIZE, Tile, make_tile_regions
from models.runtime.model import BatchConfig, BatchShape, Model, Outputs
from models.runtime.model_loader import ModelLoader
from models.types import Array

D = TypeVar("D", bound=Detections)

_BATCH_CONFIG = BatchConfig(fixed_shapes=(BatchShape(4, 576), BatchShape(2, MAX_TILE_SIZE)))
_MIN_INPUT_SIZE = 64
_MIN_RED_CELL_WIDTH = 0.35 * DETECTOR_DIAMETER
"""Counting the fragments at the image's edge would inflate the red cell count and lower the parasitemia."""
_MIN_RIM_DISTANCE = 0.4
"""In cell diameters. The center of a cell that the eyepiece's rim does not cut is half a diameter from it."""
_CELL_NMS_IOU = 0.45
_KINETOPLASTID_NMS_IOU = 0.4
_MAX_CONTAINED_FRACTION = 0.8
_MAX_PART_AREA_RATIO = 8


@dataclass(frozen=True)
class DetectorOutput:
    blood_cells: CellDetections
    kinetoplastids: KinetoplastidDetections


@dataclass(frozen=True)
class DetectorPredictor:
    model: Model
    classes: ClassLists
    parameters: DetectorParameters
    min_kinetoplastid_score: float = MIN_CONFIDENCE

    @classmethod
    def load(cls, loader: ModelLoader) -> Self:
        manifest = loader.manifest
        return cls(loader.load_model("detector", _BATCH_CONFIG), manifest.classes, manifest.parameters.detector)

    def predict(self, tile: Tile) -> DetectorOutput:
        """Return the objects of `tile`, margin included, in detector coordinates."""
        return self.postprocess(self.infer(self.preprocess(tile)), tile)

    def predict_field(self, field_of_view: FieldOfView, cell_diameter: float, cell_density: Array) -> DetectorOutput:
        """Return the objects of every tile's core, in image coordinates."""
        blood_cells, kinetoplastids = [], []
        for region in make_tile_regions(field_of_view, cell_diameter):
            output = self.predict(tile := region.load_tile(cell_density))
            blood_cells.append(select_core_detections(tile, output.blood_cells))
            kinetoplastids.append(select_core_detections(tile, output.kinetoplastids))
        return DetectorOutput(
            CellDetections.concatenate(blood_cells), KinetoplastidDetections.concatenate(kinetoplastids)
        )

    def preprocess(self, tile: Tile) -> Array:
        """Return a batch of one image, padded to a multiple of the largest stride."""
        pixels = tile.normalize_stain(tile.detector_pixels)
        bottom, right = (max(_MIN_INPUT_SIZE - size, -size % MAX_STRIDE) for size in pixels.shape[:2])
        return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(WHITE,) * 3)[None]

    def infer(self, pixels: Array) -> Outputs:
        return run_without_query_limit(self.model, pixels)

    def postprocess(self, outputs: Outputs, tile: Tile) -> DetectorOutput:
        blood_cells = self._decode_cells(outputs["cell_heat"][0], outputs["cell_cxcywh"][0])
        is_whole = tile.measure_rim_distance(get_box_centers(blood_cells.xyxy)) >= _MIN_RIM_DISTANCE
        blood_cells = replace(blood_cells, is_counted=blood_cells.is_counted & is_whole)
        species_scores = outputs["species"][0]
        # The probability of any species: a trypanosome whose score is split between two is still a parasite.
        confidence = 1 - (1 - species_scores).prod(axis=1)
        proposals = KinetoplastidDetections(
            outputs["parasite_xyxy"][0], confidence, species_scores, outputs["morphology"][0]
        )
        kinetoplastids = deduplicate_detections(proposals[confidence >= self.min_kinetoplastid_score])
        return DetectorOutput(
            _drop_padding_detections(tile, blood_cells), _drop_padding_detections(tile, kinetoplastids)
        )

    def _decode_cells(self, heat_map: Array, cxcywh: Array) -> CellDetections:
        """Return a box for each local maximum of `heat_map`."""
        scores = heat_map.max(axis=2)
        is_peak = scores == cv2.dilate(scores, np.ones((3, 3), np.uint8))
        peaks = np.nonzero(is_peak & (scores >= self.parameters.cell_candidate_threshold))
        xyxy, confidence = make_boxes(cxcywh[peaks][:, :2], cxcywh[peaks][:, 2:]), scores[peaks]
        class_name = np.array(self.classes.blood_cells)[heat_map[peaks].argmax(axis=1)]
        is_fragment = (class_name == "red_cell") & (get_box_sizes(xyxy).min(axis=1) < _MIN_RED_CELL_WIDTH)
        is_counted = (confidence >= self.parameters.cell_count_threshold) & ~is_fragment
        return CellDetections(xyxy, confidence, class_name, is_counted)[apply_nms(xyxy, confidence, _CELL_NMS_IOU)]


def select_core_detections(tile: Tile, detections: D) -> D:
    """Return the `detections` that are centered in the core of `tile`, in image coordinates."""
    selected = detections[tile.is_in_core(detections.xyxy)]
    return replace(selected, xyxy=tile.to_image_coordinates(selected.xyxy))


def deduplicate_detections(detections: D) -> D:
    """Apply class-agnostic NMS, then drop each box that contains, or is part of, a box with a higher score."""
    detections = detections[apply_nms(detections.xyxy, detections.confidence, _KINETOPLASTID_NMS_IOU)]
    xyxy, areas = detections.xyxy, get_box_sizes(detections.xyxy).prod(axis=1)
    is_kept = np.ones(len(detections), bool)
    for index in range(len(detections)):
        if is_kept[index]:
            rest = np.s_[index + 1 :]
            intersection = compute_intersection_areas(xyxy[index, None], xyxy[rest])[0]
            smaller_area, larger_area = np.minimum(areas[rest], areas[index]), np.maximum(areas[rest], areas[index])
            # An amastigote can lie within the much larger box of a promastigote without being a part of it.
            is_much_larger = larger_area > _MAX_PART_AREA_RATIO * smaller_area
            is_kept[rest] &= (intersection < _MAX_CONTAINED_FRACTION * smaller_area) | is_much_larger
    return detections[is_kept]


def _drop_padding_detections(tile: Tile, detections: D) -> D:
    bounds = np.array([[0, 0, *tile.detector_pixels.shape[1::-1]]])
    return detections[boxes_contain_points(bounds, get_box_centers(detections.xyxy))[0]]
