"""The specimen's Leishmania and Trypanosoma results."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reporting.grading import grade_amastigotes
from tests.reporting.factories import (
    make_amastigote,
    make_calibration,
    make_field,
    make_kinetoplastid,
    make_report,
    make_review,
    make_tissue_fields,
    make_trypanosome,
)
from tests.reporting.readers import parse_csv_rows, parse_hl7_results, parse_pdf_text, render_bytes

TRYPANOSOMES = st.builds(
    make_trypanosome, st.sampled_from(["cruzi", "brucei"]), st.sampled_from([0.5, 0.9, 1]), st.sampled_from([0.3, 0.9])
)


def test_a_detection_is_described_by_its_form_and_morphology():
    report = make_report(make_field(100, [make_trypanosome()]))
    (detection,) = report.detections
    assert detection.morphology_vector == [1, 2, 2, 1, 1]
    assert detection.morphology["development_stage"].value == "mature"
    assert detection.morphology["flagellum_present"].model_dump() == {
        "value": True,
        "probabilities": {"false": 0.0, "true": 1.0},
    }
    assert detection.description == (
        "Trypanosoma brucei trypomastigote, showing an elongated body, an S-shaped curve, two chromatin dots "
        "and a visible flagellum."
    )
    assert detection.description in report.text


@pytest.mark.parametrize(
    ("organism", "is_mature", "form", "conclusion"),
    [
        ("leishmania", False, "amastigote", "Found 2 amastigotes in"),
        ("leishmania", True, "promastigote", "Found 2 promastigotes in"),
        ("trypanosoma_cruzi", False, "amastigote", "Found 2 amastigotes (consistent with T. cruzi)"),
        ("trypanosoma_cruzi", True, "trypomastigote", "Found 2 trypomastigotes (consistent with T. cruzi)"),
        # T. brucei has no amastigote.
        ("trypanosoma_brucei", False, None, "Found 2 trypanosomes (consistent with T. brucei)"),
    ],
)
def test_results_use_the_microscopists_terms(organism, is_mature, form, conclusion):
    report = make_report(make_field(100, [make_kinetoplastid(organism, is_mature)] * 2))
    assert report.detections[0].form == form
    assert conclusion in report.text


def test_a_conclusion_counts_each_form():
    field = make_field(None, [make_amastigote(), make_amastigote(), make_kinetoplastid("leishmania", is_mature=True)])
    addition = {"field": 1, "box": [1, 1, 9, 9], "organism": "leishmania"}
    result = make_report(field, reviews=[make_review(addition)]).leishmania
    assert result.conclusion.startswith("Found 2 amastigotes, 1 promastigote and 1 other parasite in 1 field")
    assert (result.count, result.amastigotes_per_field) == (4, 3)


@pytest.mark.parametrize(
    ("candidates", "species", "labels"),
    [
        ([], "undetermined", []),
        ([make_trypanosome("cruzi")], "cruzi", ["T. cruzi"]),
        ([make_trypanosome(certainty=0.55)], "undetermined", ["T. sp."]),
        ([make_trypanosome("cruzi"), make_trypanosome("brucei")], "undetermined", ["T. sp."] * 2),
        ([make_trypanosome("cruzi"), *[make_trypanosome()] * 4], "brucei", ["T. sp.", *["T. brucei"] * 4]),
        ([make_trypanosome(certainty=0.6), make_trypanosome()], "brucei", ["T. sp.", "T. brucei"]),
        ([*[make_trypanosome(certainty=0.6)] * 2, make_trypanosome()], "undetermined", ["T. sp."] * 3),
    ],
)
def test_a_species_is_named_only_if_the_detections_agree(candidates, species, labels):
    report = make_report(make_field(100, candidates))
    assert (report.trypanosoma.species, [detection.label for detection in report.detections]) == (species, labels)
    assert [detection.species_uncertain for detection in report.detections] == [label == "T. sp." for label in labels]


@pytest.mark.parametrize(("species_threshold", "species"), [(0.95, "brucei"), (0.96, "undetermined")])
def test_the_calibration_sets_the_species_threshold(species_threshold, species):
    calibration = make_calibration(species_threshold=species_threshold)
    report = make_report(make_field(100, [make_trypanosome(certainty=0.95)], calibration=calibration))
    assert report.trypanosoma.species == species


@pytest.mark.parametrize("format_name", ["json", "text", "pdf", "csv", "hl7", "fhir"])
def test_no_format_names_an_uncertain_species(format_name):
    def render_text(certainty):
        content = render_bytes(make_report(make_field(100, [make_trypanosome(certainty=certainty)])), format_name)
        return parse_pdf_text(content) if format_name == "pdf" else content.decode()

    assert "brucei" in render_text(0.95)
    assert "brucei" not in (text := render_text(0.55))
    assert "Trypanosoma sp." in text


def test_an_uncertain_species_is_coded_as_the_genus():
    report = make_report(make_field(100, [make_trypanosome(certainty=0.55)]))
    (row,) = parse_csv_rows(report)
    assert (row["organism"], row["trypanosoma_species"]) == ("trypanosoma_sp", "undetermined")
    assert (report.detections[0].organism, parse_hl7_results(report)["10729-2"][0]) == ("trypanosoma_sp", "40740003")


@given(st.lists(TRYPANOSOMES, min_size=1, max_size=6), st.data())
def test_accepting_detections_never_changes_the_species(candidates, data):
    field = make_field(100, candidates)
    ranks = data.draw(st.sets(st.integers(1, len(candidates)), min_size=1))
    review = make_review(*({"detection": f"1-{rank}"} for rank in ranks))
    assert make_report(field, reviews=[review]).trypanosoma.species == make_report(field).trypanosoma.species


@pytest.mark.parametrize(
    ("changes", "species"),
    [
        ([{"detection": "1-1"}], "brucei"),
        ([{"detection": "1-1", "organism": "trypanosoma_sp"}], "brucei"),
        ([{"detection": "1-1", "organism": "trypanosoma_cruzi"}], "cruzi"),
        ([{"detection": "1-1", "organism": "trypanosoma_cruzi"}, {"detection": "1-2"}, {"detection": "1-1"}], "cruzi"),
        (
            [{"detection": "1-1", "organism": "trypanosoma_cruzi"}, {"detection": "1-1", "verdict": "rejected"}],
            "brucei",
        ),
        (
            [{"detection": "1-1", "organism": "trypanosoma_cruzi"}, {"detection": "1-1", "species": "undetermined"}],
            "brucei",
        ),
        (
            [
                {"detection": "1-1", "organism": "trypanosoma_cruzi"},
                {"detection": "1-2", "organism": "trypanosoma_brucei"},
            ],
            "undetermined",
        ),
    ],
)
def test_only_naming_a_species_overrides_the_model(changes, species):
    field = make_field(100, [make_trypanosome("cruzi", certainty=0.55), *[make_trypanosome()] * 20])
    assert make_report(field, reviews=[make_review(*changes)]).trypanosoma.species == species


@pytest.mark.parametrize(
    ("amastigote_count", "field_count", "grade"),
    [
        (0, 999, None),
        (0, 1000, "0"),
        (1, 999, None),
        (1, 1000, "1+"),
        (9, 1000, "1+"),
        (1, 99, None),
        (1, 100, "2+"),
        (9, 100, "2+"),
        (1, 10, "3+"),
        (9, 10, "3+"),
        (10, 10, "4+"),
        (99, 10, "4+"),
        (100, 10, "5+"),
        (1000, 10, "5+"),
        (1001, 10, "6+"),
        (5000, 9, None),
    ],
)
def test_a_grade_needs_enough_fields(amastigote_count, field_count, grade):
    assert grade_amastigotes(amastigote_count, field_count) == grade


@pytest.mark.parametrize(
    ("fields", "per_field", "grade", "sentence"),
    [
        (make_tissue_fields(10, 25), 2.5, "4+", "Grade: 4+"),
        (make_tissue_fields(2, 25), 12.5, None, "too few fields"),
        (make_tissue_fields(20), 0, None, "too few fields"),
        ([*make_tissue_fields(10, 5), make_field(200, [make_amastigote()])], 0.5, "3+", "in 10 tissue fields"),
    ],
)
def test_tissue_has_a_density_and_a_grade(fields, per_field, grade, sentence):
    report = make_report(*fields)
    assert (report.leishmania.amastigotes_per_field, report.leishmania.grade) == (per_field, grade)
    assert sentence in report.text


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        (make_tissue_fields(10, 25, preparation="culture"), "detected"),
        ([make_field(200, [make_amastigote()])], "detected"),
        ([make_field(None, [make_kinetoplastid("leishmania", is_mature=True)])], "detected"),
        (make_tissue_fields(10), "inconclusive"),
    ],
)
def test_only_a_conclusive_count_of_tissue_amastigotes_has_a_density(fields, outcome):
    result = make_report(*fields).leishmania
    assert (result.outcome, result.amastigotes_per_field, result.grade, result.details) == (outcome, None, None, [])
