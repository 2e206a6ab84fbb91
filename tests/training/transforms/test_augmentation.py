import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from training.transforms.augmentation import recolor_cells


@given(st.integers(0, 10**6))
def test_recoloring_a_dark_smear_keeps_its_color_variation_in_proportion(seed):
    cell_density = np.array([1.3, 1.2, 0.8])
    density = (cell_density + np.array([[[0, 0, 0], [0.25, -0.1, -0.25]]])).astype(np.float32)
    recolored, new_cell_density = recolor_cells(np.random.default_rng(seed), density, cell_density)
    np.testing.assert_allclose(recolored[0, 0], new_cell_density, atol=1e-4)
    assert np.abs(recolored[0, 1] - recolored[0, 0]).max() < 0.55 * new_cell_density.mean()
