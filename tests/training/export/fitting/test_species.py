from dataclasses import replace

import pytest

from models.taxonomy import PLASMODIA
from tests.training.export.factories import make_prediction
from training.datasets.labels import Annotation
from training.export.fitting.species import fit_species_thresholds

BOX = (0, 0, 50, 50)
ALL_CALLS = {"non_falciparum", *PLASMODIA}


def make_field(source, species, predicted_species, cell_count, annotations=()):
    field = make_prediction(annotations, [BOX] * cell_count, slide=species)
    for candidate in field.findings.candidates:
        candidate.stage = "ring"
        candidate.plasmodium = {name: float(name == predicted_species) for name in PLASMODIA}
    return replace(field, image=replace(field.image, source=source, species=species))


def make_fields(confusions):
    """A patient of each species, and six reference photos of each that are predicted according to `confusions`."""
    patients = [make_field("lab", name, name, 20, [Annotation("infected_cell", BOX)]) for name in PLASMODIA]
    return patients + [make_field("atlas", name, confusions.get(name, name), 1) for name in PLASMODIA] * 6


@pytest.mark.parametrize(
    ("confusions", "expected_calls"),
    [
        ({}, ALL_CALLS),
        ({"ovale": "vivax"}, ALL_CALLS - {"ovale", "vivax"}),
        ({"malariae": "falciparum"}, ALL_CALLS - {"malariae", "falciparum"}),
        ({"falciparum": "vivax"}, {"ovale", "malariae"}),
    ],
)
def test_a_call_is_allowed_only_if_no_other_species_gets_it(confusions, expected_calls):
    assert set(fit_species_thresholds(make_fields(confusions), {"lab"})) == expected_calls


def test_no_call_is_allowed_without_a_source_that_was_not_trained_on():
    assert fit_species_thresholds(make_fields({}), {"lab", "atlas"}) == {}
