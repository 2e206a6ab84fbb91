import numpy as np
import pytest

from models.box_ops import apply_nms, make_boxes
from models.predictors.query_limit import MAX_STRIDE, MIN_QUERY_LIMIT, run_without_query_limit


class BlobDetector:
    """Reports the first MIN_QUERY_LIMIT nonzero pixels, so that the expected count is exact."""

    def __init__(self):
        self.input_shapes = []

    def run(self, pixels):
        self.input_shapes.append(pixels.shape[1:3])
        centers = np.argwhere(pixels[0, ..., 0])[:MIN_QUERY_LIMIT, ::-1].astype(np.float32)
        scores = np.ones((1, len(centers), 3), np.float32)
        return {"parasite_xyxy": make_boxes(centers, 8)[None], "species": scores, "morphology": scores}


@pytest.mark.parametrize(
    ("count", "height", "width"), [(0, 64, 64), (99, 320, 320), (100, 320, 320), (240, 64, 992), (2500, 544, 480)]
)
def test_every_parasite_is_reported_once_at_its_position(count, height, width):
    grid = np.mgrid[2:height:10, 2:width:10].reshape(2, -1).T
    expected = np.random.default_rng(count).permutation(grid)[:count]
    pixels, model = np.zeros((1, height, width, 3), np.uint8), BlobDetector()
    pixels[0, expected[:, 0], expected[:, 1]] = 255
    xyxy = run_without_query_limit(model, pixels)["parasite_xyxy"][0]
    centers = xyxy[apply_nms(xyxy, np.ones(len(xyxy)), 0.5), 1::-1] + 4
    assert sorted(centers.tolist()) == sorted(expected.tolist())
    assert (len(model.input_shapes) > 1) == (count >= MIN_QUERY_LIMIT)
    assert np.min(model.input_shapes) >= 2 * MAX_STRIDE
    assert not (np.array(model.input_shapes) % MAX_STRIDE).any()
