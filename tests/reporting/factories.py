"""Builds candidates, fields, reviews and reports without running a model."""

import itertools
from datetime import UTC, datetime

from models.bundle.calibration import Calibration, FalsePositiveRate, OperatingPoint
from models.results import Candidate, FieldResult
from models.taxonomy import ATTRIBUTES, GROUPS, PLASMODIA
from reporting.build import build_report, filter_detections
from reporting.review import Review
from reporting.specimen import FieldState, Specimen

_BOX = (0, 0, 9, 9)
_RATES = [FalsePositiveRate(confidence=0.6, rate=1e-3), FalsePositiveRate(confidence=0.99, rate=1e-5)]
_digests = map(str, itertools.count())


def make_calibration(groups=GROUPS, species_calls=(), **overrides):
    point = OperatingPoint(**{"threshold": 0.6, "false_positive_rates": _RATES, "recall": 0.5} | overrides)
    return Calibration(operating_points=dict.fromkeys(groups, point), species_calls=dict.fromkeys(species_calls, 0.55))


def make_cell(confidence=0.8, stage="ring", species=None):
    """`species` holds the probability of each of PLASMODIA."""
    probabilities = species and dict(zip(PLASMODIA, species, strict=True))
    return Candidate(organism="plasmodium", box=_BOX, confidence=confidence, stage=stage, plasmodium=probabilities)


def make_kinetoplastid(organism, is_mature, certainty=0.95, confidence=0.9):
    morphology = {
        attribute.name: [float(index == selected_index) for index in range(len(attribute.values))]
        for attribute, selected_index in zip(ATTRIBUTES, (1, 2, 2, 1, is_mature), strict=True)
    }
    return Candidate(
        organism=organism, box=_BOX, confidence=confidence, species_certainty=certainty, morphology=morphology
    )


def make_trypanosome(species="brucei", certainty=0.95, confidence=0.9):
    return make_kinetoplastid(f"trypanosoma_{species}", True, certainty, confidence)


def make_amastigote():
    return make_kinetoplastid("leishmania", is_mature=False)


def make_field(red_cells=None, candidates=(), rejection_reason=None, filename="field.jpg", **overrides):
    """Return a thin field, or a tissue field if `red_cells` is None."""
    defaults = {
        "calibration": make_calibration(),
        "preparation": None if rejection_reason else "tissue" if red_cells is None else "thin",
    }
    result = FieldResult(
        width=100,
        height=100,
        model_version="test",
        device="cpu",
        rejection_reason=rejection_reason,
        searched_mm2=0.02,
        red_cells=red_cells,
        candidates=list(candidates),
        **defaults | overrides,
    )
    return FieldState(filename=filename, sha256=next(_digests), status="done", findings=result)


def make_tissue_fields(field_count, amastigote_count=0, **overrides):
    amastigotes = [make_amastigote()] * amastigote_count
    return [make_field(None, amastigotes[index::field_count], **overrides) for index in range(field_count)]


def make_unanalyzed_field(status):
    error = "decoding failed" if status == "failed" else None
    return FieldState(filename="field.jpg", sha256=next(_digests), status=status, error=error)


def make_review(*changes, **overrides):
    defaults = {"reviewer": "Reviewer A", "revision": 1, "at": datetime.now(UTC), "key_name": None}
    return Review(**defaults | overrides, changes=changes)


def make_report(*fields, min_confidence=None, reviews=(), **details):
    return filter_detections(build_report(Specimen(**details), fields, reviews), min_confidence)
