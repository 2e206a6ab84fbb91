"""A FHIR R4 transaction. Resource ids derive from the report's id, so a retry or a correction is an update."""

import base64
import json
import uuid
from typing import Any

from models.taxonomy import LOCAL, LOINC, SNOMED
from reporting.build import filter_detections
from reporting.formats.codes import Code, SiteConfig
from reporting.formats.observations import (
    Observation,
    build_observations,
    build_report_notes,
    get_report_code_key,
    get_specimen_code_key,
)
from reporting.schema import Report

Resource = dict[str, Any]

_NAMESPACE = uuid.UUID("7f1d5c0e-52a4-4a6b-9f0e-3c8b6d2e41a7")
_LOCAL_SYSTEM_URI = _NAMESPACE.urn
_SYSTEM_URIS = {LOINC: "http://loinc.org", SNOMED: "http://snomed.info/sct", LOCAL: _LOCAL_SYSTEM_URI}
_HL7_SYSTEM_PREFIX = "http://terminology.hl7.org/CodeSystem/"


def render_fhir(report: Report, site: SiteConfig, message_id: str | None = None, is_replacement: bool = False) -> str:
    issued = (report.signed_at or report.received_at).isoformat()
    subject = {"subject": {"type": "Patient", "identifier": {"value": report.patient_id}}} if report.patient_id else {}
    common_elements: Resource = subject | {
        "status": report.review_status,
        "effectiveDateTime": report.received_at.isoformat(),
        "issued": issued,
    }
    if report.order_id:
        common_elements["basedOn"] = [{"type": "ServiceRequest", "identifier": {"value": report.order_id}}]
    if report.signed_by:
        common_elements["performer"] = [{"display": report.signed_by}]

    device = _build_resource(report, "Device", "", deviceName=[{"name": "smearscope", "type": "model-name"}])
    device |= {"version": [{"value": report.model_version}]} if report.model_version else {}
    specimen = _build_resource(
        report, "Specimen", "", type=_build_concept(site.get_code(get_specimen_code_key(report))), **subject
    )
    specimen["accessionIdentifier"] = {"value": report.specimen_id or report.id}
    results = [
        _build_resource(
            report,
            "Observation",
            f"{observation.test_key}/{observation.sub_id}",
            **common_elements,
            **_build_observation_content(observation, site),
        )
        | {"specimen": _build_reference(specimen), "device": _build_reference(device)}
        for observation in build_observations(report, is_replacement)
    ]
    diagnostic_report = _build_resource(report, "DiagnosticReport", "", **common_elements) | {
        "identifier": [{"system": _LOCAL_SYSTEM_URI, "value": report.id}],
        "category": [_build_hl7_concept("v2-0074", "LAB")],
        "code": _build_concept(site.get_code(get_report_code_key(report))),
        "specimen": [_build_reference(specimen)],
        "result": list(map(_build_reference, results)),
        "conclusion": "\n".join(
            [
                *(f"{result.title}: {result.conclusion}" for result in report.results.values()),
                *build_report_notes(report),
            ]
        ),
        "presentedForm": [
            {
                "contentType": "text/plain; charset=utf-8",
                "data": base64.b64encode(filter_detections(report).text.encode()).decode(),
            }
        ],
    }
    bundle = {
        "resourceType": "Bundle",
        "identifier": {"system": _LOCAL_SYSTEM_URI, "value": message_id or f"{report.id}-{report.revision}"},
        "type": "transaction",
        "timestamp": issued,
        "entry": [_build_entry(resource) for resource in (diagnostic_report, *results, specimen, device)],
    }
    return json.dumps(bundle, ensure_ascii=False, indent=1)


def _build_observation_content(observation: Observation, site: SiteConfig) -> Resource:
    value, unit = observation.value, observation.unit
    result: Resource = {
        "category": [_build_hl7_concept("observation-category", "laboratory")],
        "code": _build_concept(site.get_code(observation.test_key)),
    }
    if value is None:
        result["dataAbsentReason"] = _build_hl7_concept(
            "data-absent-reason", "not-performed" if observation.is_required else "not-applicable"
        )
    elif isinstance(value, str):
        result["valueCodeableConcept"] = _build_concept(site.get_code(value))
    else:
        result["valueQuantity"] = {"value": value, "unit": unit, "system": "http://unitsofmeasure.org", "code": unit}
    if observation.is_critical:
        result["interpretation"] = [_build_hl7_concept("v3-ObservationInterpretation", "AA")]
    if observation.notes:
        result["note"] = [{"text": note} for note in observation.notes]
    return result


def _build_resource(report: Report, resource_type: str, id_suffix: str, **content: Any) -> Resource:
    return {
        "resourceType": resource_type,
        "id": str(uuid.uuid5(_NAMESPACE, f"{report.id}/{resource_type}/{id_suffix}")),
        **content,
    }


def _build_entry(resource: Resource) -> Resource:
    request = {"method": "PUT", "url": f"{resource['resourceType']}/{resource['id']}"}
    return {"fullUrl": _build_reference(resource)["reference"], "resource": resource, "request": request}


def _build_reference(resource: Resource) -> Resource:
    return {"reference": f"urn:uuid:{resource['id']}"}


def _build_concept(code: Code) -> Resource:
    coding = {"system": _SYSTEM_URIS.get(code.system, code.system), "code": code.code, "display": code.display}
    return {"coding": [coding], "text": code.display}


def _build_hl7_concept(system: str, code: str) -> Resource:
    return {"coding": [{"system": _HL7_SYSTEM_PREFIX + system, "code": code}]}
