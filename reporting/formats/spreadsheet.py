"""CSV, with a row for each listed detection and for each field that has none."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from models.taxonomy import MORPHXAI_ATTRIBUTE_NAMES
from reporting.schema import Detection, Report

# Text that a spreadsheet would evaluate as a formula, or convert to a number or a date.
_NEEDS_ESCAPING = re.compile(r"\s*([=+\-@'＝＋－＠]|0\d+$|\d{12,}$|\d+[eE][+-]?\d+$|\d{1,4}([-/.:]\d{1,4}){1,2}$)")  # noqa: RUF001
_SPECIMEN_KEYS = {"specimen_id", "patient_id", "order_id", "outcome", "review_status", "complete"}
_IMAGE_KEYS = {"filename", "assessable", "reason", "red_cells"}
_DETECTION_KEYS = ("organism", "confidence", "counted", "review", "stage", "species", "description")
_BOX_COLUMNS = ("x0", "y0", "x1", "y1")
_DETECTION_COLUMNS = ("detection", *_DETECTION_KEYS, *_BOX_COLUMNS, *MORPHXAI_ATTRIBUTE_NAMES)
_RESULT_KEYS = {
    "red_cells", "infected_cells", "parasites_per_microlitre", "ruled_out_per_microlitre", "species", "count",
    "ruled_out_per_100_fields", "amastigotes_per_field", "grade",
}  # fmt: skip


def render_csv(report: Report) -> str:
    specimen_columns = {"report_id": report.id} | report.model_dump(include=_SPECIMEN_KEYS)
    result_columns: dict[str, Any] = {}
    for group_key, result in report.results.items():
        specimen_columns[group_key] = result.outcome
        if result is report.malaria:
            specimen_columns["parasitaemia_percent"] = report.malaria.parasitaemia_percent
        result_columns |= {f"{group_key}_{key}": value for key, value in result if key in _RESULT_KEYS}
    result_columns["malaria_suggestion"] = report.malaria.suggestion

    rows = []
    for number, image in enumerate(report.images, 1):
        field_columns = {"field": number} | image.model_dump(include=_IMAGE_KEYS)
        detections: Sequence[Detection | None] = image.detections
        for detection in detections or [None]:
            row = specimen_columns | field_columns | _get_detection_columns(detection) | {"notice": report.notice}
            if report.schema_version > 1:
                row |= {"preparation": image.preparation, "form": detection and detection.form} | result_columns
            rows.append({column: _escape_cell(value) for column, value in row.items()})

    buffer = io.StringIO()
    # Excel detects UTF-8 only from the byte order mark.
    buffer.write("\N{BYTE ORDER MARK}")
    # An attribute that was declared later is a column only if a detection has it, so a signed report gains none.
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(buffer, list(columns), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def _get_detection_columns(detection: Detection | None) -> dict[str, Any]:
    columns: dict[str, Any] = dict.fromkeys(_DETECTION_COLUMNS)
    if detection:
        columns |= {"detection": detection.id} | detection.model_dump(include=set(_DETECTION_KEYS))
        columns |= zip(_BOX_COLUMNS, detection.box, strict=True)
        columns |= {name: call.value for name, call in (detection.morphology or {}).items()}
    return columns


def _escape_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # If the list separator is a semicolon, a spreadsheet starts a new cell there even within quotes.
    value = re.sub(r"([;\t\r\n][\s\"]*)(?=[=+\-@])", r"\1'", value)
    return f"'{value}" if _NEEDS_ESCAPING.match(value) else value
