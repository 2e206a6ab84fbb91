"""Evaluates the cut-out classifier through the predictor of `smearscope classify`."""

from typing import Any

import numpy as np
from sklearn import metrics
from tqdm import tqdm

from models.predictors.cutouts import CutoutClassifier
from models.types import Array
from training.datasets.nih_cells import Cutout
from training.evaluation.predictions import to_percent

_SCORE_THRESHOLD = 0.5


def predict_cutouts(classifier: CutoutClassifier, cells: list[Cutout]) -> Array:
    return np.array(
        [classifier.predict_file(cell.path.read_bytes(), cell.path.name) for cell in tqdm(cells, "cut-outs")]
    )


def score_cutouts(classifier: CutoutClassifier, cells: list[Cutout]) -> dict[str, dict[str, Any]]:
    if not cells:
        return {}
    scores = predict_cutouts(classifier, cells)
    infected = np.array([cell.infected for cell in cells])
    is_undisputed = np.array([not cell.disputed for cell in cells])
    return {
        "undisputed": score_predictions(scores[is_undisputed], infected[is_undisputed]),
        "with disputed": score_predictions(scores, infected),
    }


def score_predictions(scores: Array, infected: Array) -> dict[str, Any]:
    predicted = scores >= _SCORE_THRESHOLD
    accuracy = to_percent(np.sum(predicted == infected), len(scores))
    return {"cells": len(scores), "accuracy": accuracy} | score_binary(infected, predicted, scores)


def score_binary(labels: Array, predicted: Array, scores: Array) -> dict[str, float | None]:
    """Percentages for the positive class. AUC is None unless `labels` has both classes."""
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average="binary", zero_division=0
    )
    return {
        "precision": to_percent(precision, 1),
        "recall": to_percent(recall, 1),
        "F1": to_percent(f1, 1),
        "AUC": to_percent(metrics.roc_auc_score(labels, scores), 1) if 0 < labels.mean() < 1 else None,
    }
