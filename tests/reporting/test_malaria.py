"""The specimen's malaria result."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.bundle.loader import Bundle
from models.taxonomy import PLASMODIA
from reporting.outcomes import MIN_RING_CELL_DIAMETER
from tests.reporting.examples import VIVAX_PROBABILITIES
from tests.reporting.factories import (
    make_calibration,
    make_cell,
    make_field,
    make_report,
    make_review,
    make_tissue_fields,
    make_trypanosome,
)
from tests.reporting.readers import parse_csv_rows, parse_pdf_text, render_bytes

SHIPPED_CALIBRATION = Bundle.read().manifest.calibration["thin"]
SHIPPED_THRESHOLD = SHIPPED_CALIBRATION.operating_points["malaria"].threshold
BINARY_CALLS = ["falciparum", "non_falciparum"]
ALL_CALLS = [*PLASMODIA, "non_falciparum"]


def make_shipped_report(candidates, field_count=25):
    """Spread `candidates` over fields of 200 red cells that have the shipped bundle's calibration."""
    return make_report(
        *(
            make_field(200, candidates[index::field_count], calibration=SHIPPED_CALIBRATION)
            for index in range(field_count)
        )
    )


def test_parasitaemia_excludes_gametocytes_and_includes_uncertain_stages():
    fields = make_field(150, [make_cell(0.999), make_cell(stage=None)]), make_field(50, [make_cell(stage="gametocyte")])
    malaria = make_report(*fields).malaria
    assert (malaria.red_cells, malaria.infected_cells, malaria.asexual_cells, malaria.gametocytes) == (200, 3, 2, 1)
    assert (malaria.parasitaemia_percent, malaria.stages) == (1.0, ["ring", "gametocyte"])
    assert malaria.parasitaemia_interval == pytest.approx((0.2747, 3.572))


@pytest.mark.parametrize(
    ("infected_count", "per_microlitre", "is_high"), [(10, 50_000, False), (49, 240_000, False), (50, 250_000, True)]
)
def test_density_states_its_assumption(infected_count, per_microlitre, is_high):
    report = make_report(make_field(1000, [make_cell(0.999)] * infected_count + [make_cell(0.999, "gametocyte")] * 5))
    assert (report.malaria.parasites_per_microlitre, report.malaria.high_density) == (per_microlitre, is_high)
    assert f"About {per_microlitre:,} asexual parasites per µL, assuming 5,000,000 red cells per µL" in report.text
    assert ("HIGH DENSITY" in report.text) == is_high


def test_an_inconclusive_result_has_counts_but_no_density():
    malaria = make_report(make_field(15, [make_cell()])).malaria
    assert (malaria.outcome, malaria.infected_cells, malaria.red_cells) == ("inconclusive", 1, 15)
    assert {malaria.parasitaemia_percent, malaria.parasites_per_microlitre, malaria.high_density} == {None}


def test_an_inconclusive_result_lists_the_cells_to_review():
    report = make_report(
        make_field(rejection_reason="blank"),
        make_field(3000, [make_cell(0.3), make_cell(0.7), make_trypanosome()]),
        make_field(3000, [make_cell()]),
    )
    listed_ids = [detection.id for detection in report.detections if detection.organism == "plasmodium"]
    assert report.malaria.to_review == listed_ids == ["2-2", "3-1"]
    assert report.malaria.conclusion.endswith("Review 2-2 and 3-1.")


@pytest.mark.parametrize("preparation", ["thick", "tissue", "culture"])
def test_only_thin_fields_contribute_to_malaria_figures(preparation):
    other_field = make_field(24, [make_cell(0.999)] * 2, preparation=preparation)
    report = make_report(other_field, min_confidence=0)
    assert (report.malaria.outcome, report.malaria.infected_cells, report.malaria.red_cells) == (
        "not_assessable",
        None,
        None,
    )
    assert (report.detections, report.images[0].red_cells) == ([], None)
    assert make_report(other_field, make_field(5000)).malaria == make_report(make_field(5000)).malaria


@pytest.mark.parametrize(
    ("red_cell_count", "recall", "limit"), [(1000, 0.5, 30_000), (10_000, 0.5, 3000), (10_000, 0.75, 2000)]
)
def test_not_seen_states_its_detection_limit_from_the_recall(red_cell_count, recall, limit):
    report = make_report(make_field(red_cell_count, calibration=make_calibration(recall=recall)))
    assert report.malaria.ruled_out_per_microlitre == limit
    assert f"{limit:,} parasites per µL, if the model finds {recall:.0%} of" in report.malaria.conclusion
    assert "negative" not in report.text.lower()


@given(st.integers(0, 8), st.integers(0, 2))
def test_several_times_the_expected_false_positives_are_not_detected(marginal_count, confident_count):
    false_positives = [make_cell(SHIPPED_THRESHOLD)] * marginal_count + [make_cell(1)] * confident_count
    assert make_shipped_report(false_positives).malaria.outcome != "detected"


def test_half_a_percent_is_detected_at_75_percent_recall_with_half_the_scores_marginal():
    assert make_shipped_report([make_cell(SHIPPED_THRESHOLD), make_cell(0.98)] * 9).malaria.outcome == "detected"


@pytest.mark.parametrize("count", [1, 8])
def test_marginal_trypanosomes_in_200_fields_are_inconclusive(count):
    trypanosome = make_trypanosome(confidence=SHIPPED_CALIBRATION.operating_points["trypanosoma"].threshold)
    assert make_shipped_report([trypanosome] * count, field_count=200).trypanosoma.outcome == "inconclusive"


def test_two_marginal_cells_are_not_detected_in_a_small_sample():
    assert make_report(make_field(13, [make_cell(0.8)] * 2)).malaria.outcome == "inconclusive"


@pytest.mark.parametrize(
    ("allowed_calls", "probabilities", "species"),
    [
        (BINARY_CALLS, [], "undetermined"),
        ([], [(1, 0, 0, 0)] * 9, "undetermined"),
        (BINARY_CALLS, [(0.9, 0.1, 0, 0), (0.4, 0.6, 0, 0), (1, 0, 0, 0)], "falciparum"),
        (BINARY_CALLS, [(0.9, 0.1, 0, 0), (0.1, 0.9, 0, 0)], "undetermined"),
        (ALL_CALLS, [(1, 0, 0, 0)], "undetermined"),
        (BINARY_CALLS, [(0, 1, 0, 0)] * 2, "non_falciparum"),
        (ALL_CALLS, [(0, 1, 0, 0)] * 2, "vivax"),
        (ALL_CALLS, [(0, 0.5, 0.5, 0)] * 2, "non_falciparum"),
    ],
)
def test_species_is_aggregated_and_limited_to_the_allowed_calls(allowed_calls, probabilities, species):
    cells = [make_cell(species=row) for row in probabilities]
    report = make_report(make_field(500, cells, calibration=make_calibration(species_calls=allowed_calls)))
    assert report.malaria.species == species
    assert ("mixed infection" in report.text) == (species in ("vivax", "non_falciparum"))


@given(st.sampled_from(PLASMODIA), st.sets(st.sampled_from(ALL_CALLS)))
def test_unanimous_cells_get_the_most_specific_correct_call_that_is_allowed(species, allowed_calls):
    cells = [make_cell(0.999, species=[float(name == species) for name in PLASMODIA])] * 9
    correct_calls = [species] if species == "falciparum" else [species, "non_falciparum"]
    expected = next((call for call in correct_calls if call in allowed_calls), "undetermined")
    field = make_field(200, cells, calibration=make_calibration(species_calls=allowed_calls))
    assert make_report(field).malaria.species == expected


def test_mature_asexual_forms_alone_do_not_name_falciparum():
    cells = [make_cell(0.999, stage="schizont", species=(1, 0, 0, 0))] * 20
    field = make_field(200, cells, calibration=make_calibration(species_calls=ALL_CALLS))
    assert make_report(field).malaria.species == "undetermined"


def test_accepting_a_near_miss_does_not_change_the_species():
    cells = [*[make_cell(0.999, species=(1, 0, 0, 0))] * 2, make_cell(0.3, species=(0, 1, 0, 0))]
    field = make_field(200, cells, calibration=make_calibration(species_calls=ALL_CALLS))
    assert make_report(field, reviews=[make_review({"detection": "1-3"})]).malaria.species == "falciparum"


@pytest.mark.parametrize(("confidence", "outcome"), [(0.7, "inconclusive"), (0.999, "detected")])
def test_the_species_ranking_is_a_suggestion_and_is_never_coded(confidence, outcome):
    report = make_report(make_field(200, [make_cell(confidence, species=VIVAX_PROBABILITIES)]))
    assert (report.malaria.outcome, report.malaria.species) == (outcome, "undetermined")
    assert list(report.malaria.species_ranking.items())[:2] == [("vivax", 0.9), ("falciparum", 0.05)]
    expected = "not a result: the model ranks P. vivax 90%, P. falciparum 5%, P. ovale 3% and P. malariae 2%."
    for text in (
        report.text,
        parse_pdf_text(render_bytes(report, "pdf")),
        parse_csv_rows(report)[0]["malaria_suggestion"],
    ):
        assert expected in text
    for format_name in ("hl7", "fhir"):
        assert b"vivax" not in render_bytes(report, format_name)


def test_there_is_no_ranking_without_counted_cells():
    malaria = make_report(make_field(5000, [make_cell(0.3, species=VIVAX_PROBABILITIES)])).malaria
    assert (malaria.species_ranking, malaria.suggestion) == (None, None)


def test_cells_too_small_to_resolve_rings_rule_nothing_out():
    small_cells = make_field(9000, cell_diameter=MIN_RING_CELL_DIAMETER - 1)
    report = make_report(small_cells, make_field(999, cell_diameter=MIN_RING_CELL_DIAMETER))
    assert (report.malaria.outcome, report.trypanosoma.outcome) == ("inconclusive", "not_seen")
    assert "higher magnification" in report.malaria.conclusion
    assert (report.malaria.parasitaemia_percent, "Parasitaemia" in report.text) == (None, False)
    large_cells = make_field(1000, cell_diameter=MIN_RING_CELL_DIAMETER)
    assert make_report(small_cells, large_cells).malaria.ruled_out_per_microlitre == 30_000
    schizonts = make_field(500, [make_cell(0.999, "schizont")] * 9, cell_diameter=21)
    assert make_report(schizonts).malaria.outcome == "detected"


def test_blood_without_thin_fields_is_not_a_negative():
    report = make_report(*make_tissue_fields(30), specimen_type="blood")
    assert (report.outcome, report.trypanosoma.outcome) == ("inconclusive", "inconclusive")
