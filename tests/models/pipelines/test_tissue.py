import numpy as np
import pytest

from harness.images import encode_image
from models.taxonomy import RED_CELL_MICRONS
from training.simulator.amastigotes import draw_amastigote
from training.simulator.fields import FieldConfig, simulate_field
from training.simulator.kinetoplastids import PROMASTIGOTE, Anatomy, draw_flagellate

CELL_DIAMETER = 36
PIXELS_PER_MICRON = CELL_DIAMETER / RED_CELL_MICRONS
LOW_RECALL = pytest.mark.xfail(strict=True, reason="the shipped weights find about 90% of crowded promastigotes")


def draw_promastigote(rng, pixels_per_micron):
    return draw_flagellate(
        rng,
        PROMASTIGOTE,
        pixels_per_micron,
        Anatomy("straight", 2, True, True),
    )


@pytest.mark.parametrize(
    ("specimen_type", "draw", "spacing"),
    [pytest.param("culture", draw_promastigote, 74, marks=LOW_RECALL), ("tissue", draw_amastigote, 30)],
)
def test_240_parasites_in_one_tile_are_counted_within_5_percent(analyzer, specimen_type, draw, spacing):
    rng = np.random.default_rng(0)
    positions = (np.mgrid[:16, :15].reshape(2, -1).T + 1) * spacing
    sprites = [(draw(rng, PIXELS_PER_MICRON), position) for position in positions]
    config = FieldConfig(17 * spacing, 16 * spacing, CELL_DIAMETER, coverage=0, clutter=0, white_cells=0)
    data = encode_image(simulate_field(rng, config, sprites).rgb)
    result = analyzer.analyze(data, "dense.jpg", 1 / PIXELS_PER_MICRON, specimen_type)
    assert sum(map(result.calibration.is_above_threshold, result.candidates)) == pytest.approx(240, rel=0.05)
