import numpy as np

from training.simulator.culture import CultureConfig, simulate_culture_field


def test_every_promastigote_is_labelled_as_mature_leishmania():
    config = CultureConfig(400, 300, 28, promastigote_count=5, pair_count=2, debris_density=0)
    annotations = simulate_culture_field(np.random.default_rng(0), config).annotations
    labels = [(annotation.category, annotation.attributes["development_stage"]) for annotation in annotations]
    assert labels == [("leishmania", "mature")] * 9
