"""Every format shows the outcomes and figures of the JSON. tests/app/test_page.py checks the page in the same way."""

import pytest
from hypothesis import given, settings

from tests.reporting.examples import EXAMPLE_REPORTS, generate_reports
from tests.reporting.readers import (
    extract_csv_values,
    extract_fhir_values,
    extract_hl7_values,
    extract_json_values,
    extract_prose_values,
    parse_pdf_text,
    render_bytes,
)


def assert_formats_agree(report):
    actual = {
        "text": extract_prose_values(render_bytes(report, "text").decode()),
        "pdf": extract_prose_values(parse_pdf_text(render_bytes(report, "pdf"))),
        "csv": extract_csv_values(report),
        "hl7": extract_hl7_values(report),
        "fhir": extract_fhir_values(report),
    }
    assert actual == dict.fromkeys(actual, extract_json_values(report))


@pytest.mark.parametrize("name", EXAMPLE_REPORTS)
def test_formats_agree_on_example_reports(name):
    assert_formats_agree(EXAMPLE_REPORTS[name])


@settings(max_examples=40)
@given(generate_reports())
def test_formats_agree_on_generated_reports(report):
    assert_formats_agree(report)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "negative",
            {
                "outcome": "not_seen",
                "malaria_ruled_out_per_microlitre": 6000,
                "leishmania_ruled_out_per_100_fields": 600,
                "malaria_parasites_per_microlitre": None,
            },
        ),
        ("inconclusive", {"malaria_parasitaemia_percent": None, "malaria_parasites_per_microlitre": None}),
        ("tissue", {"outcome": "not_seen", "malaria": "not_assessable", "leishmania_ruled_out_per_100_fields": 30}),
        ("tissue without a specimen type", {"outcome": "inconclusive", "leishmania": "not_seen"}),
        ("graded tissue", {"leishmania_amastigotes_per_field": 1.2, "leishmania_grade": 4}),
    ],
)
def test_example_reports_show_the_expected_values(name, expected):
    values = extract_prose_values(EXAMPLE_REPORTS[name].text)
    assert {key: values.get(key) for key in expected} == expected
