from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from models.results import Candidate, FieldResult, HeatMap
from training.datasets.coco import LabelledImage
from training.datasets.labels import CATEGORIES, Annotation, Labels
from training.evaluation.average_precision import score_detection
from training.evaluation.malaria import score_cells, score_heat_maps, score_red_cells, score_stages
from training.evaluation.predictions import FieldPrediction
from training.export.calibration import UNCALIBRATED

LEFT, RIGHT, BOTH, ELSEWHERE = (0, 0, 50, 50), (40, 0, 90, 50), (0, 0, 90, 50), (200, 200, 250, 250)


def make_prediction(
    annotations, boxes, organism="plasmodium", confidence=0.9, slide="slide", species=None, **candidate_options
):
    image = LabelledImage(
        "source", Path("x"), slide, Labels.from_annotations(annotations), frozenset(CATEGORIES), species
    )
    candidates = [Candidate(organism=organism, box=box, confidence=confidence, **candidate_options) for box in boxes]
    findings = FieldResult(
        width=300, height=300, model_version="test", device="cpu", calibration=UNCALIBRATED, cell_diameter=50,
        red_cells=100, searched_mm2=0.01, candidates=candidates,
    )  # fmt: skip
    return FieldPrediction(image, findings)


@pytest.mark.parametrize(
    ("annotations", "boxes", "recall", "precision"),
    [
        ([], [], None, None),
        ([Annotation("infected_cell", LEFT)], [], 0, None),
        ([Annotation("infected_cell", LEFT)], [LEFT, ELSEWHERE], 100, 50),
        ([Annotation("infected_cell", LEFT)], [LEFT, BOTH], 100, 50),
        ([Annotation("infected_cell", LEFT), Annotation("infected_cell", RIGHT)], [BOTH], 50, 100),
        ([Annotation("plasmodium", LEFT), Annotation("plasmodium", RIGHT)], [BOTH], 100, 100),
        ([Annotation("infected_cell", LEFT)], [(0, 0, 101, 50)], 0, 0),
        (
            [Annotation("infected_cell", LEFT), Annotation("infected_cell", ELSEWHERE, ignore=True)],
            [LEFT, ELSEWHERE],
            100,
            100,
        ),
    ],
)
def test_infected_cells_are_scored_by_their_centers(annotations, boxes, recall, precision):
    score = score_cells([make_prediction(annotations, boxes)])
    assert (score["recall"], score["precision"]) == (recall, precision)


def test_average_precision_is_the_mean_over_species_and_needs_the_correct_one():
    correct = make_prediction([Annotation("leishmania", LEFT)], [LEFT], "leishmania")
    incorrect = make_prediction([Annotation("trypanosoma_cruzi", LEFT)], [LEFT], "trypanosoma_brucei")
    table = score_detection([correct, incorrect])
    assert {name: row["AP50"] for name, row in table.items()} == {"leishmania": 100, "trypanosoma_cruzi": 0, "mean": 50}


def test_the_interval_of_average_precision_widens_when_images_disagree():
    hit, miss = (make_prediction([Annotation("leishmania", LEFT)], boxes, "leishmania") for boxes in ([LEFT], []))
    assert score_detection([hit] * 6)["mean"]["AP50_interval"] == "100 to 100"
    mixed = score_detection([hit, miss] * 3)["mean"]
    low, high = map(int, mixed["AP50_interval"].split(" to "))
    assert low < 30 < mixed["AP50"] < 70 < high
    assert mixed["AR50:95"] == 50


def test_mean_recall_is_not_inflated_by_the_majority_stage():
    def make_staged_prediction(expected, predicted):
        return make_prediction([Annotation("infected_cell", LEFT, {"stage": expected})], [LEFT], stage=predicted)

    score = score_stages([make_staged_prediction("ring", "ring")] * 3 + [make_staged_prediction("schizont", None)])
    assert [score[key] for key in ("accuracy", "commonest_value", "mean_recall", "left_open")] == [75, 75, 50, 25]


@pytest.mark.parametrize(("row", "score"), [(2, 100), (12, 0)])
def test_a_heat_map_scores_when_its_peak_is_on_the_parasite(row, score):
    heat = np.zeros((16, 16))
    heat[row, 5] = 1
    field = make_prediction(
        [Annotation("plasmodium", (16, 4, 28, 16))], [LEFT], heat_map=HeatMap.from_array((0, 0, 64, 64), heat)
    )
    assert score_heat_maps([field])["peak_on_the_parasite"] == score


def test_one_box_over_two_red_cells_finds_one():
    field = make_prediction([Annotation("red_cell", LEFT), Annotation("red_cell", RIGHT)], [])
    field.findings.red_cell_boxes = [BOTH]
    assert score_red_cells([field])["found"] == 50


def test_a_photo_with_no_boxes_is_staged_by_its_top_detection():
    field = make_prediction([], [LEFT], confidence=0.6, stage="ring")
    field.findings.candidates.append(Candidate(organism="plasmodium", box=RIGHT, confidence=0.9, stage="gametocyte"))
    score = score_stages([replace(field, image=replace(field.image, stage="schizont"))])
    assert (score["cells"], score["accuracy"], score["asexual_called_gametocyte"]) == (1, 0, 100)
