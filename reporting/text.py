"""Renders a report as plain text."""

from collections.abc import Iterator

from reporting.schema import Detection, ImageReport, OrganismResult, Outcome, Report
from reporting.wording import pluralize


def render_text(report: Report) -> str:
    identifiers = {"Patient:": report.patient_id, "Order:": report.order_id}
    lines = [
        f"Smear report ({report.review_status})",
        f"Specimen: {report.specimen_id or 'no id given'}"
        + (f" ({report.specimen_type})" if report.specimen_type else ""),
        *(f"{title:<9} {value}" for title, value in identifiers.items() if value),
        f"Received: {report.received_at:%Y-%m-%d %H:%M} UTC",
        f"Result:   {format_outcome(report.outcome)}",
        *_format_coverage(report),
        *_format_sign_off(report),
        "",
    ]
    for result in report.results.values():
        lines.append(f"{result.title}: {format_outcome(result.outcome)}")
        lines.extend(f"  {sentence}" for sentence in list_sentences(result))
    lines.append("")
    for number, image in enumerate(report.images, 1):
        lines.extend(_format_field(number, image))
    model = f", model {report.model_version} on {report.device}" if report.model_version else ""
    return "\n".join([*lines, "", f"Report {report.id}{model}", report.notice, ""])


def to_single_line(text: str) -> str:
    """Replace non-printable characters, so that `text` cannot inject lines or terminal escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_outcome(outcome: Outcome | None) -> str:
    return (outcome or "pending").replace("_", " ").upper()


def list_sentences(result: OrganismResult) -> list[str]:
    return [result.conclusion, *result.details, *([result.suggestion] if result.suggestion else [])]


def format_detection_status(detection: Detection) -> str:
    if detection.review == "added":
        return "added on review"
    suffix = (
        f", {detection.review} on review" if detection.review else "" if detection.counted else ", too low to count"
    )
    return f"confidence {detection.confidence:.2f}{suffix}"


def _format_coverage(report: Report) -> Iterator[str]:
    yield f"Fields:   {report.counted_field_count} of {len(report.images)} counted"
    if failed_count := sum(image.status == "failed" for image in report.images):
        yield f"INCOMPLETE: {pluralize(failed_count, 'field')} failed."


def _format_sign_off(report: Report) -> Iterator[str]:
    if report.signed_by:
        yield f"Signed:   {report.signed_by}, {report.signed_at:%Y-%m-%d %H:%M} UTC"
    if report.comment:
        yield f"Comment:  {to_single_line(report.comment)}"


def _format_field(number: int, image: ImageReport) -> Iterator[str]:
    yield f"Field {number}, {to_single_line(image.filename)}: {image.summary}"
    for detection in image.detections:
        x0, y0, x1, y1 = detection.box
        position = f"x {(x0 + x1) / 2:.0f}, y {(y0 + y1) / 2:.0f}"
        if detection.size_microns and detection.organism != "plasmodium":
            source = "as given" if image.scale_source == "given" else "from the red cells"
            longer, shorter = detection.size_microns
            position += f"; box {longer:g} x {shorter:g} µm (scale {source})"
        yield f"  {detection.id}  {detection.description} At {position}; {format_detection_status(detection)}."
