import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.box_ops import get_box_centers
from training.simulator.canvas import Canvas, sample_palette
from training.simulator.plasmodium import Infection, draw_infection


@given(st.integers(0, 10**6))
def test_malaria_parasites_lie_on_their_host(seed):
    rng, center = np.random.default_rng(seed), np.full(2, 60)
    canvas, infection = (
        Canvas(np.zeros((120, 120, 3), np.float32), 45, sample_palette(rng, 0.3), 0.1),
        Infection.sample(rng),
    )
    boxes = np.array(draw_infection(rng, canvas, center, infection))
    assert np.linalg.norm(get_box_centers(boxes) - center, axis=1).max() < 0.55 * 45 * infection.enlargement
    assert all(canvas.density[int(y0) : int(y1), int(x0) : int(x1)].max() > 0.05 for x0, y0, x1, y1 in boxes)
