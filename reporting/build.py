"""Builds the report. Every outcome, figure and sentence is decided here, and the formats only lay them out."""

from collections.abc import Iterable, Sequence
from typing import Any

from models.results import Candidate
from models.taxonomy import ATTRIBUTES, MORPHXAI_ATTRIBUTE_NAMES, ORGANISM_GROUPS, RED_CELL_MICRONS, TAXA
from reporting.aggregate import SpecimenAggregate
from reporting.duplicates import find_duplicate_fields
from reporting.findings import Finding, apply_reviews
from reporting.outcomes import decide_specimen_outcome
from reporting.results import build_result
from reporting.review import Review
from reporting.schema import SCHEMA_VERSION, AttributeCall, Detection, ImageReport, Report
from reporting.species import call_detector_species, mask_uncertain_species
from reporting.specimen import FieldState, Specimen, Status
from reporting.text import render_text
from reporting.wording import describe_detection, describe_image, get_attribute_indices, get_parasite_form

_SPECIMEN_KEYS = {"id", "specimen_id", "patient_id", "order_id", "specimen_type", "urgent"}


def build_report(specimen: Specimen, fields: Sequence[FieldState], reviews: Sequence[Review] = ()) -> Report:
    """Return the report with every detection, near misses included. `filter_detections` adds its `text`."""
    duplicate_reasons = find_duplicate_fields(fields)
    images = [_build_image_report(field, duplicate_reasons.get(number)) for number, field in enumerate(fields, 1)]
    field_results = {number: field.findings for number, field in enumerate(fields, 1) if field.findings}
    counted_fields = {number: result for number, result in field_results.items() if images[number - 1].assessable}
    findings = apply_reviews(counted_fields, (change for review in reviews for change in review.changes))
    species = {group.key: call_detector_species(group, findings.values()) for group in ORGANISM_GROUPS if group.species}
    status = _combine_statuses({field.status for field in fields})
    aggregate = SpecimenAggregate(
        fields=counted_fields,
        findings={detection_id: mask_uncertain_species(each, species) for detection_id, each in findings.items()},
        species=species,
        specimen_type=specimen.specimen_type,
        is_finished=status in ("done", "failed"),
        has_failed_field=any(field.status == "failed" for field in fields),
    )
    for detection_id, finding in aggregate.findings.items():
        image = images[finding.field_number - 1]
        image.detections.append(_build_detection(detection_id, finding, image.microns_per_pixel))

    results: dict[str, Any] = {group.key: build_result(aggregate, group) for group in ORGANISM_GROUPS}
    return Report(
        **specimen.model_dump(include=_SPECIMEN_KEYS),
        **_get_review_state(reviews),
        **results,
        schema_version=SCHEMA_VERSION,
        received_at=specimen.received_at.replace(microsecond=0),
        status=status,
        examined_as=aggregate.examined_as,
        outcome=decide_specimen_outcome(results, specimen.specimen_type),
        complete=aggregate.is_finished and not aggregate.has_failed_field,
        model_version=_join_unique(result.model_version for result in field_results.values()),
        device=_join_unique(result.device for result in field_results.values()),
        images=images,
    )


def filter_detections(report: Report, min_confidence: float | None = None) -> Report:
    """List the counted detections, or those from `min_confidence`, and render `text`. No count or outcome changes."""

    def is_listed(detection: Detection) -> bool:
        return detection.counted if min_confidence is None else detection.confidence >= min_confidence

    images = [
        image.model_copy(update={"detections": list(filter(is_listed, image.detections))}) for image in report.images
    ]
    filtered = report.model_copy(update={"images": images})
    filtered.text = render_text(filtered)
    return filtered


def _get_review_state(reviews: Sequence[Review]) -> dict[str, Any]:
    comments = [review.comment for review in reviews if review.comment is not None]
    state: dict[str, Any] = {"revision": len(reviews), "comment": comments[-1] or None if comments else None}
    if signed := [review for review in reviews if review.sign_off]:
        state["review_status"] = "final" if signed[0] is reviews[-1] else "corrected"
        state |= {"signed_by": signed[-1].reviewer, "signed_at": signed[-1].at.replace(microsecond=0)}
    return state


def _combine_statuses(field_statuses: set[Status]) -> Status:
    if len(field_statuses) <= 1:
        return next(iter(field_statuses), "queued")
    return "done" if field_statuses == {"done", "failed"} else "running"


def _join_unique(values: Iterable[str]) -> str | None:
    return ", ".join(sorted(set(values))) or None


def _build_image_report(field: FieldState, duplicate_reason: str | None) -> ImageReport:
    image = ImageReport(filename=field.filename, status=field.status, reason=field.error)
    if (result := field.findings) is None:
        image.assessable = False if field.status == "failed" else None
    else:
        image.width, image.height, image.note = result.width, result.height, result.note
        image.preparation, image.rejection_code = result.preparation, result.rejection_code
        image.reason = result.rejection_reason or duplicate_reason
        image.assessable = image.reason is None
    if result and image.assessable:
        image.red_cells = result.red_cells if result.preparation == "thin" else None
        image.white_cells, image.platelets = result.white_cells, result.platelets
        if result.scale_source and result.cell_diameter:
            image.scale_source = result.scale_source
            image.microns_per_pixel = float(f"{RED_CELL_MICRONS / result.cell_diameter:.4g}")
    image.summary = describe_image(image)
    return image


def _build_detection(detection_id: str, finding: Finding, microns_per_pixel: float | None) -> Detection:
    candidate, group = finding.candidate, finding.group
    names = list(candidate.morphology or ())
    # If a reviewer gave only some attributes, the vector's indices would refer to the wrong ones.
    expected_attributes = ATTRIBUTES[: max(len(names), len(MORPHXAI_ATTRIBUTE_NAMES))]
    has_vector = names == [attribute.name for attribute in expected_attributes]
    return Detection(
        id=detection_id,
        organism=candidate.organism,
        species_uncertain=bool(group.species) and candidate.organism == group.genus.key,
        box=candidate.box,
        confidence=candidate.confidence,
        counted=finding.is_counted,
        review=finding.verdict,
        species=finding.named_species if group.key == "malaria" else None,
        label=candidate.stage.capitalize() if candidate.stage else TAXA[candidate.organism].short_name,
        description=describe_detection(candidate, finding.named_species),
        stage=candidate.stage,
        form=get_parasite_form(candidate),
        size_microns=_compute_size_microns(candidate, microns_per_pixel) if microns_per_pixel else None,
        heat_map_peak=candidate.heat_map.peak if candidate.heat_map else None,
        morphology=_build_attribute_calls(candidate),
        morphology_vector=candidate.morphology_vector if has_vector else None,
    )


def _compute_size_microns(candidate: Candidate, microns_per_pixel: float) -> tuple[float, float]:
    x0, y0, x1, y1 = candidate.box
    shorter, longer = (round(side * microns_per_pixel, 1) for side in sorted((x1 - x0, y1 - y0)))
    return longer, shorter


def _build_attribute_calls(candidate: Candidate) -> dict[str, AttributeCall] | None:
    if candidate.morphology is None:
        return None
    return {
        attribute.name: AttributeCall(
            value=attribute.values[index],
            probabilities=dict(zip(attribute.keys, candidate.morphology[attribute.name], strict=True)),
        )
        for attribute, index in get_attribute_indices(candidate)
    }
