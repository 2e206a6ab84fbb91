"""Simulated tissue and culture fields, rendered once and prepared as the real training fields are."""

from dataclasses import replace

import numpy as np

from models.box_ops import get_box_centers, get_box_sizes
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.stain import TYPICAL_DENSITY
from training.datasets.fields import SIMULATED, Field, prepare_simulated_field
from training.datasets.labels import Labels
from training.simulator.culture import sample_culture_config, simulate_culture_field
from training.simulator.tissue import sample_tissue_config, simulate_tissue_field
from training.workspace import Workspace, map_in_processes

TISSUE, CULTURE = "simulated-tissue", "simulated-culture"
_FIELD_SIZE = 360
_INFECTED_PROBABILITY = 0.72


def load_tissue_fields(workspace: Workspace, by_source: dict[str, list[Field]]) -> dict[str, list[Field]]:
    """Return the TISSUE and CULTURE fields, in proportion to the simulated blood fields of `by_source`."""
    count = max(4, len(by_source.get(SIMULATED, ())))
    return {
        TISSUE: workspace.load_or_build(TISSUE, lambda: map_in_processes(_simulate_tissue, range(2 * count), TISSUE)),
        CULTURE: workspace.load_or_build(
            CULTURE, lambda: map_in_processes(_simulate_culture, range(count // 2), CULTURE)
        ),
    }


def _simulate_tissue(seed: int) -> Field:
    rng = np.random.default_rng([4, seed])
    config = sample_tissue_config(rng, _FIELD_SIZE, _FIELD_SIZE, CELL_DIAMETER, rng.random() < _INFECTED_PROBABILITY)
    field = prepare_simulated_field(simulate_tissue_field(rng, config))
    is_underneath = field.labels.is_any("red_cell", "platelet")
    underneath = ignore_occluded(field.labels[is_underneath], field.labels.select_confirmed("white_cell"))
    field = replace(field, source=TISSUE, labels=underneath + field.labels[~is_underneath])
    # The tissue pipeline normalizes by TYPICAL_DENSITY, and the thin pipeline by the red cells' own density.
    return (
        field if rng.random() < config.red_cell_coverage else replace(field, cell_density=np.full(3, TYPICAL_DENSITY))
    )


def _simulate_culture(seed: int) -> Field:
    """Most are empty backgrounds, since the samplers paste promastigotes onto them."""
    rng = np.random.default_rng([5, seed])
    config = sample_culture_config(rng, _FIELD_SIZE, _FIELD_SIZE, CELL_DIAMETER, infected=False)
    if rng.random() < 0.25:
        config = replace(config, rosette_count=int(rng.integers(2)), pair_count=int(rng.integers(1, 4)))
    return replace(prepare_simulated_field(simulate_culture_field(rng, config)), source=CULTURE)


def ignore_occluded(labels: Labels, occluders: Labels) -> Labels:
    """Turn each of `labels` whose center lies in the ellipse of one of `occluders` into an ignore box."""
    radii = get_box_sizes(occluders.xyxy) / 2
    offsets = (get_box_centers(labels.xyxy)[:, None] - get_box_centers(occluders.xyxy)) / radii
    return replace(labels, ignore=labels.ignore | (np.linalg.norm(offsets, axis=2) < 1).any(axis=1))
