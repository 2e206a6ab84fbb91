"""Golden files of stored reports and their output in every format, one file for each schema version.

After raising SCHEMA_VERSION, run this module to record the new version. An existing file is never rewritten.
Version 1 was recorded with commit 59004ae. No file holds real data.
"""

import gzip
import json
from pathlib import Path
from unittest import mock

import typst

from reporting.formats import pdf
from reporting.formats.codes import SiteConfig
from reporting.formats.fhir import render_fhir
from reporting.formats.hl7 import render_hl7
from reporting.schema import SCHEMA_VERSION, Report
from tests.reporting.examples import EXAMPLE_REPORTS
from tests.reporting.readers import parse_pdf_text, render_bytes

_MESSAGE_ID = "1" * 20


def get_golden_path(schema_version):
    return Path(__file__).with_name("signed") / f"version-{schema_version}.json.gz"


def load_golden_cases(schema_version):
    return json.loads(gzip.decompress(get_golden_path(schema_version).read_bytes()))


def disable_system_fonts():
    fonts = typst.Fonts(include_system_fonts=False, font_paths=[pdf.FONT_DIRECTORY])
    return mock.patch.object(pdf, "load_fonts", return_value=fonts)


def render_outputs(stored):
    report = Report.model_validate(stored)
    with disable_system_fonts():
        pdf_text = parse_pdf_text(render_bytes(report, "pdf"))
    return {name: render_bytes(report, name).decode() for name in ("json", "text", "csv", "hl7", "fhir")} | {
        "text with near misses": render_bytes(report, "text", min_confidence=0).decode(),
        "hl7 replacement": render_hl7(report, SiteConfig(plain_values=True), _MESSAGE_ID, is_replacement=True),
        "fhir replacement": render_fhir(report, SiteConfig(), _MESSAGE_ID, is_replacement=True),
        "pdf": pdf_text,
    }


def record_golden_cases():
    stored_reports = {name: report.model_dump(mode="json") for name, report in EXAMPLE_REPORTS.items()}
    cases = {name: {"stored": stored, "outputs": render_outputs(stored)} for name, stored in stored_reports.items()}
    with get_golden_path(SCHEMA_VERSION).open("xb") as file:
        file.write(gzip.compress(json.dumps(cases).encode(), mtime=0))


if __name__ == "__main__":
    record_golden_cases()
