import numpy as np
import pytest

from models.bundle.manifest import ClassLists
from models.bundle.parameters import MalariaParameters, TtaStep
from models.predictors.malaria import MalariaPredictor


class EchoModel:
    """Its heat map is a crop's first channel, and its score is the top left pixel of the second."""

    input_size = 8

    def __init__(self):
        self.batch_sizes = []

    def run(self, pixels):
        self.batch_sizes.append(len(pixels))
        return {"infected": pixels[:, 0, 0, 1] / 255, "heat": pixels[..., 0].astype(float)}


def test_tta_averages_only_crops_in_its_score_range_and_rotates_heat_maps_back():
    steps = [TtaStep(quarter_turns=turns, min_score=0.3, max_score=0.9) for turns in (1, 2)]
    parameters = MalariaParameters(tta_steps=steps, stage_thresholds={}, high_precision_threshold=1)
    crops = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    crops[..., 1] = np.array([0, 153, 0, 255])[:, None, None]
    crops[:, 0, 0, 1] = [51, 204, 102, 255]
    model = EchoModel()
    outputs = MalariaPredictor(model, ClassLists.from_taxonomy(), parameters).infer(crops)
    assert model.batch_sizes == [4, 2, 1]
    assert outputs["infected"] == pytest.approx([0.2, (0.8 + 0.6 + 0.6) / 3, (0.4 + 0) / 2, 1])
    assert outputs["heat"] == pytest.approx(crops[..., 0])
