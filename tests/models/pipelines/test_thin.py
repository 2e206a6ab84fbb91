import cv2
import numpy as np
import pytest

from harness.images import encode_image, get_simulated_field
from models.box_ops import get_box_centers
from models.pipelines.thin import drop_malaria_overlaps
from models.results import Candidate, HeatMap


@pytest.mark.parametrize(
    ("organism", "box", "confidence", "is_kept"),
    [
        ("leishmania", (20, 20, 40, 40), 0.6, False),
        ("leishmania", (20, 20, 40, 40), 0.95, True),
        ("leishmania", (70, 70, 90, 90), 0.5, True),
        ("trypanosoma_cruzi", (2, 0, 60, 58), 0.6, False),
        ("trypanosoma_cruzi", (2, 0, 60, 58), 0.95, True),
        ("trypanosoma_brucei", (0, 0, 160, 90), 0.6, True),
    ],
)
def test_a_malaria_parasite_is_not_reported_again_as_a_kinetoplastid(organism, box, confidence, is_kept):
    heat_map = HeatMap.from_array((0, 0, 60, 60), np.pad([[1.0]], 4))
    cell = Candidate(organism="plasmodium", box=(0, 0, 60, 60), confidence=1, heat_map=heat_map)
    parasite = Candidate(organism=organism, box=box, confidence=confidence)
    assert bool(drop_malaria_overlaps([parasite], [cell], 0.99)) == is_kept
    assert drop_malaria_overlaps([parasite], [cell.model_copy(update={"confidence": 0.95})], 0.99) == [parasite]


def test_cells_that_the_eyepiece_cuts_are_not_counted(analyzer):
    rgb, labels = get_simulated_field(1, width=1000, height=1000, cell_diameter=50, clutter=0, white_cells=0)
    image = np.pad(
        rgb * cv2.circle(np.zeros((1000, 1000, 1), np.uint8), (500, 500), 500, 1, -1), [(99, 99)] * 2 + [(0, 0)]
    )
    distances = np.linalg.norm(get_box_centers(labels.select_confirmed("red_cell").xyxy) - 500, axis=1)
    assert analyzer.analyze(encode_image(image), "").red_cells == pytest.approx((distances < 475).sum(), rel=0.04)
