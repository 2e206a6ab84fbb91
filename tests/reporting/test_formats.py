"""Each format is valid, and keeps user input as text."""

import csv
import io

import hl7
import pypdfium2
import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st
from ucumvert import get_ucum_parser

from reporting.formats.codes import SiteConfig
from reporting.schema import AttributeCall
from tests.reporting.examples import EXAMPLE_REPORTS, HIGH_DENSITY_FIELD
from tests.reporting.factories import make_field, make_report
from tests.reporting.readers import (
    parse_csv_rows,
    parse_fhir_resources,
    parse_hl7_results,
    parse_pdf_text,
    render_bytes,
)
from tests.reporting.signed_reports import disable_system_fonts

UCUM_PARSER = get_ucum_parser()
NOT_DETECTED, INCONCLUSIVE = "260415000", "419984006"


@pytest.mark.parametrize("name", EXAMPLE_REPORTS)
def test_hl7_is_valid(name):
    content = render_bytes(EXAMPLE_REPORTS[name], "hl7").decode()
    message = parse_message(content, validation_level=VALIDATION_LEVEL.STRICT)
    assert message.validate()
    assert len(message.msh.msh_10.value) == 20


@pytest.mark.parametrize("name", EXAMPLE_REPORTS)
def test_fhir_is_valid_and_matches_hl7(name):
    report = EXAMPLE_REPORTS[name]
    bundle = Bundle.model_validate_json(render_bytes(report, "fhir"))
    (diagnostic_report,) = parse_fhir_resources(report, "DiagnosticReport")
    observations = parse_fhir_resources(report, "Observation")
    assert {resource["status"] for resource in [diagnostic_report, *observations]} == {report.review_status}
    references = [*diagnostic_report["result"], *diagnostic_report["specimen"], observations[0]["device"]]
    assert {reference["reference"] for reference in references} == {entry.fullUrl for entry in bundle.entry[1:]}
    for observation, (value, flag, _) in zip(observations, parse_hl7_results(report).values(), strict=True):
        (value_key,) = observation.keys() & {"valueQuantity", "valueCodeableConcept", "dataAbsentReason"}
        assert ("interpretation" in observation) == (flag == "AA")
        if value_key == "valueQuantity":
            assert observation[value_key]["value"] == float(value)
            UCUM_PARSER.parse(observation[value_key]["code"])
        else:
            assert value == ("" if value_key == "dataAbsentReason" else observation[value_key]["coding"][0]["code"])


def test_a_positive_is_coded_and_critical():
    results = parse_hl7_results(EXAMPLE_REPORTS["positive"])
    assert results["91900-1"] == results["51587-4"] == ("260373001", "AA", "F")
    assert (results["53556-7"], results["10729-2"]) == (("6", "AA", "F"), ("243659009", "AA", "F"))
    assert (results["41451-64"][0], results["51709-4"]) == ("608962003", (NOT_DETECTED, "", "F"))


def test_an_inconclusive_report_codes_no_species_or_stage():
    codes = parse_hl7_results(EXAMPLE_REPORTS["inconclusive"])
    assert [code for code in codes if code.startswith(("32206-5", "41451-6"))] == []


@pytest.mark.parametrize(
    ("name", "overall", "malaria"),
    [
        ("too few cells", INCONCLUSIVE, INCONCLUSIVE),
        ("cells too small", INCONCLUSIVE, INCONCLUSIVE),
        ("tissue", NOT_DETECTED, ""),
        ("tissue without a specimen type", INCONCLUSIVE, ""),
        ("rejected field", "", ""),
    ],
)
def test_unassessed_malaria_is_neither_zero_nor_negative(name, overall, malaria):
    results = parse_hl7_results(EXAMPLE_REPORTS[name])
    assert next(iter(results.values()))[0] == overall
    assert results["51587-4"] == (malaria, "", "P" if malaria else "X")
    assert not results.keys() & {"53556-7", "MAL-DENSITY", "MALARIA-LIMIT"}


def test_a_correction_clears_inapplicable_observations():
    results = parse_hl7_results(EXAMPLE_REPORTS["corrected"])
    assert (results["51587-4"], results["32206-5"]) == ((NOT_DETECTED, "", "C"), ("", "", "X"))
    assert parse_hl7_results(EXAMPLE_REPORTS["corrected"], plain_values=True)["32206-5"] == ("Not applicable", "", "X")


def test_a_site_overrides_codes():
    codes = {"malaria": {"code": "MP", "display": "Malaria"}, "not_seen": {"code": "N", "display": "No parasites seen"}}
    results = parse_hl7_results(EXAMPLE_REPORTS["negative"], codes=codes, plain_values=True)
    assert results["MP"][0] == "No parasites seen"
    with pytest.raises(ValueError, match="malarya is none of"):
        SiteConfig(codes={"malarya": codes["malaria"]})


@given(st.text("|^&~\\\"=+-@;,' aж0.", min_size=1, max_size=12).map(str.strip).filter(bool))
def test_user_input_is_escaped(text):
    report = make_report(make_field(100, filename=text), specimen_id=text)
    assert hl7.parse(render_bytes(report, "hl7").decode())["OBR.F3"] == text
    assert parse_fhir_resources(report, "Specimen")[0]["accessionIdentifier"]["value"] == text
    (row,) = parse_csv_rows(report)
    assert row["specimen_id"].replace("'", "") == row["filename"].replace("'", "") == text.replace("'", "")
    content = render_bytes(report, "csv").decode("utf-8-sig")
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(content), delimiter=delimiter) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_csv_keeps_leading_zeros_and_leaves_unassessed_cells_empty():
    rows = parse_csv_rows(make_report(HIGH_DENSITY_FIELD, make_field(rejection_reason="blurred"), specimen_id="0042"))
    assert (len(rows), rows[0]["specimen_id"], rows[0]["preparation"]) == (63, "'0042", "thin")
    assert (rows[-2]["curvature"], rows[-2]["form"], rows[-1]["red_cells"]) == ("S-shaped", "trypomastigote", "")


def test_csv_has_a_column_for_an_additional_attribute_that_any_detection_has():
    report = make_report(HIGH_DENSITY_FIELD)
    report.detections[-1].morphology["vacuole"] = AttributeCall(value=True, probabilities={"false": 0, "true": 1})
    rows = parse_csv_rows(report)
    assert (rows[0]["vacuole"], rows[-1]["vacuole"]) == ("", "True")


@pytest.mark.parametrize(
    "specimen_id", ["Мазок-7", "血涂片-7", "ስሚር-7", "ตัวอย่าง", "عينة", "नमक", "Mẫu-7", "#emph[x] *$7"]
)
def test_any_script_renders_without_system_fonts(specimen_id):
    def render_first_page(text):
        with disable_system_fonts():
            return pypdfium2.PdfDocument(render_bytes(make_report(make_field(100), specimen_id=text), "pdf"))[0]

    page = render_first_page(specimen_id)
    assert set(specimen_id) <= set(page.get_textpage().get_text_range())
    # Missing-glyph boxes would render identically in either order.
    swapped_page = render_first_page(specimen_id[1] + specimen_id[0] + specimen_id[2:])
    assert (page.render().to_numpy()[:100] != swapped_page.render().to_numpy()[:100]).any()


def test_the_pdf_has_the_result_the_notice_and_a_thumbnail_of_each_class():
    content = render_bytes(EXAMPLE_REPORTS["positive"], "pdf")
    text = parse_pdf_text(content)
    for expected in ("FINAL", "Parasitaemia: 6%", "HIGH DENSITY", "not a certified", "24 of 62"):
        assert expected in text
    assert "Trypanosoma brucei" in text
    assert "gametocyte stage" in text
    objects = [pdf_object for page in pypdfium2.PdfDocument(content) for pdf_object in page.get_objects()]
    assert sum(isinstance(pdf_object, pypdfium2.PdfImage) for pdf_object in objects) == 24
