"""Renders a report as PDF. The Typst template receives all text as JSON data, so none is parsed as markup."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import typst

from reporting.images import ImageLoader, render_thumbnail_jpeg
from reporting.schema import Detection, Report
from reporting.text import format_detection_status, format_outcome, list_sentences, to_single_line
from reporting.wording import pluralize

FONT_DIRECTORY = Path(__file__).with_name("fonts")
_TEMPLATE_PATH = Path(__file__).with_name("report.typ")
_MAX_THUMBNAILS = 24


def render_pdf(report: Report, load_image: ImageLoader) -> bytes:
    details = {
        "Specimen": report.specimen_id or "no id given",
        "Patient": report.patient_id,
        "Order": report.order_id,
        "Type": report.specimen_type,
        "Received": f"{report.received_at:%Y-%m-%d %H:%M} UTC",
        "Fields": f"{report.counted_field_count} of {len(report.images)} counted",
        "Signed": report.signed_by and f"{report.signed_by}, {report.signed_at:%Y-%m-%d %H:%M} UTC",
    }
    thumbnails = _render_thumbnails(report, load_image)
    content = report.model_dump(include={"id", "review_status", "complete", "comment", "notice", "model_version"}) | {
        "details": [[name, value] for name, value in details.items() if value],
        "outcome": format_outcome(report.outcome),
        "results": [
            [result.title, format_outcome(result.outcome), list_sentences(result)] for result in report.results.values()
        ],
        "thumbnails": thumbnails,
        "thumbnail_caption": f"{len(thumbnails)} of {pluralize(len(report.detections), 'detection')}",
        "fields": [[to_single_line(image.filename), image.summary, len(image.detections)] for image in report.images],
    }
    inputs = {"report": json.dumps(content)}
    return typst.compile(_TEMPLATE_PATH.read_bytes(), format="pdf", font_paths=load_fonts(), sys_inputs=inputs)


@functools.cache
def load_fonts() -> typst.Fonts:
    """Return the system fonts, with Unifont as the fallback for scripts that they lack."""
    return typst.Fonts(font_paths=[FONT_DIRECTORY])


def _select_thumbnail_ids(detections: list[Detection]) -> set[str]:
    """Select round-robin over organisms and stages, by confidence, so that many rings cannot displace a trypanosome."""
    ids_by_class: dict[tuple[str, str | None], list[str]] = {}
    for detection in sorted(detections, key=lambda detection: (not detection.counted, -detection.confidence)):
        ids_by_class.setdefault((detection.organism, detection.stage), []).append(detection.id)
    ranks = {detection_id: rank for ids in ids_by_class.values() for rank, detection_id in enumerate(ids)}
    return set(sorted(ranks, key=ranks.__getitem__)[:_MAX_THUMBNAILS])


def _render_thumbnails(report: Report, load_image: ImageLoader) -> list[dict[str, Any]]:
    selected_ids = _select_thumbnail_ids(report.detections)

    def render_field_thumbnails(number: int) -> list[dict[str, Any]]:
        detections = [detection for detection in report.images[number - 1].detections if detection.id in selected_ids]
        if not detections or (rgb := load_image(number)) is None:
            return []
        return [
            {
                "id": detection.id,
                "description": detection.description,
                "status": format_detection_status(detection),
                "jpeg": list(render_thumbnail_jpeg(rgb, detection.box)),
            }
            for detection in detections
        ]

    with ThreadPoolExecutor(2) as executor:
        thumbnails_by_field = executor.map(render_field_thumbnails, range(1, len(report.images) + 1))
        return [thumbnail for thumbnails in thumbnails_by_field for thumbnail in thumbnails]
