"""The release check that decides which Plasmodium species a bundle may name, and at what support."""

from typing import get_args

import numpy as np

from models.species import compute_species_support
from models.taxonomy import SpeciesCall
from training.evaluation.predictions import FieldPrediction
from training.evaluation.species import (
    PHOTOS_PER_SPECIMEN,
    SpeciesSpecimen,
    group_patients,
    sample_reference_specimens,
)

_PAIR: tuple[SpeciesCall, ...] = ("falciparum", "non_falciparum")
_MIN_THRESHOLD = 0.55
"""Above one half, so that contradictory calls exclude each other and one cell never names a species."""
_MARGIN = 0.05
_MIN_PAIR_CALL_RATE, _MIN_EXACT_CALL_RATE = 0.5, 0.8


def fit_species_thresholds(fields: list[FieldPrediction], trained_sources: set[str]) -> dict[SpeciesCall, float]:
    """Set each call's threshold above the support of every specimen of another species, and keep the useful calls.

    A call must be reached both by validation patients and by the reference photos of a source that was not trained
    on, since a trained source's stain can identify its species.
    """
    unseen_fields = [field for field in fields if field.image.source not in trained_sources]
    patients, references = group_patients(fields), sample_reference_specimens(unseen_fields, PHOTOS_PER_SPECIMEN)
    small_specimens = [
        specimen for count in range(1, PHOTOS_PER_SPECIMEN) for specimen in sample_reference_specimens(fields, count)
    ]
    thresholds: dict[SpeciesCall, float] = {}
    for call in get_args(SpeciesCall):
        wrong_support = _get_support(patients + references + small_specimens, call, is_correct=False)
        threshold = round(max(_MIN_THRESHOLD, max(wrong_support, default=1) + _MARGIN), 3)
        min_rate = _MIN_PAIR_CALL_RATE if call in _PAIR else _MIN_EXACT_CALL_RATE
        supports = [np.array(_get_support(specimens, call, is_correct=True)) for specimens in (patients, references)]
        if all(len(support) and (support >= threshold).mean() >= min_rate for support in supports):
            thresholds[call] = threshold
    return thresholds


def _get_support(specimens: list[SpeciesSpecimen], call: SpeciesCall, is_correct: bool) -> list[float]:
    return [
        compute_species_support(specimen.cells).get(call, 0)
        for specimen in specimens
        if specimen.is_correct(call) == is_correct
    ]
