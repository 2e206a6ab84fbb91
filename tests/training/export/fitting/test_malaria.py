from dataclasses import replace

import numpy as np
import pytest

from models.results import ControlScore
from tests.training.export.factories import make_box_row, make_fitting_input, make_prediction, make_raw_cells
from training.datasets.labels import Annotation
from training.export.fitting.malaria import fit_malaria_operating_point, fit_malaria_parameters, fit_tta_steps

BOX, OTHER_BOX = (0, 0, 50, 50), (200, 200, 250, 250)


def test_without_fields_the_initial_parameters_are_kept():
    fitting_input = make_fitting_input()
    assert fit_malaria_parameters(fitting_input) == fitting_input.bundle.manifest.parameters.malaria


def test_a_tta_range_covers_the_scores_that_rotation_changes():
    stable_scores = np.repeat([[0.01] * 4, [0.99] * 4], 500, axis=0)
    unstable_scores = np.repeat([[0.3, 0.75, 0.9, 0.65], [0.8, 0.6, 0.3, 0.5]], 30, axis=0)
    (step,) = fit_tta_steps(np.vstack([stable_scores, unstable_scores]))
    assert (step.quarter_turns, step.min_score, step.max_score) == (2, 0.3, 0.8)


def test_stage_and_high_precision_thresholds_lie_above_the_errors():
    """30 gametocytes, 30 rings that are predicted as gametocytes, and 30 healthy cells that are flagged."""
    annotations = [
        Annotation("infected_cell", box, {"stage": "gametocyte" if index < 30 else "ring"})
        for index, box in enumerate(make_box_row(60))
    ]
    cells = make_raw_cells(
        90,
        malaria_score=np.repeat([1, 1, 0.985], 30),
        stage_probabilities=np.repeat([[0, 0, 0, 1], [0.35, 0, 0, 0.65], [1, 0, 0, 0]], 30, axis=0),
    )
    parameters = fit_malaria_parameters(make_fitting_input(annotations, cells))
    assert (parameters.stage_thresholds["gametocyte"], parameters.high_precision_threshold) == (0.7, 0.99)


def test_the_threshold_lies_above_the_false_positives():
    infected = make_prediction([Annotation("infected_cell", BOX)], [BOX], confidence=0.95)
    point = fit_malaria_operating_point([infected, make_prediction([], [BOX], confidence=0.72, slide="healthy")])
    assert point.threshold == 0.75
    assert min(level.rate for level in point.false_positive_rates) > 0
    assert fit_malaria_operating_point([make_prediction([], [BOX])]) is None


@pytest.mark.parametrize(("false_confidence", "expected_threshold"), [(0.65, 0.7), (0.99, 0.8)])
def test_false_cells_on_an_uninfected_slide_raise_the_threshold_up_to_a_limit(false_confidence, expected_threshold):
    boxes = make_box_row(100)
    infected = make_prediction([Annotation("infected_cell", box) for box in boxes], boxes, confidence=1)
    healthy = make_prediction([], [BOX], confidence=false_confidence, slide="healthy")
    assert fit_malaria_operating_point([infected, healthy]).threshold == expected_threshold


@pytest.mark.parametrize(("false_counts", "dispersion"), [([3] * 8, 2), ([24] + [0] * 7, 1)])
def test_false_positive_rate_and_dispersion_are_measured_on_uninfected_slides(false_counts, dispersion):
    infected = make_prediction([Annotation("infected_cell", BOX)], [BOX, OTHER_BOX], confidence=1)
    healthy = [
        make_prediction([], [BOX] * count, confidence=1, slide=slide) for slide, count in enumerate(false_counts)
    ]
    point = fit_malaria_operating_point([infected, *healthy])
    assert (point.false_positive_rates[0].rate, point.dispersion) == (24 / 800, dispersion)


def test_recall_is_a_lower_bound_for_the_worst_source():
    boxes = [tuple(box) for box in make_box_row(100)]
    labels = [Annotation("infected_cell", box) for box in boxes]
    best, worst = make_prediction(labels, boxes), make_prediction(labels, boxes[:70])
    worst = replace(worst, image=replace(worst.image, source="other"))
    assert fit_malaria_operating_point([*[best] * 9, worst]).recall == 0.6


def test_false_positives_are_related_to_near_misses_and_controls():
    infected = make_prediction([Annotation("infected_cell", BOX)], [BOX], confidence=1)
    near_misses, false_positives = (
        make_prediction([], [BOX] * count, confidence=confidence, slide="healthy")
        for count, confidence in ((90, 0.1), (9, 1))
    )
    near_misses.findings.control_scores = [ControlScore(confidence=1, weight=19)]
    level = fit_malaria_operating_point([infected, near_misses, false_positives]).false_positive_rates[0]
    assert (level.per_near_miss, level.per_control) == (0.1, 0.5)
