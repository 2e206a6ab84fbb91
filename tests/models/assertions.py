"""Comparisons of field results, and the simulated field that they are tested on."""

import numpy as np
import pytest

from harness.images import get_simulated_field
from models.box_ops import get_box_centers
from models.taxonomy import GROUP_OF

REFERENCE_CELL_DIAMETER = 56


def get_reference_field(seed=4):
    """Return an 800x640 RGB array with four infected cells and one trypanosome."""
    config = {"infected_cells": 4, "t_brucei": 1, "coverage": 0.3, "clutter": 0}
    return get_simulated_field(seed, width=800, height=640, cell_diameter=REFERENCE_CELL_DIAMETER, **config)[0]


def get_positives(result):
    return [candidate for candidate in result.candidates if result.calibration.is_above_threshold(candidate)]


def get_positive_boxes(result, *organisms):
    """Return the boxes above the threshold, for `organisms` or else for all organisms."""
    boxes = [candidate.box for candidate in get_positives(result) if candidate.organism in organisms or not organisms]
    return np.array(boxes).reshape(-1, 4)


def assert_results_match(actual, expected, transform=lambda centers: centers, max_distance=12):
    """`transform` maps the box centers of `expected` to the coordinates of `actual`."""
    assert actual.rejection_code is None
    assert actual.red_cells == pytest.approx(expected.red_cells, rel=0.05)
    actual_groups, expected_groups = (
        [GROUP_OF[candidate.organism] for candidate in get_positives(result)] for result in (actual, expected)
    )
    assert sorted(actual_groups) == sorted(expected_groups)
    actual_centers, expected_centers = (get_box_centers(get_positive_boxes(result)) for result in (actual, expected))
    distances = np.linalg.norm(transform(expected_centers)[:, None] - actual_centers, axis=2)
    assert [actual_groups[index] for index in distances.argmin(axis=1)] == expected_groups
    assert distances.min(axis=1).max() < max_distance
