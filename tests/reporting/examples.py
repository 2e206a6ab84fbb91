"""Named example reports, and a Hypothesis strategy that generates more."""

from hypothesis import strategies as st

from models.taxonomy import GROUPS, PLASMODIA, STAGES
from tests.reporting.factories import (
    make_calibration,
    make_cell,
    make_field,
    make_kinetoplastid,
    make_report,
    make_review,
    make_tissue_fields,
    make_trypanosome,
    make_unanalyzed_field,
)

HL7_DELIMITERS = "a|b^c&d~e\\f"
VIVAX_PROBABILITIES = (0.05, 0.9, 0.03, 0.02)
HIGH_DENSITY_FIELD = make_field(1000, [make_cell(0.999)] * 60 + [make_cell(0.999, "gametocyte"), make_trypanosome()])
_SIGN_OFF = make_review(sign_off=True, comment="a\nb")
_REJECTION = make_review({"detection": "1-1", "verdict": "rejected"}, sign_off=True)

EXAMPLE_REPORTS = {
    "positive": make_report(
        HIGH_DENSITY_FIELD, specimen_id="S-1", patient_id=HL7_DELIMITERS, order_id="O-1", reviews=[_SIGN_OFF]
    ),
    "negative": make_report(make_field(5000)),
    "inconclusive": make_report(make_field(5000, [make_cell(species=VIVAX_PROBABILITIES)] * 2)),
    "uncertain trypanosome": make_report(make_field(100, [make_trypanosome(certainty=0.55)])),
    "too few cells": make_report(make_field(100), make_unanalyzed_field("failed")),
    "cells too small": make_report(make_field(5000, cell_diameter=21)),
    "tissue": make_report(*make_tissue_fields(20), specimen_type="tissue"),
    "tissue without a specimen type": make_report(*make_tissue_fields(20)),
    "graded tissue": make_report(*make_tissue_fields(10, amastigote_count=12)),
    "rejected field": make_report(make_field(rejection_reason="blurred")),
    "corrected": make_report(make_field(5000, [make_cell()]), reviews=[_SIGN_OFF, _REJECTION]),
}

_confidences = st.sampled_from([0.3, 0.7, 0.999])
_cells = st.builds(
    make_cell, _confidences, st.sampled_from([*STAGES, None]), st.sampled_from([VIVAX_PROBABILITIES, (1, 0, 0, 0)])
)
_kinetoplastids = st.builds(
    make_kinetoplastid,
    st.sampled_from(["leishmania", "trypanosoma_cruzi", "trypanosoma_brucei"]),
    st.booleans(),
    st.sampled_from([0.55, 0.95]),
    _confidences,
)


@st.composite
def generate_reports(draw):
    """Finished reports of any mix of preparations, with or without reviews."""
    # Hypothesis favors small values, which are mostly inconclusive. A seeded generator spreads the outcomes evenly.
    rng = draw(st.randoms(use_true_random=True))
    candidate_count = rng.choice([0, 1, 4])
    calibration = make_calibration(species_calls=rng.choice([[], ["non_falciparum"], PLASMODIA]))
    fields = []
    for _ in range(rng.choice([0, 1, 1, 2])):
        candidates = draw(st.lists(_cells | _kinetoplastids, min_size=candidate_count, max_size=candidate_count))
        options = {"cell_diameter": rng.choice([48, 48, 21]), "calibration": calibration}
        fields.append(make_field(rng.choice([15, 700, 5000, 5000]), candidates, **options))
    if rng.random() < 0.5:
        calibration = make_calibration(rng.choice([GROUPS, ["leishmania"]]))
        fields += make_tissue_fields(rng.choice([1, 20]), candidate_count, calibration=calibration)
    if rng.random() < 0.1:
        fields.append(make_unanalyzed_field("failed"))
    fields = fields or [make_field(rejection_reason="blurred")]

    detection_ids = [detection.id for detection in make_report(*fields, min_confidence=0).detections]
    changes = [
        {"detection": detection_id, "verdict": verdict}
        for detection_id in detection_ids[:3]
        if (verdict := rng.choice([None, None, "accepted", "rejected"]))
    ]
    reviews = [make_review(*changes, sign_off=True) for _ in range(rng.randrange(3))]
    specimen_type = rng.choice([None, None, "blood", "tissue", "culture"])
    return make_report(*fields, reviews=reviews, specimen_type=specimen_type)
