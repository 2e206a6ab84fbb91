"""Whether a photo can be read at all. Each check gives a rejection code, or None."""

import numpy as np

from models.field_classifier.appearance import Appearance
from models.field_classifier.classification import FieldClassification
from models.field_classifier.scale import VIEW_SIZE, RedCellSurvey, survey_red_cells
from models.image_ops import compute_percentile, reduce_channels
from models.pipelines.base import TiledDetector
from models.pipelines.tissue import TissuePipeline
from models.predictors.cutouts import is_cutout
from models.predictors.detector import DetectorOutput, select_core_detections
from models.preprocess.field_of_view import FieldOfView
from models.preprocess.stain import TYPICAL_DENSITY, to_density
from models.preprocess.tiling import Tile, TileRegion, make_tile_regions
from models.rejections import RejectionCode
from models.results import Candidate, ScaleSource
from models.runtime.model import BatchConfig, BatchShape
from models.runtime.model_loader import ModelLoader
from models.taxonomy import Preparation, SpecimenType
from models.timings import StageTimer
from models.types import Array

_SMALLEST_DIAMETER = 18
_FEWEST_CELLS_ACROSS = 2.5
_SMALLEST_SIDE = 64
_LARGEST_CUTOUT = 260
_DARKEST_GLASS = 50
_LEAST_COLOUR = 0.025
_LEAST_STAINED_SHARE = 0.002
_FEWEST_RED_CELLS = 2
_SURE_RED_CELLS, _DOUBTFUL_RED_CELLS = 0.53, 0.42
_MOST_HUE_SPREAD = 0.17
_LEAST_PURPLE = 0.38
_MOST_GREEN = 0.1
_LEAST_TISSUE_COVER = 0.04
_FEWEST_SPECKS = 5
_SURE_PARASITE = 0.9
_LEAST_SHARPNESS = 0.1
_FEWEST_TISSUE_NUCLEI = 4
_TRUSTED_SCALE_RATIO = 1.35
_TISSUE_DIAMETERS = (24, 36, 54, 80, 120, 180, 270)
_TISSUE_CELLS_ACROSS = (4, 45)


class FieldTotals:
    """The detector's output over a field at one assumed scale."""

    def __init__(
        self, detector: TiledDetector, area: FieldOfView, diameter: float, density: Array, timer: StageTimer
    ) -> None:
        def detect_tile(region: TileRegion) -> tuple[Tile, DetectorOutput]:
            detections = detector.detector.predict(tile := region.load_tile(density))
            timer.record_stage("detect")
            return tile, detections

        self.diameter, self.evidence = diameter, 0.0
        self.red_cells = self.white_cells = self.platelets = 0
        regions = make_tile_regions(area, diameter)
        tiles = (self._add_tile(*pair) for pair in detector.thread_budget.map(detect_tile, regions))
        fullest = max(tiles, key=lambda pair: len(pair[1].blood_cells))
        self.appearance, self.cached_tile = Appearance(*fullest), fullest if len(regions) == 1 else None

    def _add_tile(self, tile: Tile, detections: DetectorOutput) -> tuple[Tile, DetectorOutput]:
        cells = select_core_detections(tile, detections.blood_cells)
        white_cells = cells.select_counted("white_cell")
        self.red_cells += len(cells.select_counted("red_cell"))
        self.white_cells += len(white_cells)
        self.platelets += len(cells.select_counted("platelet"))
        # Nuclei and parasites score highest at their true scale.
        for objects in (white_cells, select_core_detections(tile, detections.kinetoplastids)):
            self.evidence += float((objects.confidence**4).sum())
        return tile, detections


class RuleBasedFieldClassifier:
    def __init__(self, loader: ModelLoader, tissue_pipeline: TissuePipeline) -> None:
        self._survey = loader.load_model("survey", BatchConfig((BatchShape(8, VIEW_SIZE),)))
        self._manifest, self._tissue_pipeline = loader.manifest, tissue_pipeline

    def classify(
        self,
        rgb: Array,
        field_of_view: FieldOfView,
        given_diameter: float | None,
        specimen_type: SpecimenType | None,
        timer: StageTimer,
    ) -> FieldClassification:
        if rejection := exposure_problem(field_of_view, rgb):
            return FieldClassification(rejection=rejection)
        survey = survey_red_cells(self._survey, field_of_view)
        timer.record_stage("survey")
        return self._apply_rules(field_of_view, survey, given_diameter, specimen_type, timer)

    def _apply_rules(
        self,
        area: FieldOfView,
        survey: RedCellSurvey | None,
        given_diameter: float | None,
        specimen_type: SpecimenType | None,
        timer: StageTimer,
    ) -> FieldClassification:
        diameters, scale_source = _list_plausible_diameters(area, survey, given_diameter)
        if rejection := scale_problem(area, diameters):
            return FieldClassification(rejection=rejection)
        density = survey.density if survey else np.full(3, TYPICAL_DENSITY)
        scales = (FieldTotals(self._tissue_pipeline.detector, area, size, density, timer) for size in diameters)
        totals = max(scales, key=lambda totals: totals.evidence)
        if survey and not shows_blood(totals):
            # What the survey measured was not red cells, so its scale means nothing.
            return self._apply_rules(area, None, given_diameter, specimen_type, timer)
        preparation: Preparation = "thin" if survey else "culture" if specimen_type == "culture" else "tissue"
        sharpness = totals.appearance.sharpness
        result = FieldClassification(
            preparation, float(totals.diameter), density, sharpness, None, scale_source, totals.cached_tile
        )
        if survey is None:
            calibration = self._manifest.calibration[preparation]
            candidates = self._tissue_pipeline.run(area, result, calibration, timer).candidates
            parasites = [candidate for candidate in candidates if calibration.is_above_threshold(candidate)]
            rejection = tissue_problem(totals, parasites, specimen_type)
        rejection = rejection or focus_problem(sharpness)
        return FieldClassification(rejection=rejection) if rejection else result


def _list_plausible_diameters(
    area: FieldOfView, survey: RedCellSurvey | None, given_diameter: float | None
) -> tuple[list[float], ScaleSource | None]:
    """Return the red cell diameters to try, smallest first."""
    if given_diameter and (
        survey is None or abs(np.log(given_diameter / survey.diameter)) < np.log(_TRUSTED_SCALE_RATIO)
    ):
        return [given_diameter], "given"
    if survey:
        return [survey.diameter], "red_cells"
    fewest, most = _TISSUE_CELLS_ACROSS
    return [size for size in _TISSUE_DIAMETERS if fewest <= max(area.rgb.shape) / size <= most], None


def exposure_problem(area: FieldOfView, photo: Array) -> RejectionCode | None:
    if max(photo.shape) <= _LARGEST_CUTOUT and is_cutout(photo):
        return "cutout"
    if min(area.rgb.shape[:2]) < _SMALLEST_SIDE:
        return "too_small"
    if area.background.max() < _DARKEST_GLASS:
        return "too_dark"
    density = to_density(area.thumbnail[::2, ::2])
    darkest, palest = (reduce_channels(extreme, density) for extreme in (np.maximum, np.minimum))
    if (is_stained := darkest > 0.06).mean() < _LEAST_STAINED_SHARE:
        return "blank"
    if compute_percentile((darkest - palest)[is_stained], 90) < _LEAST_COLOUR:
        return "no_color"
    return None


def scale_problem(area: FieldOfView, diameters: list[float]) -> RejectionCode | None:
    if not diameters:
        return "no_smear"
    if diameters[0] < _SMALLEST_DIAMETER:
        return "low_resolution"
    if diameters[0] * _FEWEST_CELLS_ACROSS > max(area.rgb.shape):
        return "too_few_cells"
    return None


def shows_blood(tally: FieldTotals) -> bool:
    """Ordinary photos have round patches too, but the detector is never sure of them."""
    look = tally.appearance
    is_motley = look.green >= _MOST_GREEN and look.hue_spread > _MOST_HUE_SPREAD
    if tally.red_cells < _FEWEST_RED_CELLS or is_motley or _is_thick_film(tally):
        return False
    if look.red_cell_confidence >= _SURE_RED_CELLS:
        return True
    is_on_a_slide = _is_stained(look) and look.glass >= 0.2 and look.explained >= 0.6
    is_tissue = look.nuclei >= 0.1
    return look.red_cell_confidence >= _DOUBTFUL_RED_CELLS and is_on_a_slide and not is_tissue


def tissue_problem(
    tally: FieldTotals, parasites: list[Candidate], specimen_type: SpecimenType | None
) -> RejectionCode | None:
    """For a field with no red cells."""
    look = tally.appearance
    if specimen_type in ("tissue", "culture"):
        return None if _is_stained(look) and (tally.white_cells or parasites) else "no_smear"
    if not _is_stained(look) or look.glass < 0.03 or look.explained < 0.55:
        return "no_smear"
    if _is_thick_film(tally):
        return "thick_film"
    has_nuclei = tally.white_cells >= (1 if parasites else _FEWEST_TISSUE_NUCLEI) and look.nuclei >= _LEAST_TISSUE_COVER
    return None if has_nuclei or any(each.confidence >= _SURE_PARASITE for each in parasites) else "no_smear"


def _is_stained(look: Appearance) -> bool:
    return look.purple >= _LEAST_PURPLE and look.green < _MOST_GREEN


def _is_thick_film(tally: FieldTotals) -> bool:
    """Lysis leaves only specks and a few shrunken nuclei."""
    look, specks = tally.appearance, tally.platelets + tally.white_cells
    is_sparse = look.nuclei < _LEAST_TISSUE_COVER * (2 if look.glass > 0.85 else 1)
    return is_sparse and specks >= max(_FEWEST_SPECKS, tally.red_cells)


def focus_problem(sharpness: float) -> RejectionCode | None:
    if sharpness < _LEAST_SHARPNESS:
        return "out_of_focus"
    return None
