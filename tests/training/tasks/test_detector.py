import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from harness.environment import ROOT
from models.taxonomy import ATTRIBUTES
from training.datasets.labels import CATEGORIES, UNKNOWN, Annotation, Labels
from training.networks.detector.branches import ONE_TO_MANY_QUERIES, ONE_TO_ONE_QUERIES, Branches
from training.networks.detector.criterion import compute_decoder_losses
from training.networks.detector.decoder import ATTRIBUTE_WIDTHS, Prediction
from training.networks.detector.denoising import DENOISED_TARGETS
from training.networks.detector.dense_head import DENSE_CLASSES, DENSE_STRIDE
from training.networks.detector.matcher import match_queries
from training.networks.detector.targets import MAX_TARGETS, build_tile_targets
from training.samplers.tiles import Tile
from training.tasks.detector import DetectorTask

SIZE = 96
BOX = (20, 20, 60, 50)
TASK = DetectorTask()


def make_batch(*annotations, complete_for=CATEGORIES):
    pixels = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)
    tile = Tile(pixels, Labels.from_annotations(annotations), frozenset(complete_for), np.zeros((SIZE, SIZE), bool))
    return default_collate([{"pixels": pixels} | build_tile_targets(tile)] * 2)


def run_backward_pass(batch):
    torch.manual_seed(0)
    network = TASK.build_network(pretrained=False)
    losses = TASK.compute_losses(network, batch)
    sum(losses.values()).backward()
    return network, {name: loss.item() for name, loss in losses.items()}


def test_a_batch_with_no_boxes_trains():
    network, losses = run_backward_pass(make_batch())
    assert losses["detection"] > 0
    assert losses["morphology"] == losses["denoising"] == 0
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert network.decoder.layers[-1].species.bias.grad.min() > 0


def test_unlabelled_categories_are_not_background():
    _, losses = run_backward_pass(make_batch(complete_for=()))
    assert set(losses.values()) == {0}


def test_only_labelled_attributes_train_and_on_every_layer():
    network, _ = run_backward_pass(make_batch(Annotation("trypanosoma_cruzi", BOX, {"curvature": "C-shaped"})))
    for layer in network.decoder.layers:
        trained = [bool(head.weight.grad.any()) for head in layer.morphology]
        assert trained == [attribute.name == "curvature" for attribute in ATTRIBUTES]


def test_an_ignore_region_is_neither_target_nor_background():
    batch = make_batch(Annotation("leishmania", BOX, ignore=True))
    inside = batch["loss_mask"][0, 32 // DENSE_STRIDE, 40 // DENSE_STRIDE]
    assert (batch["species"] == UNKNOWN).all()
    assert inside[DENSE_CLASSES.index("leishmania")] == 0
    assert batch["loss_mask"][0, -1, -1, DENSE_CLASSES.index("leishmania")] == 1


def test_parasites_beyond_the_query_count_are_ignored_rather_than_background():
    corners = [(x, y) for y in range(0, 84, 12) for x in range(0, SIZE, 12)]
    batch = make_batch(*(Annotation("leishmania", (x, y, x + 10, y + 10)) for x, y in corners))
    assert (batch["species"][0] != UNKNOWN).sum() == MAX_TARGETS < len(corners)
    row, column = (np.array(corners[-1][::-1]) + 5) // DENSE_STRIDE
    assert not batch["loss_mask"][0, row, column, DENSE_CLASSES.index("leishmania")]


@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize("diagonally", [False, True])
def test_flipped_targets_equal_the_targets_of_the_flipped_boxes(across, diagonally):
    def flip_box(x0, y0, x1, y1):
        x0, x1 = (SIZE - x1, SIZE - x0) if across else (x0, x1)
        return (y0, x0, y1, x1) if diagonally else (x0, y0, x1, y1)

    boxes = {"leishmania": BOX, "red_cell": (61, 55, 87, 85)}
    flipped = TASK.flip_batch(make_batch(*(Annotation(*item) for item in boxes.items())), across, diagonally)
    expected = make_batch(*(Annotation(name, flip_box(*box)) for name, box in boxes.items()))
    for name in ("heat", "loss_mask", "box_weight"):
        torch.testing.assert_close(flipped[name], expected[name])
    has_box = expected["box_weight"] > 0
    torch.testing.assert_close(flipped["box_map"][has_box], expected["box_map"][has_box])
    torch.testing.assert_close(flipped["cxcywh"][:, 0], expected["cxcywh"][:, 0])


def make_prediction(*boxes):
    cxcywh = torch.tensor([boxes] * 2, dtype=torch.float32)
    return Prediction(cxcywh, torch.zeros(2, len(boxes), 3), torch.zeros(2, len(boxes), sum(ATTRIBUTE_WIDTHS)))


def test_matching_is_one_to_one_and_by_overlap():
    batch = make_batch(Annotation("trypanosoma_cruzi", BOX), Annotation("leishmania", (70, 70, 80, 80)))
    prediction = make_prediction((75, 75, 9, 9), (44, 35, 40, 30), (41, 35, 40, 30), (5, 90, 9, 9))
    assert match_queries(prediction, batch["cxcywh"], batch["species"])[0].tolist() == [1, UNKNOWN, 0, UNKNOWN]


def test_one_to_many_matching_gives_a_target_several_queries():
    batch = make_batch(Annotation("trypanosoma_cruzi", BOX))
    prediction = make_prediction(*[(40 + shift, 35, 40, 30) for shift in range(6)])
    assert (
        match_queries(prediction, batch["cxcywh"], batch["species"], repeats=4)[0].tolist() == [0] * 4 + [UNKNOWN] * 2
    )


@pytest.mark.parametrize("weight", [0, 0.5, 2])
def test_morphology_is_lambda_times_the_cross_entropy_of_every_layer_and_branch(weight):
    labels = {attribute.name: attribute.values[0] for attribute in ATTRIBUTES}
    uniform_prediction = make_prediction(
        *[(40, 35, 40, 30)] * (2 * (ONE_TO_ONE_QUERIES + 2 * DENOISED_TARGETS) + ONE_TO_MANY_QUERIES)
    )
    losses = compute_decoder_losses(
        [uniform_prediction] * 3, Branches(2), make_batch(Annotation("leishmania", BOX, labels)), weight
    )
    assert losses["morphology"].item() == pytest.approx(weight * 3 * 2 * np.log(ATTRIBUTE_WIDTHS).sum())


@torch.no_grad()
def test_training_branches_do_not_affect_the_inference_queries():
    batch, network = make_batch(Annotation("trypanosoma_cruzi", BOX)), TASK.build_network(pretrained=False).eval()
    memory, dense = network.encode(batch["pixels"])
    attention_mask = TASK.branches.build_attention_mask(batch["species"] != UNKNOWN)
    with_branches = network.decoder(memory, TASK.branches.build_query_boxes(dense, batch["cxcywh"]), attention_mask)[-1]
    without_branches = network.decoder(memory, dense.select_proposals(ONE_TO_ONE_QUERIES))[-1]
    torch.testing.assert_close(with_branches.species[:, :ONE_TO_ONE_QUERIES], without_branches.species)


def test_attention_dropout_applies_only_to_perturbed_groups():
    torch.manual_seed(0)
    (attention_mask,) = Branches(3).build_attention_mask(torch.ones(1, DENOISED_TARGETS, dtype=torch.bool))
    groups = [
        attention_mask[start : start + ONE_TO_ONE_QUERIES, start : start + ONE_TO_ONE_QUERIES]
        for start in range(0, 3 * ONE_TO_ONE_QUERIES, ONE_TO_ONE_QUERIES)
    ]
    assert [group.float().mean().item() for group in groups] == pytest.approx([0, 0.1, 0.1], abs=0.03)
    assert not attention_mask[-ONE_TO_MANY_QUERIES:, -ONE_TO_MANY_QUERIES:].any()


def test_a_sixth_attribute_needs_only_its_declaration():
    script = """
import models.taxonomy as taxonomy
taxonomy.ATTRIBUTES += (taxonomy.Attribute("vacuole", {False: "no vacuole", True: "a vacuole"}),)
from models.bundle.loader import Bundle
from models.analyzer import Analyzer
from reporting.wording import describe_detection
from harness.environment import SAMPLE
from tests.training.tasks.test_detector import BOX, Annotation, make_batch, run_backward_pass

network, _ = run_backward_pass(make_batch(Annotation("leishmania", BOX, {"vacuole": True})))
assert [bool(head.weight.grad.any()) for head in network.decoder.layers[-1].morphology] == [False] * 5 + [True]
older = max(Analyzer(Bundle.read()).analyze(SAMPLE.read_bytes(), "").candidates, key=lambda c: bool(c.morphology))
assert "vacuole" not in describe_detection(older)
older.morphology["vacuole"] = [0.1, 0.9]
print(describe_detection(older))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).endswith(" and a vacuole.\n")
