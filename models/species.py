"""Aggregates the infected cells of a specimen into one Plasmodium species."""

from collections.abc import Iterable, Mapping

import numpy as np

from models.results import Candidate
from models.taxonomy import PLASMODIA, Plasmodium, SpeciesCall


def rank_species(cells: Iterable[Candidate]) -> dict[Plasmodium, float]:
    """Return each species' probability in descending order, or an empty dict if no cell has species scores.

    Probabilities are averaged, not multiplied: the cells of one slide share its stain, so their errors correlate.
    """
    rows = [[cell.plasmodium.get(name, 0) for name in PLASMODIA] for cell in cells if cell.plasmodium]
    if not rows:
        return {}
    mean = np.mean(rows, axis=0)
    return {PLASMODIA[index]: round(float(mean[index]), 3) for index in np.argsort(-mean, kind="stable")}


def compute_species_support(cells: Iterable[Candidate]) -> dict[SpeciesCall, float]:
    """Return each call's mean probability, discounted for a small sample, with the most specific calls first."""
    scored_cells = [cell for cell in cells if cell.plasmodium]
    if not (ranking := rank_species(scored_cells)):
        return {}
    probabilities: dict[SpeciesCall, float] = dict(ranking.items())
    probabilities["non_falciparum"] = 1 - ranking["falciparum"]
    # Mature P. falciparum sequesters, so in blood a cell that resembles it is as likely P. malariae or P. knowlesi.
    probabilities["falciparum"] = float(np.mean([_get_falciparum_evidence(cell) for cell in scored_cells]))
    discount = len(scored_cells) / (len(scored_cells) + 1)
    return {call: probability * discount for call, probability in probabilities.items()}


def _get_falciparum_evidence(cell: Candidate) -> float:
    probability = (cell.plasmodium or {}).get("falciparum", 0)
    return probability if cell.stage in ("ring", "gametocyte") else min(probability, 0.5)


def call_species(cells: Iterable[Candidate], thresholds: Mapping[SpeciesCall, float]) -> SpeciesCall | None:
    """Return the most specific call whose support reaches its entry in `thresholds`."""
    support = compute_species_support(cells)
    return next((call for call, value in support.items() if value >= thresholds.get(call, np.inf)), None)
