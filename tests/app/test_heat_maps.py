import io

import numpy as np
import pytest
from PIL import Image

from harness.environment import SAMPLE
from harness.images import encode_image
from models.box_ops import boxes_contain_points


@pytest.fixture(scope="module")
def report(api):
    blank = encode_image(np.full((99, 99, 3), 240, np.uint8))
    return api.post_specimen(blank, SAMPLE.read_bytes(), wait=60).json()


def get_heat_map(api, report, detection_id, **params):
    return api.http.get(f"/reports/{report['id']}/detections/{detection_id}/heatmap", params=params)


def test_heat_map_peak_lies_inside_each_flagged_cell(api, report):
    cells = [detection for detection in report["images"][1]["detections"] if detection["organism"] == "plasmodium"]
    assert len(cells) >= 5
    for cell in cells:
        grid = get_heat_map(api, report, cell["id"], format="json").json()
        assert grid["peak"] == cell["heat_map_peak"]
        assert boxes_contain_points(np.array([cell["box"], grid["box"]]), np.array([grid["peak"]])).all()
        assert (np.shape(grid["values"]), np.max(grid["values"])) == ((16, 16), 255)

    png_response = get_heat_map(api, report, cells[0]["id"])
    original, overlay = np.split(np.asarray(Image.open(io.BytesIO(png_response.content))), 2, axis=1)
    assert png_response.headers["content-type"] == "image/png"
    assert 0.01 < (original != overlay).any(axis=2).mean() < 0.9


def test_missing_heat_map_returns_404_with_the_cause(api, report):
    trypanosome = next(detection for detection in report["images"][1]["detections"] if detection["morphology"])
    for detection_id, expected_message in [
        (trypanosome["id"], "has no heat map"),
        ("1-1", "no detection"),
        ("x", "no detection"),
    ]:
        response = get_heat_map(api, report, detection_id)
        assert (response.status_code, expected_message in response.json()["detail"]) == (404, True)
    assert get_heat_map(api, {"id": "absent"}, "1-1").status_code == 404
