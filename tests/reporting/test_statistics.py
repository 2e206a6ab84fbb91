import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from models.bundle.calibration import FalsePositiveRate
from models.results import ControlScore
from reporting.statistics import compute_tail_probability, compute_wilson_interval, exceeds_false_positives
from tests.reporting.factories import (
    make_calibration,
    make_cell,
    make_field,
    make_report,
    make_review,
    make_trypanosome,
)


@given(st.integers(0, 500), st.integers(1, 10**6))
def test_wilson_interval_matches_scipy(count, uninfected_count):
    expected = stats.binomtest(count, count + uninfected_count).proportion_ci(method="wilson")
    actual = compute_wilson_interval(count, count + uninfected_count)
    assert actual == pytest.approx(tuple(expected), rel=1e-5, abs=1e-9)


@given(st.integers(0, 600), st.floats(1e-4, 500), st.floats(0.5, 5))
def test_tail_probability_matches_scipy(count, mean, shape):
    expected = stats.nbinom.sf(count - 1, shape, shape / (shape + mean))
    assert compute_tail_probability(count, mean, shape) == pytest.approx(expected, abs=1e-9)


def test_each_preparation_is_tested_with_its_own_false_positive_rate():
    noisy_calibration = make_calibration(false_positive_rates=[FalsePositiveRate(confidence=0.6, rate=50)])
    fields = [make_field(calibration=noisy_calibration).findings, make_field(200).findings]
    assert not exceeds_false_positives("trypanosoma", fields, [[make_trypanosome()], []])
    assert exceeds_false_positives("trypanosoma", fields, [[], [make_trypanosome()]])


def make_slide(flagged_count, near_miss_count=0, control_weight=0):
    level = FalsePositiveRate(confidence=0.6, rate=2e-4, per_near_miss=0.1, per_control=0.5)
    return make_field(
        5000,
        [make_cell(0.9)] * flagged_count + [make_cell(0.2)] * near_miss_count,
        calibration=make_calibration(false_positive_rates=[level]),
        control_scores=[ControlScore(confidence=0.9, weight=control_weight), ControlScore(confidence=0.3, weight=99)],
    )


@pytest.mark.parametrize(
    ("slide", "outcome", "is_dirty"),
    [
        (make_slide(0), "not_seen", False),
        (make_slide(20, near_miss_count=15, control_weight=2), "detected", False),
        (make_slide(20, near_miss_count=200), "inconclusive", True),
        (make_slide(20, control_weight=40), "inconclusive", True),
        (make_slide(0, control_weight=40), "inconclusive", True),
        (make_slide(400, control_weight=40), "detected", False),
    ],
)
def test_the_false_positive_allowance_follows_the_slide(slide, outcome, is_dirty):
    malaria = make_report(slide).malaria
    assert (malaria.outcome, "slide is dirty" in malaria.conclusion) == (outcome, is_dirty)


def test_a_dirty_slide_is_negative_once_a_reviewer_has_rejected_its_flags():
    review = make_review({"detection": "1-1", "verdict": "rejected"})
    assert make_report(make_slide(1, control_weight=40), reviews=[review]).malaria.outcome == "not_seen"
