from types import SimpleNamespace

import numpy as np
from PIL import Image

from tests.training.export.factories import make_prediction
from training.evaluation.promastigotes import paste_on_plain_field, score_promastigote_crops

BOX = (0, 0, 50, 50)


def test_the_crop_is_centered_on_a_field_of_its_border_color():
    crop = np.pad(np.zeros((20, 60, 3), np.uint8), ((10, 10), (10, 10), (0, 0)), constant_values=150)
    field = paste_on_plain_field(crop)
    assert np.argwhere(field[..., 0] == 0).mean(axis=0).tolist() == [(len(field) - 1) / 2] * 2
    assert round(field[:100].mean()) == 150


def test_each_crop_is_scored_by_its_best_detection_above_the_threshold(tmp_path):
    Image.new("RGB", (40, 40)).save(path := tmp_path / "crop.png")
    detections = [("leishmania", 0.9), ("leishmania", 0.9), ("trypanosoma_cruzi", 0.9), ("leishmania", 0.1)]
    results = iter([make_prediction([], [BOX], *detection).findings for detection in detections] * 2)
    row = score_promastigote_crops(SimpleNamespace(analyze=lambda *_: next(results)), [path] * 4)["no specimen type"]
    assert [row[key] for key in ("leishmania", "trypanosoma", "missed", "rejected")] == [50, 25, 25, 0]
