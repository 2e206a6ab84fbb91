import csv
import io
import json

import pytest

from harness.environment import SAMPLE
from harness.service import ServiceHarness
from tests.reporting.extra_organism import declare_babesia
from tests.reporting.factories import make_calibration, make_field, make_report, make_review, make_tissue_fields
from tests.reporting.readers import parse_hl7_results, parse_pdf_text

ADDED_TRYPANOSOME = {"field": 1, "box": [1, 1, 30, 30], "organism": "trypanosoma_sp"}


def test_one_more_row_reaches_every_format_and_the_choices(tmp_path, monkeypatch):
    declare_babesia(tmp_path, monkeypatch)
    with ServiceHarness(tmp_path) as harness:
        harness.start_api()
        initial = harness.post_specimen(SAMPLE.read_bytes(), wait=60).json()
        addition = {"field": 1, "box": [10, 10, 60, 60], "organism": "babesia"}
        harness.post_review(initial, addition, sign_off=True).raise_for_status()
        responses = {
            name: harness.http.get(f"/reports/{initial['id']}", params={"format": name})
            for name in ("json", "text", "pdf", "csv", "hl7", "fhir")
        }
        choices = harness.http.get("/choices").json()

    # The shipped bundle has no operating point for it.
    assert (initial["babesia"]["outcome"], initial["babesia"]["count"]) == ("not_assessable", None)
    assert (responses["json"].json()["babesia"]["outcome"], responses["json"].json()["babesia"]["count"]) == (
        "detected",
        1,
    )
    assert "Babesia: DETECTED\n  Found 1 piroplasm in" in responses["text"].text
    assert "Babesia DETECTED Found 1 piroplasm in" in parse_pdf_text(responses["pdf"].content)
    row = next(csv.DictReader(io.StringIO(responses["csv"].text)))
    assert (row["babesia"], row["babesia_count"]) == ("detected", "1")
    assert "|10648-4^Babesia sp identified in Blood by Thin film^LN||35029001^Babesia^SCT||" in responses["hl7"].text
    resources = [entry["resource"] for entry in json.loads(responses["fhir"].content)["entry"]]
    (observation,) = (resource for resource in resources if "10648-4" in json.dumps(resource.get("code")))
    assert observation["valueCodeableConcept"]["coding"][0]["code"] == "35029001"
    assert (choices["groups"][-1], choices["organisms"]["babesia"]["preparations"]) == ("babesia", ["thin"])


def test_a_group_without_an_operating_point_is_not_assessed():
    report = make_report(make_field(5000, calibration=make_calibration(["malaria", "leishmania"])))
    result = report.trypanosoma
    assert (result.outcome, result.count, result.ruled_out_per_100_fields) == ("not_assessable", None, None)
    assert "did not search" in result.conclusion
    assert (report.outcome, parse_hl7_results(report)["10729-2"]) == ("not_seen", ("", "", "X"))


def test_blood_that_was_not_searched_for_malaria_is_not_a_negative():
    report = make_report(make_field(5000, calibration=make_calibration(["leishmania"])), specimen_type="blood")
    assert (report.outcome, report.malaria.outcome, report.malaria.red_cells) == (
        "inconclusive",
        "not_assessable",
        None,
    )


def test_a_reviewer_can_add_a_group_that_was_not_searched():
    field = make_field(5000, calibration=make_calibration(["malaria"]))
    result = make_report(field, reviews=[make_review(ADDED_TRYPANOSOME)]).trypanosoma
    assert (result.outcome, result.count) == ("detected", 1)


@pytest.mark.parametrize("step", [1, -1])
def test_each_field_is_judged_by_its_own_calibration(step):
    thin_fields = [make_field(5000, calibration=make_calibration(recall=0.75))]
    tissue_fields = make_tissue_fields(1, calibration=make_calibration(["leishmania"], recall=0.25))
    report = make_report(*(tissue_fields + thin_fields)[::step])
    assert report.malaria.ruled_out_per_microlitre == 4000
    assert (report.leishmania.ruled_out_per_100_fields, report.trypanosoma.ruled_out_per_100_fields) == (300, 400)
