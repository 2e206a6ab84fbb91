"""Real promastigote crops, each laid on a plain field at its own scale."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from models.analyzer import Analyzer
from models.images.decoding import decode_image
from models.results import FieldResult
from models.taxonomy import GROUP_OF, SpecimenType
from models.types import Array
from training.datasets.promastigotes import CROP_PIXELS_PER_MICRON
from training.evaluation.predictions import bootstrap_ratio_interval, to_percent

_FIELD_SIZE = 768
_NOISE_LEVEL = 1.5
_SPECIMEN_TYPES: dict[str, SpecimenType | None] = {"no specimen type": None, "specimen type culture": "culture"}


def score_promastigote_crops(analyzer: Analyzer, paths: list[Path]) -> dict[str, dict[str, Any]]:
    """Score each crop by its most confident detection above the default threshold."""
    if not paths:
        return {}
    fields = [_encode_png(paste_on_plain_field(decode_image(path.read_bytes(), path.name))) for path in paths]
    rows = {}
    for name, specimen_type in _SPECIMEN_TYPES.items():
        outcomes = [
            _get_outcome(analyzer.analyze(data, "promastigote.png", 1 / CROP_PIXELS_PER_MICRON, specimen_type))
            for data in tqdm(fields, "promastigotes")
        ]
        counts = Counter(outcomes)
        rows[name] = {
            "crops": len(paths),
            **{key: to_percent(counts[key], len(paths)) for key in ("leishmania", "trypanosoma", "missed", "rejected")},
            "interval": bootstrap_ratio_interval([outcome == "leishmania" for outcome in outcomes], [1] * len(paths)),
        }
    return rows


def paste_on_plain_field(crop: Array) -> Array:
    """Center `crop` on a field of the median color of its border, with sensor noise."""
    border = np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]])
    height, width = crop.shape[:2]
    size = max(_FIELD_SIZE, height, width)
    field = np.median(border, axis=0) + np.random.default_rng(0).normal(0, _NOISE_LEVEL, (size, size, 1))
    top, left = (size - height) // 2, (size - width) // 2
    field[top : top + height, left : left + width] = crop
    return field.round().clip(0, 255).astype(np.uint8)


def _encode_png(rgb: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _get_outcome(result: FieldResult) -> str:
    if result.rejection_reason:
        return "rejected"
    detections = filter(result.calibration.is_above_threshold, result.candidates)
    best = max(detections, key=lambda candidate: candidate.confidence, default=None)
    return GROUP_OF[best.organism] if best else "missed"
