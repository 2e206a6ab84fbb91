"""A stored report renders as it did in the release that signed it."""

import json

import pytest

from reporting.schema import SCHEMA_VERSION, Report
from tests.reporting.readers import extract_hl7_values, extract_json_values, extract_prose_values
from tests.reporting.signed_reports import load_golden_cases, render_outputs

CASES = {
    f"version {version}, {name}": case
    for version in range(1, SCHEMA_VERSION + 1)
    for name, case in load_golden_cases(version).items()
}


def drop_added_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, at any depth."""
    if isinstance(expected, dict):
        return {key: drop_added_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [drop_added_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


@pytest.mark.parametrize("name", CASES)
def test_every_format_matches_its_golden_output(name):
    actual, expected = render_outputs(CASES[name]["stored"]), dict(CASES[name]["outputs"])
    expected_json = json.loads(expected.pop("json"))
    assert drop_added_keys(json.loads(actual.pop("json")), expected_json) == expected_json
    # Line breaks in the PDF depend on the version of Typst.
    assert actual.pop("pdf").replace(" ", "") == expected.pop("pdf").replace(" ", "")
    assert actual == expected


@pytest.mark.parametrize(
    ("name", "key", "printed_value", "sent_value"),
    [
        ("tissue without a specimen type", "outcome", "not_seen", "inconclusive"),
        ("inconclusive with a density", "malaria_parasites_per_microlitre", 2000, None),
    ],
)
def test_version_1_formats_still_disagree_where_they_did(name, key, printed_value, sent_value):
    case = CASES[f"version 1, {name}"]
    report = Report.model_validate(case["stored"])
    assert extract_json_values(report)[key] == extract_prose_values(case["outputs"]["pdf"])[key] == printed_value
    assert extract_hl7_values(report).get(key) == sent_value


def test_version_1_gains_the_keys_that_clients_read():
    report = Report.model_validate(CASES["version 1, uncertain trypanosome"]["stored"])
    (detection,) = report.detections
    assert (detection.organism, detection.species_uncertain, detection.label) == ("trypanosoma_brucei", True, "T. sp.")
    assert (report.schema_version, report.examined_as, report.images[0].preparation) == (1, "blood", "thin")
    assert Report.model_validate(report.model_dump(mode="json")) == report
