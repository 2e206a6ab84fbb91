"""Fits every number of a manifest, in two passes over the validation fields.

The first pass records raw network outputs, to which the predictors' parameters are fitted. The second runs the
pipeline with those parameters, and the operating points are fitted to its results.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from models.analyzer import Analyzer
from models.bundle.calibration import Calibration
from models.bundle.loader import Bundle
from models.bundle.manifest import ANALYZED_PREPARATIONS
from models.errors import SmearscopeError
from models.taxonomy import GROUP_OF, Group, Preparation
from training.datasets.coco import read_split
from training.evaluation.predictions import FieldPrediction, predict_fields
from training.export.fitting.detector import fit_detector_parameters
from training.export.fitting.kinetoplastids import fit_kinetoplastid_operating_point, fit_kinetoplastid_parameters
from training.export.fitting.malaria import fit_malaria_operating_point, fit_malaria_parameters
from training.export.fitting.operating_points import UNCALIBRATED_POINT
from training.export.fitting.screening import fit_screening_cascade
from training.export.fitting.species import fit_species_thresholds
from training.export.raw_outputs import FittingInput
from training.export.validation import ValidationSet

SCREENING_NETWORKS = ("cells", "suspects")
"""In cascade order."""
_MALARIA_NETWORKS = {"survey", "field_classifier", "detector", *SCREENING_NETWORKS, "malaria"}
_KINETOPLASTID_NETWORKS = {"survey", "field_classifier", "detector", "kinetoplastids"}
_MIN_FIELDS_PER_PREPARATION = 100
"""With fewer, one false positive in 100 fields cannot be measured, so all preparations are pooled."""

UNCALIBRATED = Calibration(operating_points=dict.fromkeys(GROUP_OF.values(), UNCALIBRATED_POINT))


class _ParameterFit(NamedTuple):
    fit: Callable[[FittingInput], Any]
    networks: Collection[str]
    """It is skipped unless one of these has changed."""


_PARAMETER_FITS = {
    "detector": _ParameterFit(fit_detector_parameters, ["detector"]),
    "malaria": _ParameterFit(fit_malaria_parameters, ["malaria"]),
    "screening": _ParameterFit(fit_screening_cascade, [*SCREENING_NETWORKS, "malaria"]),
    "kinetoplastids": _ParameterFit(fit_kinetoplastid_parameters, ["detector", "kinetoplastids"]),
}
"""By attribute of `manifest.parameters`. Each sees the results of those before it."""


def fit_parameters(bundle: Bundle, validation: ValidationSet, changed_networks: set[str]) -> None:
    """Update `bundle.manifest.parameters` in place."""
    fitting_input = FittingInput(bundle, validation)
    for name, (fit, networks) in _PARAMETER_FITS.items():
        if changed_networks.intersection(networks):
            setattr(bundle.manifest.parameters, name, fit(fitting_input))


def fit_calibration(
    bundle: Bundle, validation: ValidationSet, changed_networks: set[str], base: Bundle | None
) -> dict[Preparation, Calibration]:
    """`bundle` must be uncalibrated. An operating point that depends on no changed network is copied from `base`."""
    initial = (base or bundle).manifest.calibration
    calibration = {name: initial[name].model_copy(deep=True) for name in ANALYZED_PREPARATIONS}
    if not changed_networks & (_MALARIA_NETWORKS | _KINETOPLASTID_NETWORKS):
        return calibration
    analyzer = Analyzer(bundle, "cpu")
    fields = predict_fields(analyzer, validation.real_images)
    if changed_networks & _KINETOPLASTID_NETWORKS:
        simulated_fields = predict_fields(analyzer, validation.simulated_images)
        for group in dict.fromkeys(GROUP_OF[organism] for organism in bundle.manifest.classes.kinetoplastids):
            for preparation in ANALYZED_PREPARATIONS:
                calibration[preparation].operating_points[group] = fit_kinetoplastid_operating_point(
                    _select_preparation(fields, preparation, group), simulated_fields, group
                )
    if changed_networks & _MALARIA_NETWORKS:
        thin_fields = [field for field in fields if field.image.preparation == "thin"]
        point = fit_malaria_operating_point(thin_fields)
        if point is None and base is None:
            raise SmearscopeError("the validation split has no labelled malaria to fit a threshold to")
        for entry in calibration.values():
            entry.operating_points["malaria"] = point or entry.operating_points["malaria"]
        for field in thin_fields:
            field.findings.calibration = calibration["thin"]
        trained_sources = {image.source for image in read_split(validation.workspace.data, "train")}
        species_calls = fit_species_thresholds(thin_fields, trained_sources - set(validation.excluded_sources))
        for entry in calibration.values():
            entry.species_calls = species_calls
    return calibration


def _select_preparation(fields: list[FieldPrediction], preparation: Preparation, group: Group) -> list[FieldPrediction]:
    """Return the fields of `preparation` if enough are fully labelled for `group`, and otherwise all fields."""
    selected = [field for field in fields if field.findings.preparation == preparation]
    labelled_count = sum(group in map(GROUP_OF.get, field.image.complete_for) for field in selected)
    return selected if labelled_count >= _MIN_FIELDS_PER_PREPARATION else fields
