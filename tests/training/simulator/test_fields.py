import numpy as np
import pytest

from models.taxonomy import RED_CELL_MICRONS
from training.datasets.labels import Labels
from training.simulator.fields import FieldConfig, simulate_field


def test_a_field_is_deterministic_and_to_scale():
    config = FieldConfig(width=500, height=400, cell_diameter=45, macrophages=1, amastigotes_each=6)
    first, second = (simulate_field(np.random.default_rng(5), config) for _ in range(2))
    assert np.array_equal(first.rgb, second.rgb)
    labels = Labels.from_annotations(first.annotations)
    for name, microns in (("red_cell", RED_CELL_MICRONS), ("leishmania", 3.5)):
        xyxy = labels.select_confirmed(name).xyxy
        assert np.median(xyxy[:, 2:] - xyxy[:, :2]) * RED_CELL_MICRONS / 45 == pytest.approx(microns, abs=0.8)
