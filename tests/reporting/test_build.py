import pytest
from hypothesis import given
from hypothesis import strategies as st

from reporting.schema import NOTICE
from tests.reporting.factories import (
    make_cell,
    make_field,
    make_report,
    make_tissue_fields,
    make_trypanosome,
    make_unanalyzed_field,
)

FAILED_FIELD = make_unanalyzed_field("failed")
REJECTED_FIELD = make_field(rejection_reason="blank")


@pytest.mark.parametrize(
    ("fields", "malaria", "trypanosoma", "overall"),
    [
        ([REJECTED_FIELD], "not_assessable", "not_assessable", "not_assessable"),
        ([FAILED_FIELD], "not_assessable", "not_assessable", "not_assessable"),
        ([make_field(0)], "inconclusive", "inconclusive", "inconclusive"),
        ([make_field(999)], "inconclusive", "inconclusive", "inconclusive"),
        ([make_field(600), make_field(400)], "not_seen", "not_seen", "not_seen"),
        ([make_field(5000), REJECTED_FIELD], "not_seen", "not_seen", "not_seen"),
        ([make_field(5000), FAILED_FIELD], "inconclusive", "inconclusive", "inconclusive"),
        ([make_field(5000, [make_cell(0.59)])], "not_seen", "not_seen", "not_seen"),
        ([make_field(5000, [make_cell()] * 6)], "inconclusive", "not_seen", "inconclusive"),
        ([make_field(5000, [make_cell()] * 25)], "detected", "not_seen", "detected"),
        ([make_field(150, [make_cell()])], "inconclusive", "inconclusive", "inconclusive"),
        ([make_field(150, [make_cell(0.999)])], "detected", "inconclusive", "detected"),
        ([make_field(150, [make_cell(0.999, "gametocyte")])], "detected", "inconclusive", "detected"),
        ([make_field(5000, [make_trypanosome()]), FAILED_FIELD], "inconclusive", "detected", "detected"),
        (make_tissue_fields(19), "not_assessable", "inconclusive", "inconclusive"),
        (make_tissue_fields(20), "not_assessable", "not_seen", "inconclusive"),
        ([make_field(5000), make_unanalyzed_field("queued")], None, None, None),
    ],
)
def test_outcomes(fields, malaria, trypanosoma, overall):
    report = make_report(*fields)
    assert (report.malaria.outcome, report.trypanosoma.outcome, report.outcome) == (malaria, trypanosoma, overall)


def test_red_cells_do_not_count_towards_the_minimum_of_a_tissue_specimen():
    assert make_report(make_field(5000), specimen_type="tissue").leishmania.outcome == "inconclusive"


def test_each_image_reports_its_stored_preparation():
    thin_field = make_field(200)
    rejected_field = make_field(rejection_reason="blank", rejection_code="no_smear")
    report = make_report(thin_field, thin_field, make_field(preparation="culture"), rejected_field, FAILED_FIELD)
    assert [image.preparation for image in report.images] == ["thin", "thin", "culture", None, None]
    assert [image.rejection_code for image in report.images] == [None, None, None, "no_smear", None]
    assert [report.images[index].summary for index in (0, 2)] == ["thin film, 200 red cells", "culture smear"]


@pytest.mark.parametrize(
    ("preparations", "specimen_type", "expected"),
    [
        ([], None, None),
        (["thin", "tissue"], None, "blood"),
        (["thick"], None, "blood"),
        (["thin", "tissue", "tissue"], None, "tissue"),
        (["culture"], None, "culture"),
        (["tissue"], "blood", "blood"),
    ],
)
def test_the_specimen_type_is_the_given_one_or_that_of_most_fields(preparations, specimen_type, expected):
    fields = [make_field(preparation=preparation) for preparation in preparations]
    assert make_report(REJECTED_FIELD, *fields, specimen_type=specimen_type).examined_as == expected


def test_unassessed_figures_are_null():
    for result in make_report(REJECTED_FIELD).results.values():
        figures = result.model_dump(exclude={"title", "outcome", "conclusion", "species"})
        assert {key: value for key, value in figures.items() if value not in (None, [])} == {}


def test_a_failed_field_makes_the_report_incomplete():
    report = make_report(make_field(5000), FAILED_FIELD)
    assert (report.status, report.complete) == ("done", False)
    assert "INCOMPLETE: 1 field failed" in report.text
    assert report.text.count(NOTICE) == 1
    assert make_report(FAILED_FIELD).status == "failed"


def test_a_duplicate_file_is_counted_once():
    report = make_report(*[make_field(600, [make_cell()])] * 2)
    assert (report.malaria.red_cells, report.malaria.infected_cells) == (600, 1)
    assert "the same image as field 1" in report.text


@given(st.lists(st.floats(0.05, 1), max_size=20), st.floats(0, 1))
def test_min_confidence_changes_only_the_listed_detections(confidences, min_confidence):
    field = make_field(300, map(make_cell, confidences))
    default, filtered = make_report(field), make_report(field, min_confidence=min_confidence)
    assert (filtered.malaria, filtered.outcome) == (default.malaria, default.outcome)
    assert len(filtered.detections) == sum(confidence >= min_confidence for confidence in confidences)
    assert all(detection in default.detections for detection in filtered.detections if detection.counted)


@given(st.text())
def test_a_filename_cannot_add_lines_to_the_text(filename):
    report = make_report(make_field(100, filename=filename))
    assert len(report.text.splitlines()) == len(make_report(make_field(100)).text.splitlines())
    assert report.images[0].filename == filename


@pytest.mark.parametrize(
    ("scale_source", "size", "expected_text"),
    [
        ("given", (0.9, 0.9), "y 4; box 0.9 x 0.9 µm (scale as given)"),
        ("red_cells", (0.9, 0.9), "y 4; box 0.9 x 0.9 µm (scale from the red cells)"),
        (None, None, "y 4; confidence"),
    ],
)
def test_a_size_requires_a_scale_source(scale_source, size, expected_text):
    report = make_report(make_field(100, [make_trypanosome()], cell_diameter=75, scale_source=scale_source))
    assert (report.detections[0].size_microns, report.images[0].scale_source) == (size, scale_source)
    assert expected_text in report.text
