"""Parses each format with a library that shares no code with its writer.

Each `extract_*` function returns the outcomes and figures that a format shows, under the same keys.
"""

import csv
import io
import json
import re

import hl7
import numpy as np
import pypdfium2

from reporting.formats.codes import SiteConfig
from reporting.formats.registry import render_report

_GROUP_TITLES = {"malaria": "Malaria", "leishmania": "Leishmania", "trypanosoma": "Trypanosoma"}
_OUTCOME_PATTERN = r"\W+(?:High density\W+)?(detected|inconclusive|not seen|not assessable)"
_NUMBER_PATTERN = r"([\d,]+(?:\.\d+)?)"
_FIGURE_PATTERNS = {
    "malaria_red_cells": r"{} red cells? examined",
    "malaria_parasitaemia_percent": r"Parasitaemia: {}%",
    "malaria_parasites_per_microlitre": r"About {} asexual parasites per",
    "malaria_ruled_out_per_microlitre": r"above about {} parasites per",
    "leishmania_ruled_out_per_100_fields": r"above about {} per 100 fields",
    "trypanosoma_ruled_out_per_100_fields": r"above about {} per 100 fields",
    "leishmania_amastigotes_per_field": r"Amastigotes per field: {},",
    "leishmania_grade": r"Grade: {}",
}
_OUTCOME_KEYS = {
    "91900-1": "outcome",
    "SMEAR-PAR": "outcome",
    "51587-4": "malaria",
    "51709-4": "leishmania",
    "10729-2": "trypanosoma",
    "SMEAR-TRYP": "trypanosoma",
}
_FIGURE_KEYS = {
    "RBC-EXAMINED": "malaria_red_cells",
    "53556-7": "malaria_parasitaemia_percent",
    "MAL-DENSITY": "malaria_parasites_per_microlitre",
    "MALARIA-LIMIT": "malaria_ruled_out_per_microlitre",
    "LEISHMANIA-LIMIT": "leishmania_ruled_out_per_100_fields",
    "TRYPANOSOMA-LIMIT": "trypanosoma_ruled_out_per_100_fields",
    "LEISHMANIA-PER-FIELD": "leishmania_amastigotes_per_field",
    "LEISHMANIA-GRADE": "leishmania_grade",
}
_UNDETECTED_OUTCOMES = {"260415000": "not_seen", "419984006": "inconclusive", "": "not_assessable"}


def render_bytes(report, format_name, min_confidence=None, **site_settings):
    image = np.full((100, 100, 3), 200, np.uint8)
    return render_report(report, format_name, SiteConfig(**site_settings), lambda _: image, min_confidence)


def parse_pdf_text(content):
    pages = pypdfium2.PdfDocument(content)
    return " ".join(word for page in pages for word in page.get_textpage().get_text_range().split())


def parse_csv_rows(report):
    return list(csv.DictReader(io.StringIO(render_bytes(report, "csv").decode("utf-8-sig"))))


def parse_hl7_results(report, **site_settings):
    """Return each OBX segment's (value, flag, status) by its code and sub-id."""
    message = hl7.parse(render_bytes(report, "hl7", **site_settings).decode())
    return {
        str(obx[3][0][0]) + str(obx[4]): (str(obx[5]).split("^")[0], str(obx[8]), str(obx[11]))
        for obx in message.segments("OBX")
    }


def parse_fhir_resources(report, resource_type):
    resources = [entry["resource"] for entry in json.loads(render_bytes(report, "fhir"))["entry"]]
    return [resource for resource in resources if resource["resourceType"] == resource_type]


def extract_json_values(report):
    content = json.loads(render_bytes(report, "json"))
    outcomes = {"outcome": content["outcome"]} | {key: content[key]["outcome"] for key in _GROUP_TITLES}
    figures = {f"{key}_{name}": value for key in _GROUP_TITLES for name, value in content[key].items()}
    return outcomes | _normalize_figures(figures)


def extract_csv_values(report):
    row = parse_csv_rows(report)[0]
    outcomes = {key: row[key] for key in ("outcome", *_GROUP_TITLES)}
    return outcomes | _normalize_figures(row | {"malaria_parasitaemia_percent": row["parasitaemia_percent"]})


def extract_prose_values(text):
    """For the text report, the PDF's text and the page's text. The first outcome in `text` is the specimen's."""
    text = " ".join(text.split())
    headings = {key: re.search(title + _OUTCOME_PATTERN, text, re.I) for key, title in _GROUP_TITLES.items()}
    matches = {"outcome": re.search(_OUTCOME_PATTERN, text, re.I)} | headings
    starts = [heading.start() for heading in headings.values()]
    sections = {key: text[start:end] for key, start, end in zip(headings, starts, [*starts[1:], None], strict=True)}
    figures = {
        key: match[1].replace(",", "")
        for key, pattern in _FIGURE_PATTERNS.items()
        if (match := re.search(pattern.format(_NUMBER_PATTERN), sections[key.partition("_")[0]]))
    }
    return {key: match[1].lower().replace(" ", "_") for key, match in matches.items()} | _normalize_figures(figures)


def extract_hl7_values(report):
    return _extract_coded_values({code: value for code, (value, *_) in parse_hl7_results(report).items()})


def extract_fhir_values(report):
    values = {}
    for observation in parse_fhir_resources(report, "Observation"):
        coded_value = observation.get("valueCodeableConcept", {"coding": [{"code": ""}]})["coding"][0]["code"]
        values[observation["code"]["coding"][0]["code"]] = observation.get("valueQuantity", {}).get(
            "value", coded_value
        )
    return _extract_coded_values(values)


def _extract_coded_values(values):
    outcomes = {
        key: _UNDETECTED_OUTCOMES.get(values[code], "detected") for code, key in _OUTCOME_KEYS.items() if code in values
    }
    return outcomes | _normalize_figures({key: values.get(code) for code, key in _FIGURE_KEYS.items()})


def _normalize_figures(figures):
    """Convert to numbers, with the parasitaemia at the three significant digits that sentences show."""
    numbers = {
        key: float(str(value).removeprefix("GRADE-").removesuffix("+"))
        for key in _FIGURE_PATTERNS
        if (value := figures.get(key)) not in (None, "")
    }
    return {key: float(f"{value:.3g}") if key.endswith("percent") else value for key, value in numbers.items()}
