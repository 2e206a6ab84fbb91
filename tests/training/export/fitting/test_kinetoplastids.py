import numpy as np
import pytest

from tests.training.export.factories import make_box_row, make_fitting_input, make_prediction
from training.datasets.labels import Annotation
from training.evaluation.kinetoplastids import score_species_calls
from training.export.fitting.kinetoplastids import fit_kinetoplastid_operating_point, fit_kinetoplastid_parameters
from training.export.raw_outputs import RawProposals

BOX = (0, 0, 50, 50)


def make_predictions(score, true_count, false_count):
    annotations_by_field = [[Annotation("leishmania", BOX)]] * true_count + [[]] * false_count
    return [make_prediction(annotations, [BOX], "leishmania", score) for annotations in annotations_by_field]


def test_without_proposals_the_initial_parameters_are_kept():
    fitting_input = make_fitting_input()
    assert fit_kinetoplastid_parameters(fitting_input) == fitting_input.bundle.manifest.parameters.kinetoplastids


@pytest.mark.parametrize(
    ("accurate_network", "ensemble_weight", "box_weight"), [("detector", 0.25, 1), ("classifier", 0.75, 0)]
)
def test_the_more_accurate_network_gets_more_weight(accurate_network, ensemble_weight, box_weight):
    boxes, is_true = make_box_row(200), np.arange(200) < 100
    accurate, inaccurate = (boxes, np.where(is_true, 2.0, -2.0)), (boxes + 8, np.tile([-1.0, 1.0], 100))
    detector, classifier = (accurate, inaccurate) if accurate_network == "detector" else (inaccurate, accurate)
    proposals = RawProposals(detector[0], 1 / (1 + np.exp(-detector[1])), *classifier)
    annotations = [Annotation("trypanosoma_cruzi", box) for box in boxes[is_true]]
    parameters = fit_kinetoplastid_parameters(make_fitting_input(annotations, proposals=proposals))
    assert parameters.ensemble_weight == ensemble_weight
    assert parameters.detector_box_weights["trypanosoma_cruzi"] == box_weight
    assert parameters.proposal_threshold == {"detector": 0.2, "classifier": 0.13}[accurate_network]


def test_calibrated_confidence_equals_precision():
    point = fit_kinetoplastid_operating_point(
        make_predictions(0.3, 10, 90), make_predictions(0.6, 90, 10), "leishmania"
    )
    assert point.calibrate_score(np.array([0.3, 0.6])) == pytest.approx([0.1, 0.9], abs=0.05)
    assert point.calibrate_score(np.array(0.3)) < point.threshold < 0.15


def test_recall_is_measured_on_real_parasites_only():
    missed = [make_prediction([Annotation("leishmania", BOX)], [])] * 14
    fields = make_predictions(0.9, 6, 0) + missed + make_predictions(0.1, 0, 50)
    assert fit_kinetoplastid_operating_point(fields, make_predictions(0.9, 50, 0), "leishmania").recall == 0.3


def make_species_call(true_organism, certainty):
    return make_prediction([Annotation(true_organism, BOX)], [BOX], "trypanosoma_brucei", species_certainty=certainty)


@pytest.mark.parametrize(
    ("correct_count", "real_errors", "simulated_errors", "expected"),
    [
        (0, [], [], 1),
        (20, [], [], 0.85),
        (200, [("trypanosoma_cruzi", 0.96)], [], 0.97),
        (200, [("leishmania", 0.91)], [], 0.93),
        (200, [], [("trypanosoma_cruzi", 0.96)], 0.85),
        (200, [], [("trypanosoma_cruzi", 0.94)] * 5, 0.95),
    ],
)
def test_the_species_threshold_lies_above_the_wrong_calls(correct_count, real_errors, simulated_errors, expected):
    correct = [make_species_call("trypanosoma_brucei", 0.995)] * correct_count
    real, simulated = ([make_species_call(*error) for error in errors] for errors in (real_errors, simulated_errors))
    point = fit_kinetoplastid_operating_point([make_prediction([], []), *real], correct + simulated, "trypanosoma")
    assert point.species_threshold == expected


def test_a_call_below_the_species_threshold_is_scored_as_not_named():
    calls = [("trypanosoma_brucei", 0.9)] * 3 + [("trypanosoma_cruzi", 0.9)] + [("trypanosoma_cruzi", 0.6)] * 2
    table = score_species_calls([make_species_call(*call) for call in calls])
    assert table == {"trypanosoma": {"correct": 3, "wrong": 1, "not_named": 2}}
