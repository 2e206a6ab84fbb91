"""COCO's AP and AR for the kinetoplastids, from pycocotools."""

import contextlib
import io
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from models.taxonomy import KINETOPLASTIDS
from models.types import Array
from training.datasets.labels import CATEGORIES
from training.evaluation.kinetoplastids import GROUPS
from training.evaluation.predictions import FieldPrediction, draw_bootstrap_indices, format_interval, to_percent


def score_detection(fields: list[FieldPrediction], with_intervals: bool = True) -> dict[str, dict[str, Any]]:
    """A row for each species, and one for their mean."""
    counts = np.array(
        [sum(len(field.image.labels.select_confirmed(name)) for field in fields) for name in KINETOPLASTIDS]
    )
    if not counts.any():
        return {}
    evaluation = _match_detections(fields)
    by_image = np.array(evaluation.evalImgs, object).reshape(len(KINETOPLASTIDS), len(fields))

    def compute_metrics(images: Array) -> Array:
        """AP50, AP75, AP50:95 and AR50:95 (rows) of each species (columns); NaN for one with no labels."""
        evaluation.evalImgs = by_image[:, images].ravel().tolist()
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.accumulate()
        precision, recall = evaluation.eval["precision"][..., 0, 0].mean(axis=1), evaluation.eval["recall"][..., 0, 0]
        table = np.array([precision[0], precision[5], precision.mean(axis=0), recall.mean(axis=0)])
        return np.where(table < 0, np.nan, table)

    metrics = compute_metrics(np.arange(len(fields)))
    bootstrap_metrics = (
        np.array([compute_metrics(images) for images in draw_bootstrap_indices(len(fields))])
        if with_intervals
        else None
    )
    species_indices: dict[str, Any] = {name: [index] for index, name in enumerate(KINETOPLASTIDS) if counts[index]}
    rows = {}
    for name, species in (species_indices | {"mean": np.flatnonzero(counts)}).items():
        row: dict[str, Any] = {"labels": int(counts[species].sum())}
        for index, metric_name in enumerate(("AP50", "AP75", "AP50:95", "AR50:95")):
            row[metric_name] = to_percent(metrics[index, species].mean(), 1)
            if bootstrap_metrics is not None and index in (0, 2):
                row[f"{metric_name}_interval"] = format_interval(bootstrap_metrics[:, index, species].mean(axis=1))
        rows[name] = row
    return rows


def _match_detections(fields: list[FieldPrediction]) -> COCOeval:
    ground_truth, results = [], []
    for image_id, field in enumerate(fields):
        labels = field.image.labels[field.image.labels.is_any(*KINETOPLASTIDS)]
        for xyxy, category, ignore in zip(labels.xyxy, labels.category, labels.ignore, strict=True):
            ground_truth.append(
                _make_coco_entry(image_id, CATEGORIES[category], xyxy.tolist()) | {"iscrowd": int(ignore)}
            )
        for candidate in field.select_candidates(*GROUPS, threshold=0):
            results.append(
                _make_coco_entry(image_id, candidate.organism, list(candidate.box)) | {"score": candidate.confidence}
            )
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_build_coco(len(fields), ground_truth), _build_coco(len(fields), results), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
    return evaluation


def _make_coco_entry(image_id: int, species: str, xyxy: list[float]) -> dict[str, Any]:
    x, y, width, height = *xyxy[:2], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]
    category = CATEGORIES.index(species)
    return {"image_id": image_id, "category_id": category, "bbox": [x, y, width, height], "area": width * height}


def _build_coco(images: int, entries: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(images)],
        "categories": [{"id": CATEGORIES.index(name)} for name in KINETOPLASTIDS],
        "annotations": [entry | {"id": annotation_id} for annotation_id, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco
