"""Renders a report in a format given by name, for both the API and the CLI."""

from typing import Literal

from models.errors import SmearscopeError
from reporting.build import filter_detections
from reporting.formats.codes import SiteConfig
from reporting.formats.fhir import render_fhir
from reporting.formats.hl7 import render_hl7
from reporting.formats.spreadsheet import render_csv
from reporting.images import ImageLoader
from reporting.schema import Report

Format = Literal["json", "text", "pdf", "hl7", "fhir", "csv"]
MEDIA_TYPES: dict[Format, str] = {
    "json": "application/json",
    "text": "text/plain",
    "pdf": "application/pdf",
    "hl7": "x-application/hl7-v2+er7",
    "fhir": "application/fhir+json",
    "csv": "text/csv",
}


class UnfinishedReportError(SmearscopeError):
    """The format is an export, which must not contain a partial result."""


def render_report(
    report: Report, format_name: Format, site: SiteConfig, load_image: ImageLoader, min_confidence: float | None = None
) -> bytes:
    if not report.is_finished and format_name not in ("json", "text"):
        raise UnfinishedReportError(
            f"the fields are still being examined, so format {format_name} is not available yet"
        )
    if format_name in ("hl7", "fhir"):
        return (render_hl7 if format_name == "hl7" else render_fhir)(report, site).encode()
    filtered = filter_detections(report, min_confidence)
    if format_name == "pdf":
        # Imported lazily: only this format needs Typst.
        from reporting.formats.pdf import render_pdf

        return render_pdf(filtered, load_image)
    if format_name == "csv":
        return render_csv(filtered).encode()
    return (filtered.text if format_name == "text" else filtered.model_dump_json()).encode()
