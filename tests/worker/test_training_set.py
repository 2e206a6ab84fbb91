import json
from collections import Counter

import numpy as np

from harness.images import encode_image
from reporting.review import ReviewRequest
from tests.reporting.factories import make_cell, make_field, make_trypanosome
from tests.worker.support import add_specimen
from worker.storage.repositories import Storage
from worker.storage.splits import assign_splits
from worker.training_set import export_reviewed


def add_signed_specimen(storage, width=8, candidates=(), **details):
    """`width` identifies the specimen's image in an export, which contains no ids."""
    report_id = add_specimen(storage, encode_image(np.zeros((8, width, 3), np.uint8), "PNG"), **details)
    result = make_field(100, candidates).findings.model_copy(update={"width": width})
    storage.queue.complete_job(storage.queue.claim_job("test", 60), result, {})
    storage.reports.add_review(report_id, ReviewRequest(revision=0, reviewer="A", sign_off=True), None, [])
    return report_id


def export_coco(storage, output_directory):
    export_reviewed(storage, output_directory)
    return json.loads((output_directory / "annotations.json").read_text())


def test_patient_keeps_its_split_as_reports_are_added_and_deleted(storage, tmp_path):
    report_ids, exported = [], set()
    for round_index in range(5):
        # From the second round, two patients return, one of them after its only report was deleted.
        for patient in range(3 * round_index, 3 * round_index + 5):
            report_ids.append(add_signed_specimen(storage, width=8 + patient, patient_id=f"P{patient}"))
        images = export_coco(storage, tmp_path / f"export-{round_index}")["images"]
        exported |= {(image["width"], image["split"]) for image in images}
        storage.specimens.delete_specimen(report_ids.pop())
    assert sorted(width - 8 for width, _ in exported) == list(range(17))
    assert {split for _, split in exported} == {"train", "val", "test"}


def test_splits_are_balanced_in_a_small_set_and_persist_across_restarts(storage, settings):
    assert sorted(assign_splits(storage.database, ["a", "b"]).values()) == ["train", "val"]
    splits = assign_splits(storage.database, "abcde")
    assert Counter(splits.values()) == {"train": 3, "val": 1, "test": 1}
    later_splits = assign_splits(Storage(settings).database, [*map(str, range(2000)), *splits])
    assert splits.items() <= later_splits.items()
    assert 0.55 < Counter(later_splits.values())["train"] / len(later_splits) < 0.65


def test_trypanosome_of_uncertain_species_is_an_ignore_region(storage, tmp_path):
    add_signed_specimen(storage, candidates=[make_cell(), make_trypanosome(), make_trypanosome(certainty=0.4)])
    coco = export_coco(storage, tmp_path / "export")
    names = {category["id"]: category["name"] for category in coco["categories"]}
    assert sorted((box["iscrowd"], names[box["category_id"]]) for box in coco["annotations"]) == [
        (0, "infected_cell"),
        (0, "trypanosoma_brucei"),
        (1, "trypanosoma_cruzi"),
    ]
