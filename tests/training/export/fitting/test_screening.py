import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models.bundle.parameters import ScreeningStage
from tests.training.export.factories import make_fitting_input, make_raw_cells
from training.export.fitting.screening import fit_screening_cascade


def fit_thresholds(cells, stage_count):
    fitting_input = make_fitting_input(cells=cells)
    stages = [ScreeningStage(network=name, score_threshold=0.02) for name in ("cells", "suspects")[:stage_count]]
    fitting_input.bundle.manifest.parameters.screening = stages
    return [stage.score_threshold for stage in fit_screening_cascade(fitting_input)]


@settings(max_examples=20)
@given(st.integers(1, 1500), st.integers(1, 2), st.floats(0.2, 8), st.integers(0, 9))
def test_the_cascade_keeps_99_5_percent_of_flagged_cells(cell_count, stage_count, exponent, seed):
    scores = np.random.default_rng(seed).random((cell_count, 2)) ** exponent
    thresholds = fit_thresholds(make_raw_cells(cell_count, malaria_score=0.9, screening_scores=scores), stage_count)
    assert (scores[:, :stage_count] >= thresholds).all(axis=1).mean() >= 0.995


def test_healthy_cells_do_not_lower_the_threshold():
    is_flagged = np.arange(1000) < 400
    scores = np.where(is_flagged, 0.2, 0.001)[:, None]
    assert fit_thresholds(make_raw_cells(1000, malaria_score=is_flagged * 1.0, screening_scores=scores), 1) == [0.1]


def test_few_flagged_cells_do_not_raise_the_threshold():
    assert fit_thresholds(make_raw_cells(50, malaria_score=0.9), 1) == [0.02]
