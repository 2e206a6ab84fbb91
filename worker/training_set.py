"""Exports the signed-off specimens as a COCO data set, with no patient, specimen or reviewer identifiers."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import select

from models.errors import SmearscopeError
from models.images.decoding import decode_image
from models.images.pages import encode_png
from models.taxonomy import GROUP_OF, GROUPS, KINETOPLASTIDS
from reporting.schema import Detection, Report
from worker.storage.repositories import Storage
from worker.storage.splits import assign_splits
from worker.storage.tables import specimens

_INFECTED_CELL = "infected_cell"
_CATEGORY_IDS = {name: category_id for category_id, name in enumerate((_INFECTED_CELL, *KINETOPLASTIDS), 1)}
_LABEL_SOURCE_BY_VERDICT = {None: "model", "accepted": "model, accepted on review"}


def export_reviewed(storage: Storage, output_directory: Path) -> tuple[int, int]:
    """Return the counts of images and annotations. A patient has the same split in every export."""
    report_ids_by_patient = _group_signed_reports(storage)
    if not report_ids_by_patient:
        raise SmearscopeError("no report has been signed off yet")
    if output_directory.exists():
        raise SmearscopeError(f"{output_directory} already exists")
    output_directory.mkdir(parents=True)
    split_by_patient = assign_splits(storage.database, report_ids_by_patient)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for group_number, (patient_key, report_ids) in enumerate(report_ids_by_patient.items(), 1):
        group = {"group": f"group-{group_number}", "split": split_by_patient[patient_key]}
        for report, position in _iter_assessable_fields(storage, report_ids):
            field, image_id = report.images[position], len(images) + 1
            file_name = f"{image_id:06}.png"
            # Re-encode the pixels, to strip the camera's metadata.
            rgb = decode_image(storage.images.read_image(report.id, position), field.filename)
            (output_directory / file_name).write_bytes(encode_png(rgb))
            geometry = field.model_dump(include={"width", "height", "microns_per_pixel"}, exclude_none=True)
            images.append({"id": image_id, "file_name": file_name} | group | geometry)
            annotations += [_to_annotation(detection, image_id) for detection in field.detections if detection.counted]
    coco = {
        "info": {"complete_for": list(_CATEGORY_IDS), "description": "Model-labelled, and signed off by a reviewer."},
        "categories": [{"id": category_id, "name": name} for name, category_id in _CATEGORY_IDS.items()],
        "images": images,
        "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
    }
    (output_directory / "annotations.json").write_text(json.dumps(coco), encoding="utf-8")
    return len(images), len(annotations)


def _group_signed_reports(storage: Storage) -> dict[str, list[str]]:
    """Group report ids by patient, or else by specimen. Shuffle, since arrival order could identify a patient."""
    groups: dict[str, list[str]] = {}
    with storage.database.begin_read() as connection:
        for row in connection.execute(select(specimens).where(specimens.c.review_status != "preliminary")):
            groups.setdefault(row.patient_id or row.specimen_id or row.id, []).append(row.id)
    return dict(sorted(groups.items(), key=lambda group: random.Random(min(group[1])).random()))


def _iter_assessable_fields(storage: Storage, report_ids: list[str]) -> Iterator[tuple[Report, int]]:
    for report in map(storage.reports.get_report, report_ids):
        yield from ((report, position) for position, field in enumerate(report.images) if field.assessable)


def _get_category_id(organism: str) -> int:
    """A genus is not a category, so its ignore region is filed under its first species."""
    group = GROUPS[GROUP_OF[organism]]
    if not group.is_kinetoplastid:
        return _CATEGORY_IDS[_INFECTED_CELL]
    return _CATEGORY_IDS[organism if organism in _CATEGORY_IDS else group.taxa[0].key]


def _to_annotation(detection: Detection, image_id: int) -> dict[str, Any]:
    x0, y0, x1, y1 = detection.box
    attributes = detection.model_dump(include={"stage", "species"}, exclude_none=True)
    attributes |= {name: call.value for name, call in (detection.morphology or {}).items()}
    return {
        "image_id": image_id,
        "category_id": _get_category_id(detection.organism),
        "bbox": [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)],
        "area": round((x1 - x0) * (y1 - y0)),
        # An ignore region: a parasite of uncertain species is neither a positive nor a negative for any class.
        "iscrowd": int(detection.species_uncertain),
        # Omit the attributes of an unreviewed detection, which are only the model's predictions.
        "attributes": attributes if detection.review else {},
        "labelled_by": _LABEL_SOURCE_BY_VERDICT.get(detection.review, "reviewer"),
    }
