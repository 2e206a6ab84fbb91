"""The kinetoplastid classifier: it rescores and refines the detector's Leishmania and trypanosome proposals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models.bundle.calibration import Calibration
from models.bundle.manifest import ClassLists
from models.bundle.parameters import KinetoplastidParameters
from models.predictors.detections import MIN_CONFIDENCE, KinetoplastidDetections
from models.predictors.detector import deduplicate_detections
from models.preprocess.roi_crops import crop_roi, from_roi_coordinates
from models.preprocess.tiling import DETECTOR_TO_CLASSIFIER_SCALE, Tile
from models.results import Candidate
from models.runtime.model import BatchConfig, BatchShape, Model, Outputs
from models.runtime.model_loader import ModelLoader
from models.taxonomy import ATTRIBUTES, GROUP_OF
from models.types import Array

_BATCH_CONFIG = BatchConfig(fixed_shapes=(BatchShape(8),), cpu_batch_size=4)
_CORE_TOLERANCE = 0.5


@dataclass(frozen=True)
class KinetoplastidPredictor:
    model: Model | None
    """None in the detector's ablation study, which scores the proposals as they are."""
    classes: ClassLists
    parameters: KinetoplastidParameters

    @classmethod
    def load(cls, loader: ModelLoader) -> Self:
        model = loader.load_model("kinetoplastids", _BATCH_CONFIG) if loader.has_network("kinetoplastids") else None
        return cls(model, loader.manifest.classes, loader.manifest.parameters.kinetoplastids)

    def predict(self, tile: Tile, proposals: KinetoplastidDetections) -> KinetoplastidDetections:
        """Refine `proposals`, which are in detector coordinates. The result is in image coordinates."""
        detections = proposals[tile.is_in_core(proposals.xyxy, _CORE_TOLERANCE)]
        if self.model and len(detections := detections[detections.confidence >= self.parameters.proposal_threshold]):
            outputs = self.infer(self.preprocess(tile, detections), detections.confidence)
            detections = self.postprocess(outputs, detections)
        return replace(detections, xyxy=tile.to_image_coordinates(detections.xyxy))

    def preprocess(self, tile: Tile, proposals: KinetoplastidDetections) -> Array:
        boxes = proposals.xyxy * DETECTOR_TO_CLASSIFIER_SCALE
        return np.stack([crop_roi(tile.classifier_pixels, box, tile.normalize_stain) for box in boxes])

    def infer(self, crops: Array, detector_scores: Array) -> Outputs:
        """Average each crop's outputs with those of a 180 degree rotation, unless the first view rejects it."""
        outputs = self._run_model(crops)
        is_retained = self.combine_scores(detector_scores, outputs["logit"]) >= MIN_CONFIDENCE
        if is_retained.any():
            rotated_outputs = self._run_model(crops[is_retained, ::-1, ::-1])
            rotated_outputs["xyxy"] = 1 - rotated_outputs["xyxy"][:, [2, 3, 0, 1]]
            for name, output in outputs.items():
                output[is_retained] = (output[is_retained] + rotated_outputs[name]) / 2
        return outputs

    def postprocess(self, outputs: Outputs, proposals: KinetoplastidDetections) -> KinetoplastidDetections:
        """Combine both networks' scores, species and boxes, in detector coordinates."""
        class_scores = outputs["species"] + proposals.class_scores / proposals.class_scores.sum(axis=1, keepdims=True)
        scale = DETECTOR_TO_CLASSIFIER_SCALE
        classifier_xyxy = from_roi_coordinates(outputs["xyxy"], proposals.xyxy * scale) / scale
        class_weights = np.array([self.parameters.detector_box_weights[name] for name in self.classes.kinetoplastids])
        box_weights = class_weights[class_scores.argmax(axis=1), None].astype(np.float32)
        xyxy = box_weights * proposals.xyxy + (1 - box_weights) * classifier_xyxy
        confidence = self.combine_scores(proposals.confidence, outputs["logit"])
        detections = KinetoplastidDetections(xyxy, confidence, class_scores, outputs["morphology"])
        return detections[confidence >= MIN_CONFIDENCE]

    def combine_scores(self, detector_scores: Array, classifier_logits: Array) -> Array:
        """Return the sigmoid of the weighted mean logit. The two networks rarely share a false positive."""
        weight = self.parameters.ensemble_weight
        return 1 / (1 + np.exp(-weight * classifier_logits - (1 - weight) * _compute_logit(detector_scores)))

    def build_candidates(
        self, detections_by_tile: list[KinetoplastidDetections], calibration: Calibration
    ) -> list[Candidate]:
        """Merge the tiles' detections, and calibrate their scores."""
        detections = deduplicate_detections(KinetoplastidDetections.concatenate(detections_by_tile))
        candidates = []
        for xyxy, score, class_scores, morphology in zip(
            detections.xyxy, detections.confidence, detections.class_scores, detections.morphology, strict=True
        ):
            organism = self.classes.kinetoplastids[class_scores.argmax()]
            candidate = Candidate(
                organism=organism,
                box=xyxy.tolist(),
                confidence=round(float(calibration.operating_points[GROUP_OF[organism]].calibrate_score(score)), 6),
                species_certainty=round(float(class_scores.max() / class_scores.sum()), 4),
                morphology=self._decode_morphology(morphology),
            )
            candidates.append(candidate)
        return candidates

    def _run_model(self, crops: Array) -> Outputs:
        assert self.model is not None
        outputs = self.model.run(crops)
        return {"logit": _compute_logit(outputs.pop("parasite"))} | outputs

    def _decode_morphology(self, probabilities: Array) -> dict[str, list[float]]:
        """Reorder from the manifest's lists to the taxonomy's. A value that the bundle lacks has probability 0."""
        columns = [(name, value) for name, values in self.classes.attributes.items() for value in values]
        probability_by_column = dict(zip(columns, probabilities.astype(float).round(4).tolist(), strict=True))
        return {
            attribute.name: [probability_by_column.get((attribute.name, value), 0.0) for value in attribute.values]
            for attribute in ATTRIBUTES
            if attribute.name in self.classes.attributes
        }


def _compute_logit(probability: Array) -> Array:
    probability = probability.clip(1e-4, 1 - 1e-4)
    return np.log(probability / (1 - probability))
