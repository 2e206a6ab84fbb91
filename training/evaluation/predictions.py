"""Runs labelled images through the serving pipeline."""

from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from models.analyzer import Analyzer
from models.results import Candidate, FieldResult
from models.runtime.threads import map_in_order
from models.taxonomy import GROUP_OF, Group
from models.types import Array
from training.datasets.coco import LabelledImage

_BOOTSTRAP_SAMPLE_COUNT = 400


@dataclass(frozen=True)
class FieldPrediction:
    image: LabelledImage
    findings: FieldResult

    def select_candidates(self, *groups: Group, threshold: float | None = None) -> list[Candidate]:
        """Return the candidates above `threshold`, or else above the bundle's, in descending confidence."""
        selected = [
            candidate
            for candidate in self.findings.candidates
            if GROUP_OF[candidate.organism] in groups
            and (
                self.findings.calibration.is_above_threshold(candidate)
                if threshold is None
                else candidate.confidence >= threshold
            )
        ]
        return sorted(selected, key=lambda candidate: -candidate.confidence)


def predict_fields(analyzer: Analyzer, images: list[LabelledImage]) -> list[FieldPrediction]:
    def predict_field(image: LabelledImage) -> FieldPrediction:
        return FieldPrediction(image, analyzer.analyze(image.path.read_bytes(), image.path.name))

    return list(tqdm(map_in_order(predict_field, images, analyzer.max_concurrency), "fields", len(images)))


def stack_boxes(candidates: list[Candidate]) -> Array:
    return np.array([candidate.box for candidate in candidates]).reshape(-1, 4)


def to_percent(part: float, whole: float) -> float | None:
    """Return None if `whole` is zero."""
    return round(100 * float(part) / whole, 2) if whole else None


def draw_bootstrap_indices(count: int) -> Array:
    """Resample whole images, since the parasites of one image share its stain and focus."""
    return np.random.default_rng(0).integers(count, size=(_BOOTSTRAP_SAMPLE_COUNT, count))


def format_interval(fractions: Array) -> str | None:
    """Format the 95% interval of bootstrap `fractions`, ignoring those that are undefined."""
    finite = fractions[np.isfinite(fractions)]
    return "{:.0f} to {:.0f}".format(*100 * np.percentile(finite, (2.5, 97.5))) if len(finite) else None


def bootstrap_ratio_interval(parts: list[int], wholes: list[int]) -> str | None:
    if not sum(wholes):
        return None
    part, whole = np.array([parts, wholes])[:, draw_bootstrap_indices(len(parts))].sum(axis=2)
    return format_interval(part[whole > 0] / whole[whole > 0])
