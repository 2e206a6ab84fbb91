"""HL7 v2.5.1 ORU^R01."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime

import numpy as np

from reporting.formats.codes import Code, SiteConfig
from reporting.formats.observations import (
    Observation,
    build_observations,
    build_report_notes,
    get_report_code_key,
    get_specimen_code_key,
)
from reporting.schema import Report

_STATUS_CODES = {"preliminary": "P", "final": "F", "corrected": "C"}
_ESCAPES = str.maketrans({"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\n": "\\.br\\"})
_UNSPECIFIED_NAME = "^^^^^^U"


def render_hl7(report: Report, site: SiteConfig, message_id: str | None = None, is_replacement: bool = False) -> str:
    issued = _format_timestamp(report.signed_at or report.received_at)
    message_id = message_id or hashlib.sha256(f"{report.id}/{report.revision}".encode()).hexdigest()[:20]
    accession, status = _escape_text(report.specimen_id or report.id), _STATUS_CODES[report.review_status]
    order_code, specimen_code = site.get_code(get_report_code_key(report)), site.get_code(get_specimen_code_key(report))
    # MSH-1 is the separator itself, so this segment's fields are numbered from 2.
    header = {
        2: "^~\\&", 3: "smearscope", 4: _escape_text(site.sending_facility),
        5: _escape_text(site.receiving_application), 6: _escape_text(site.receiving_facility), 7: issued,
        9: "ORU^R01^ORU_R01", 10: message_id, 11: "P", 12: "2.5.1", 18: "UNICODE UTF-8",
    }  # fmt: skip
    request = {
        1: "1", 2: _escape_text(report.order_id), 3: accession, 4: _format_code(order_code),
        7: _format_timestamp(report.received_at), 22: issued, 24: "PAR", 25: status,
    }  # fmt: skip
    signer = f"^{_escape_text(report.signed_by)}" if report.signed_by else ""
    provenance = {16: signer, 18: "smearscope", 19: issued}
    segments = [_format_segment("MSH", {number - 1: value for number, value in header.items()})]
    if report.patient_id:
        segments.append(_format_segment("PID", {1: "1", 3: _escape_text(report.patient_id), 5: _UNSPECIFIED_NAME}))
    segments += [_format_segment("OBR", request), *_format_notes(build_report_notes(report))]
    for number, observation in enumerate(build_observations(report, is_replacement), 1):
        segments += [
            _format_segment("OBX", {1: str(number)} | _build_result_fields(observation, site, status) | provenance),
            *_format_notes(observation.notes),
        ]
    segments.append(_format_segment("SPM", {1: "1", 2: accession, 4: _format_code(specimen_code)}))
    return "".join(f"{segment}\r" for segment in segments)


def _build_result_fields(observation: Observation, site: SiteConfig, status: str) -> dict[int, str]:
    value = observation.value
    test_fields = {3: _format_code(site.get_code(observation.test_key)), 4: str(observation.sub_id or "")}
    if value is None and site.plain_values:
        # Such a LIMS drops a blank OBX-5 and ignores OBX-11, so it would keep the previous value.
        return test_fields | {2: "ST", 5: "Not assessed" if observation.is_required else "Not applicable", 11: "X"}
    if value is None:
        return test_fields | {11: "X"}
    if not isinstance(value, str):
        value_type, text = "NM", np.format_float_positional(value, trim="-")
    elif site.plain_values:
        value_type, text = "ST", _escape_text(site.get_code(value).display)
    else:
        value_type, text = "CWE", _format_code(site.get_code(value))
    unit = f"{observation.unit}^^UCUM" if observation.unit else ""
    return test_fields | {2: value_type, 5: text, 6: unit, 8: "AA" if observation.is_critical else "", 11: status}


def _format_notes(texts: Iterable[str]) -> Iterator[str]:
    return (
        _format_segment("NTE", {1: str(number), 2: "L", 3: _escape_text(text)}) for number, text in enumerate(texts, 1)
    )


def _format_segment(name: str, fields: dict[int, str]) -> str:
    return "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))]).rstrip("|")


def _format_code(code: Code) -> str:
    return "^".join(map(_escape_text, (code.code, code.display, code.system)))


def _escape_text(text: str | None) -> str:
    # Two unescaped quotation marks are HL7's null value, which erases the field.
    return "\\X2222\\" if text == '""' else (text or "").translate(_ESCAPES)


def _format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp:%Y%m%d%H%M%S%z}"
