import numpy as np
import pytest

from models.box_ops import boxes_contain_points, get_box_centers
from training.datasets.labels import Labels
from training.simulator.tissue import TissueConfig, sample_tissue_config, simulate_tissue_field


@pytest.mark.parametrize("cell_diameter", [8, 40, 150])
@pytest.mark.parametrize("seed", range(3))
def test_an_uninfected_field_has_host_cells_and_no_parasite(seed, cell_diameter):
    rng = np.random.default_rng(seed)
    field = simulate_tissue_field(rng, sample_tissue_config(rng, 240, 180, cell_diameter, infected=False))
    categories = {annotation.category for annotation in field.annotations}
    assert field.rgb.shape == (180, 240, 3)
    assert "white_cell" in categories
    assert "leishmania" not in categories


def test_intracellular_amastigotes_lie_in_their_macrophages():
    config = TissueConfig(400, 400, 32, nucleus_density=0, amastigotes_per_macrophage=20)
    labels = Labels.from_annotations(simulate_tissue_field(np.random.default_rng(0), config).annotations)
    centers = get_box_centers(labels.select_confirmed("leishmania").xyxy)
    assert len(centers) >= 10
    assert boxes_contain_points(labels.select_confirmed("white_cell").xyxy, centers).any(axis=0).all()
