"""Negative controls, through the shipped networks."""

import numpy as np
import pytest

from harness.images import encode_image
from models.taxonomy import RED_CELL_MICRONS
from reporting.build import build_report
from reporting.specimen import FieldState, Specimen
from training.simulator.fields import FieldConfig, simulate_field
from training.simulator.plasmodium_variants import draw_thin_ring

CELL_DIAMETER = 48
SIZE = (960, 720)


def analyze_slide(analyzer, scattered_count, infected_count):
    """The scattered objects are drawn exactly as rings are, but fall on cells and glass alike."""
    states = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rings = [draw_thin_ring(rng, CELL_DIAMETER / RED_CELL_MICRONS) for _ in range(scattered_count)]
        config = FieldConfig(*SIZE, CELL_DIAMETER, clutter=3, infected_cells=infected_count, plasmodium="falciparum")
        field = simulate_field(rng, config, [(ring, rng.uniform(0, SIZE)) for ring in rings])
        result = analyzer.analyze(encode_image(field.rgb), "")
        states.append(FieldState(filename="", sha256=str(seed), status="done", findings=result))
    return build_report(Specimen(), states).malaria


@pytest.mark.parametrize("scattered_count", [25, 100])
def test_dirt_that_is_identical_to_rings_is_inconclusive(analyzer_with_controls, scattered_count):
    malaria = analyze_slide(analyzer_with_controls, scattered_count, infected_count=0)
    assert malaria.infected_cells >= 12
    assert (malaria.outcome, "slide is dirty" in malaria.conclusion) == ("inconclusive", True)


def test_as_many_parasites_that_lie_only_in_cells_are_detected(analyzer_with_controls):
    assert analyze_slide(analyzer_with_controls, scattered_count=0, infected_count=5).outcome == "detected"


@pytest.mark.xfail(strict=True, reason="the shipped bundle has no fitted per_control")
def test_the_shipped_bundle_does_not_report_dirt_as_malaria(analyzer):
    assert analyze_slide(analyzer, scattered_count=25, infected_count=0).outcome == "inconclusive"
