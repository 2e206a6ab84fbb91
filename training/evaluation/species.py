"""Scores Plasmodium species calls on specimens."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from models.results import Candidate
from models.species import call_species
from models.taxonomy import SpeciesCall
from training.evaluation.malaria import group_by_slide
from training.evaluation.predictions import FieldPrediction, to_percent

PHOTOS_PER_SPECIMEN = 5
_SPECIMENS_PER_SPECIES = 100


@dataclass(frozen=True)
class SpeciesSpecimen:
    source: str
    species: str
    cells: list[Candidate]

    def is_correct(self, call: SpeciesCall) -> bool:
        return self.species != "falciparum" if call == "non_falciparum" else self.species == call


def group_patients(fields: list[FieldPrediction]) -> list[SpeciesSpecimen]:
    """Return a specimen for each slide that has boxes of one species."""
    specimens = []
    for slide in group_by_slide([field for field in fields if field.image.preparation == "thin"]):
        species = {field.image.species for field in slide if len(field.image.labels)} - {None}
        if len(species) == 1:
            specimens.append(_make_specimen(slide, str(species.pop())))
    return specimens


def sample_reference_specimens(fields: list[FieldPrediction], photo_count: int) -> list[SpeciesSpecimen]:
    """Combine unboxed reference photos of one source and species at random, `photo_count` to a specimen."""
    groups, rng = defaultdict(list), np.random.default_rng(0)
    for field in fields:
        if field.image.species and field.image.preparation == "thin" and not len(field.image.labels):
            groups[field.image.source, field.image.species].append(field)
    return [
        _make_specimen([photos[index] for index in rng.choice(len(photos), photo_count, replace=False)], species)
        for (_, species), photos in groups.items()
        if len(photos) >= photo_count
        for _ in range(_SPECIMENS_PER_SPECIES)
    ]


def score_species(fields: list[FieldPrediction], thresholds: Mapping[SpeciesCall, float]) -> dict[str, dict[str, Any]]:
    groups = defaultdict(list)
    for specimen in group_patients(fields):
        groups[f"patients, {specimen.species}"].append(specimen)
    for specimen in sample_reference_specimens(fields, PHOTOS_PER_SPECIMEN):
        groups[f"{PHOTOS_PER_SPECIMEN} photos of {specimen.source}, {specimen.species}"].append(specimen)
    rows = {}
    for name, specimens in groups.items():
        calls = [(specimen, call) for specimen in specimens if (call := call_species(specimen.cells, thresholds))]
        rows[name] = {
            "specimens": len(specimens),
            "called": to_percent(len(calls), len(specimens)),
            "named_exactly": sum(call == specimen.species for specimen, call in calls),
            "wrong": sum(not specimen.is_correct(call) for specimen, call in calls),
        }
    return rows


def _make_specimen(fields: list[FieldPrediction], species: str) -> SpeciesSpecimen:
    cells = [cell for field in fields for cell in field.select_candidates("malaria")]
    return SpeciesSpecimen(fields[0].image.source, species, cells)
