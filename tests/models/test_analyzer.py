"""The shipped models, on simulated fields that they were not trained on."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

from harness.environment import SAMPLE
from harness.images import encode_image, get_simulated_field
from models.box_ops import boxes_contain_points, get_box_centers, get_box_sizes
from models.rejections import REJECTIONS
from tests.models.assertions import get_positive_boxes, get_positives

INFECTED_CONFIG = {"infected_cells": 8, "t_cruzi": 1, "t_brucei": 1, "coverage": 0.3, "clutter": 3}
TISSUE_CONFIG = {"coverage": 0, "white_cells": 8, "macrophages": 2, "amastigotes_each": 8, "clutter": 3}


def count_matched_labels(xyxy, labels):
    return int(boxes_contain_points(xyxy, get_box_centers(labels.xyxy)).any(axis=0).sum())


def count_visible_red_cells(rgb, labels):
    """A cell on the edge counts if 35% of its width is visible."""
    xyxy = labels.select_confirmed("red_cell", "infected_cell").xyxy
    visible_fraction = get_box_sizes(xyxy.clip(0, np.tile(rgb.shape[1::-1], 2))) / get_box_sizes(xyxy)
    return int((visible_fraction.min(axis=1) >= 0.35).sum())


@pytest.mark.parametrize("seed", range(3))
def test_boxes_contain_the_labelled_parasites(analyzer, seed):
    rgb, labels = get_simulated_field(seed, **INFECTED_CONFIG)
    result = analyzer.analyze(encode_image(rgb), "field")
    infected = get_positive_boxes(result, "plasmodium")
    assert count_matched_labels(infected, labels.select_confirmed("infected_cell")) >= max(6, len(infected) - 1)
    assert (
        count_matched_labels(
            get_positive_boxes(result, "trypanosoma_brucei"), labels.select_confirmed("trypanosoma_brucei")
        )
        == 1
    )
    assert result.red_cells == pytest.approx(count_visible_red_cells(rgb, labels), rel=0.08)


@pytest.mark.xfail(strict=True, reason="130 red cells are counted where 121 are visible")
def test_red_cell_counts_are_within_6_percent(analyzer):
    for rgb, labels in (get_simulated_field(seed, **INFECTED_CONFIG) for seed in range(3)):
        result = analyzer.analyze(encode_image(rgb), "field")
        assert result.red_cells == pytest.approx(count_visible_red_cells(rgb, labels), rel=0.06)


def test_healthy_fields_have_few_false_positives(analyzer):
    results = [analyzer.analyze(encode_image(get_simulated_field(seed)[0]), "field") for seed in range(10, 16)]
    assert sum(result.red_cells for result in results) > 700
    assert sum(len(get_positives(result)) for result in results) <= 2


@pytest.mark.parametrize(("diameter", "width"), [(22, 500), (24, 2400), (45, 300), (130, 2000), (280, 1500)])
def test_the_scale_is_measured_from_the_red_cells(analyzer, diameter, width):
    rgb, labels = get_simulated_field(
        width=width, height=min(width, 1100), cell_diameter=diameter, clutter=2, white_cells=0
    )
    result = analyzer.analyze(encode_image(rgb), "field")
    assert result.cell_diameter == pytest.approx(diameter, rel=0.15)
    assert result.red_cells == pytest.approx(count_visible_red_cells(rgb, labels), rel=0.1, abs=2)


@pytest.mark.parametrize("shape", [(1, 12), (9, 1)])
def test_a_long_strip_has_its_scale_measured(analyzer, shape):
    strip = np.tile(get_simulated_field(0, **INFECTED_CONFIG)[0][:600], (*shape, 1))
    assert analyzer.analyze(encode_image(strip), "strip").cell_diameter == pytest.approx(64, rel=0.15)


def test_a_scale_that_makes_the_field_smaller_than_a_cell_is_rejected(analyzer):
    result = analyzer.analyze(encode_image(get_simulated_field(2, **TISSUE_CONFIG)[0]), "imprint", 0.005, "tissue")
    assert result.rejection_code == "too_few_cells"


def test_objects_on_tile_boundaries_are_counted_once(analyzer):
    rgb, _ = get_simulated_field(0, **INFECTED_CONFIG)
    padded = np.pad(rgb, ((0, 64), (0, 64), (0, 0)), "constant", constant_values=0)
    padded[rgb.shape[0] :] = padded[:, rgb.shape[1] :] = np.percentile(rgb, 80, axis=(0, 1))
    single, tiled = (analyzer.analyze(encode_image(np.tile(padded, (n, n, 1))), "scan") for n in (1, 3))
    assert tiled.red_cells == pytest.approx(9 * single.red_cells, rel=0.03)
    assert (
        len(get_positive_boxes(tiled, "trypanosoma_brucei"))
        == 9 * len(get_positive_boxes(single, "trypanosoma_brucei"))
        == 9
    )


def test_boxes_are_in_upright_coordinates_for_a_rotated_eyepiece_image(analyzer):
    rgb, labels = get_simulated_field(1, width=1000, height=1000, **INFECTED_CONFIG)
    image = np.zeros((2200, 1300, 3), np.uint8)
    image[700:1700, 200:1200] = rgb * cv2.circle(np.zeros((1000, 1000, 1), np.uint8), (500, 500), 500, 1, -1)
    exif = Image.Exif()
    exif[0x0112] = 6
    result = analyzer.analyze(encode_image(np.rot90(image), exif=exif), "phone")
    infected = labels.select_confirmed("infected_cell")
    infected = infected[np.linalg.norm(get_box_centers(infected.xyxy) - 500, axis=1) < 460]
    assert (result.width, result.height) == (1300, 2200)
    assert (
        count_matched_labels(get_positive_boxes(result, "plasmodium") - (200, 700, 200, 700), infected)
        >= len(infected) - 1
        >= 3
    )


@pytest.mark.parametrize("microns_per_pixel", [None, 7.5 / 64])
def test_tissue_with_no_red_cells_has_leishmania_detections_and_no_red_cell_count(analyzer, microns_per_pixel):
    true_positive_count = positive_count = 0
    for rgb, labels in (get_simulated_field(seed, **TISSUE_CONFIG) for seed in (1, 2, 3)):
        result = analyzer.analyze(encode_image(rgb), "imprint", microns_per_pixel)
        assert (result.rejection_reason, result.red_cells) == (None, None)
        xyxy = get_positive_boxes(result, "leishmania")
        true_positive_count, positive_count = (
            true_positive_count + count_matched_labels(xyxy, labels.select_confirmed("leishmania")),
            positive_count + len(xyxy),
        )
    assert true_positive_count >= max(36, 0.8 * positive_count)


def test_a_tissue_field_has_at_most_one_false_amastigote(analyzer):
    for rgb, labels in (get_simulated_field(seed, **TISSUE_CONFIG) for seed in (1, 2, 3)):
        xyxy = get_positive_boxes(analyzer.analyze(encode_image(rgb), "imprint", 7.5 / 64, "tissue"), "leishmania")
        assert count_matched_labels(xyxy, labels.select_confirmed("leishmania")) >= max(3, len(xyxy) - 1)


def test_a_scale_that_the_red_cells_contradict_is_ignored(analyzer):
    image = encode_image(get_simulated_field(0, **INFECTED_CONFIG)[0])
    with_wrong_scale, without_scale = analyzer.analyze(image, "field", 1.17), analyzer.analyze(image, "field")
    assert with_wrong_scale.candidates == without_scale.candidates
    assert "microns per pixel" in with_wrong_scale.note


def make_document_image():
    page = Image.new("RGB", (900, 1200), "ivory")
    for line in range(30):
        ImageDraw.Draw(page).text((40, 40 + 36 * line), "Request form: blood film, ward 8 " * 2, "navy", font_size=24)
    return page


def make_colored_discs_image():
    rng, page = np.random.default_rng(0), np.full((480, 640, 3), 255, np.uint8)
    for x, y, radius, *color in rng.integers((0, 0, 12, 0, 0, 0), (640, 480, 35, 255, 255, 255), (30, 6)).tolist():
        cv2.circle(page, (x, y), radius, color, cv2.FILLED)
    return page


def test_a_document_is_rejected_even_with_specimen_type_tissue(analyzer):
    assert analyzer.analyze(encode_image(make_document_image()), "form", 0.2, "tissue").rejection_reason


@pytest.mark.parametrize(
    ("make_image", "code"),
    [
        (lambda rgb: rgb[:1, :1], "too_small"),
        (lambda rgb: rgb[:3], "too_small"),
        (np.zeros_like, "too_dark"),
        (lambda rgb: rgb // 8, "too_dark"),
        (lambda rgb: np.full_like(rgb, 240), "blank"),
        (lambda rgb: Image.fromarray(rgb).convert("L"), "no_color"),
        (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 8), "out_of_focus"),
        (lambda rgb: cv2.resize(rgb, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA), "low_resolution"),
        (lambda rgb: np.random.default_rng(0).integers(0, 256, rgb.shape, np.uint8), "no_smear"),
        (lambda rgb: make_document_image(), "no_smear"),
        (lambda rgb: make_colored_discs_image(), "no_smear"),
        (lambda rgb: load_sample_image("china.jpg"), "no_smear"),
        (lambda rgb: load_sample_image("flower.jpg"), "no_smear"),
    ],
)
def test_an_unusable_image_is_rejected_with_a_code_and_a_reason(analyzer, make_image, code):
    result = analyzer.analyze(encode_image(make_image(get_simulated_field(0, **INFECTED_CONFIG)[0]), "PNG"), "field")
    assert (result.rejection_code, result.rejection_reason) == (code, REJECTIONS[code].message)
    assert (result.red_cells, result.candidates) == (None, [])


def test_the_sample_gametocyte_is_not_reported_as_a_trypanosome(analyzer):
    result = analyzer.analyze(SAMPLE.read_bytes(), SAMPLE.name)
    assert "gametocyte" in [candidate.stage for candidate in result.candidates]
    assert len(get_positive_boxes(result, "trypanosoma_cruzi", "trypanosoma_brucei")) == 2
