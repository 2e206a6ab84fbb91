import numpy as np

from tests.training.export.factories import make_box_row, make_fitting_input, make_raw_cells
from training.datasets.labels import Annotation
from training.export.fitting.detector import fit_detector_parameters


def test_without_labels_the_initial_parameters_are_kept():
    fitting_input = make_fitting_input(cells=make_raw_cells(10))
    assert fit_detector_parameters(fitting_input) == fitting_input.bundle.manifest.parameters.detector


def test_the_count_threshold_follows_labelled_cells_and_ignores_unlabelled_ones():
    cells = make_raw_cells(300, confidence=np.repeat([0.8, 0.4, 0.1], [190, 10, 100]))
    annotations = [Annotation("red_cell", box) for box in make_box_row(200)]
    assert fit_detector_parameters(make_fitting_input(annotations, cells)).cell_count_threshold == 0.3


def test_the_candidate_threshold_keeps_low_scoring_infected_cells():
    cells = make_raw_cells(205, confidence=np.repeat([0.7, 0.24], [200, 5]), malaria_score=1.0)
    annotations = [Annotation("infected_cell", box) for box in make_box_row(205)]
    assert fit_detector_parameters(make_fitting_input(annotations, cells)).cell_candidate_threshold == 0.12
