import numpy as np

from training.evaluation.cutouts import score_predictions


def test_metrics_match_a_worked_example():
    metrics = score_predictions(np.array([0.9, 0.5, 0.2, 0.1, 0.6]), np.array([True, True, True, True, False]))
    assert metrics == {"cells": 5, "accuracy": 40, "precision": 66.67, "recall": 50, "F1": 57.14, "AUC": 25}


def test_auc_is_undefined_for_one_class():
    assert score_predictions(np.array([0.9, 0.1]), np.array([True, True]))["AUC"] is None
