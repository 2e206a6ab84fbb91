"""The real cells that crops are cut from, with their sampling weights."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from models.preprocess.cell_crops import CELL_DIAMETER
from models.types import Array
from training.datasets.cell_index import FieldCells
from training.datasets.fields import SIMULATED, Field
from training.datasets.labels import Labels

_MISSED_PARASITE_SCORE = 0.93


@dataclass(frozen=True)
class Cell:
    field: Field
    xy: Array
    parasite: Labels | None = None
    may_be_mislabelled: bool = False


class WeightedPool:
    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self._cumulative_weights = np.zeros(1)

    def add(self, cells: list[Cell], weights: Array, total_weight: float) -> None:
        if weights.sum() > 0:
            self.cells += cells
            added = self._cumulative_weights[-1] + np.cumsum(weights, dtype=float) * total_weight / weights.sum()
            self._cumulative_weights = np.concatenate([self._cumulative_weights, added])

    def sample(self, rng: Generator) -> Cell:
        position = rng.random() * self._cumulative_weights[-1]
        return self.cells[np.searchsorted(self._cumulative_weights, position, "right") - 1]


class CellPools:
    """`hosts` are plain red cells, onto which parasites and artefacts are pasted."""

    def __init__(self) -> None:
        self.healthy, self.hosts, self.infected = WeightedPool(), WeightedPool(), WeightedPool()

    def add_source(self, fields: list[Field], cells: list[FieldCells], scores: list[Array] | None) -> None:
        """`scores` are an earlier network's, for each field's healthy cells."""
        is_real = fields[0].source != SIMULATED
        self._add_infected(fields, cells, is_real)
        infected_groups = {field.group for field, each in zip(fields, cells, strict=True) if len(each.parasites)}
        healthy = [
            Cell(field, xy, None, is_real and field.group in infected_groups)
            for field, each in zip(fields, cells, strict=True)
            for xy in each.healthy_xy
        ]
        if not healthy:
            return
        spot_contrast, darkness, is_red_cell = (
            np.concatenate([getattr(each, name) for each in cells])
            for name in ("spot_contrast", "darkness", "is_red_cell")
        )
        score = np.concatenate(scores) if scores else np.zeros(len(healthy))
        spot_rank, darkness_rank = (values.argsort().argsort() / len(healthy) for values in (spot_contrast, darkness))
        weights = 1 + 25 * np.maximum(spot_rank, darkness_rank) ** 25 + 200 * score
        # On an infected slide, the hardest "healthy" cells are often parasites that the labellers missed.
        is_noisy = np.array([cell.may_be_mislabelled for cell in healthy])
        weights *= np.where(is_noisy, 0.45 * (score < _MISSED_PARASITE_SCORE), 1)
        clean_bonus = 1.6 if infected_groups and not is_noisy.all() else 1
        self.healthy.add(healthy, weights, len(healthy) ** 0.3 * (clean_bonus if is_real else 0.25))
        border_distance = np.concatenate(
            [
                np.minimum(each.healthy_xy, field.flat.shape[1::-1] - each.healthy_xy).min(axis=1)
                for field, each in zip(fields, cells, strict=True)
            ]
        )
        is_plain = is_red_cell & (border_distance > 0.4 * CELL_DIAMETER) & (spot_rank < 0.85) & (score < 0.1)
        self.hosts.add(healthy, is_plain * (0.5 + (darkness > 0.5)) + 1e-9, len(healthy) ** 0.05)

    def _add_infected(self, fields: list[Field], cells: list[FieldCells], is_real: bool) -> None:
        infected = [
            Cell(field, xy, each.parasites[np.array([row])], is_real)
            for field, each in zip(fields, cells, strict=True)
            for row, xy in enumerate(each.infected_xy)
        ]
        # Each patient and stage is a stratum, so that one heavy infection does not dominate its source.
        strata = [(cell.field.group, int(cell.parasite.stage[0])) for cell in infected if cell.parasite]
        counts = Counter(strata)
        weights = np.array([counts[stratum] ** -0.4 for stratum in strata])
        self.infected.add(infected, weights, len(infected) ** 0.5 * (1 if is_real else 0.03))
