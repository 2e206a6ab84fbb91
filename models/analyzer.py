"""Analyzes one image: decode it, classify the field, and run the pipeline for its preparation."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from models.bundle.loader import Bundle
from models.field_classifier.classification import FieldClassification
from models.field_classifier.rules import RuleBasedFieldClassifier
from models.images.decoding import DecodedImage, iter_decoded_images
from models.images.fingerprint import compute_fingerprint
from models.pipelines.base import Pipeline, TiledDetector
from models.pipelines.thin import ThinPipeline
from models.pipelines.tissue import TissuePipeline
from models.predictors.detector import DetectorPredictor
from models.predictors.kinetoplastids import KinetoplastidPredictor
from models.predictors.malaria import MalariaPredictor
from models.predictors.screening import ScreeningPredictor
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import FieldOfView, find_field_of_view
from models.rejections import REJECTIONS
from models.results import FieldResult
from models.runtime.model_loader import ModelLoader
from models.runtime.onnx_model import DeviceChoice
from models.runtime.process import tune_process
from models.taxonomy import RED_CELL_MICRONS, Preparation, SpecimenType
from models.timings import StageTimer


class ClassifiedField(NamedTuple):
    image: DecodedImage
    field_of_view: FieldOfView
    classification: FieldClassification


class Analyzer:
    """Thread-safe. `max_concurrency` concurrent calls of `analyze` saturate it."""

    def __init__(
        self,
        bundle: Bundle,
        device: DeviceChoice = "auto",
        threads: int | None = None,
        fixed_shapes: bool = False,
        loader_type: type[ModelLoader] = ModelLoader,
    ) -> None:
        loader = loader_type(bundle, device, threads, fixed_shapes)
        tune_process()
        self.manifest, self.device, self._thread_budget = bundle.manifest, loader.device, loader.thread_budget
        self.max_concurrency = loader.thread_budget.max_concurrency
        self._model_version = bundle.manifest.version
        detector = TiledDetector(DetectorPredictor.load(loader), loader.thread_budget)
        kinetoplastids = KinetoplastidPredictor.load(loader)
        self.thin_pipeline = ThinPipeline(
            detector, ScreeningPredictor.load_cascade(loader), MalariaPredictor.load(loader), kinetoplastids
        )
        tissue_pipeline = TissuePipeline(detector, kinetoplastids)
        self._pipelines: dict[Preparation, Pipeline] = {
            "thin": self.thin_pipeline,
            "tissue": tissue_pipeline,
            "culture": tissue_pipeline,
        }
        self._field_classifier = RuleBasedFieldClassifier(loader, tissue_pipeline)

    def analyze(
        self,
        data: bytes,
        filename: str,
        microns_per_pixel: float | None = None,
        specimen_type: SpecimenType | None = None,
        timer: StageTimer | None = None,
    ) -> FieldResult:
        timer = timer or StageTimer()
        with self.open_field(data, filename, microns_per_pixel, specimen_type, timer) as field:
            result = self._build_result(*field, timer)
        if microns_per_pixel and result.cell_diameter and result.scale_source == "red_cells":
            measured_scale = RED_CELL_MICRONS / result.cell_diameter
            result.note = f"the red cells show a scale of {measured_scale:.3g} microns per pixel, which was used"
        return result

    @contextmanager
    def open_field(
        self,
        data: bytes,
        filename: str,
        microns_per_pixel: float | None,
        specimen_type: SpecimenType | None,
        timer: StageTimer,
    ) -> Iterator[ClassifiedField]:
        """Decode and classify an image, at the lowest resolution that suffices for its pipeline."""
        with self._thread_budget.acquire_slot(), closing(iter_decoded_images(data, filename)) as images:
            for image in images:
                timer.record_stage("decode")
                field_of_view, classification = self.classify_field(image, microns_per_pixel, specimen_type, timer)
                if image.reduction == 1 or _is_resolution_sufficient(classification):
                    yield ClassifiedField(image, field_of_view, classification)
                    return

    def classify_field(
        self,
        image: DecodedImage,
        microns_per_pixel: float | None,
        specimen_type: SpecimenType | None,
        timer: StageTimer,
    ) -> tuple[FieldOfView, FieldClassification]:
        """`microns_per_pixel` refers to the original image, not to a reduced one."""
        field_of_view = find_field_of_view(image.rgb)
        given_diameter = RED_CELL_MICRONS / (microns_per_pixel * image.reduction) if microns_per_pixel else None
        classification = self._field_classifier.classify(image.rgb, field_of_view, given_diameter, specimen_type, timer)
        timer.record_stage("survey")
        return field_of_view, classification

    def _build_result(
        self, image: DecodedImage, field_of_view: FieldOfView, classification: FieldClassification, timer: StageTimer
    ) -> FieldResult:
        result = FieldResult(
            width=image.width,
            height=image.height,
            model_version=self._model_version,
            device=self.device,
            calibration=self.manifest.calibration[classification.preparation or "thin"],
        )
        if classification.rejection:
            result.rejection_code = classification.rejection
            result.rejection_reason = REJECTIONS[classification.rejection].message
            return result
        assert classification.preparation is not None
        output = self._pipelines[classification.preparation].run(
            field_of_view, classification, result.calibration, timer
        )
        result.preparation = classification.preparation
        result.fingerprint = compute_fingerprint(field_of_view)
        result.sharpness = round(classification.sharpness, 4)
        result.cell_diameter, result.scale_source = classification.cell_diameter, classification.scale_source
        result.searched_mm2 = (
            field_of_view.unmasked_area * (RED_CELL_MICRONS / classification.cell_diameter / 1000) ** 2
        )
        result.candidates, result.control_scores = output.candidates, output.control_scores
        result.white_cells, result.platelets = output.white_cell_count, output.platelet_count
        if output.red_cell_boxes is not None:
            result.red_cells, result.red_cell_boxes = len(output.red_cell_boxes), output.red_cell_boxes
        if image.reduction > 1:
            result.scale_coordinates(image.reduction)
        return result


def _is_resolution_sufficient(classification: FieldClassification) -> bool:
    """A reduced image suffices only for a thin film that the classifiers would downscale further."""
    return classification.preparation == "thin" and classification.cell_diameter >= CELL_DIAMETER
