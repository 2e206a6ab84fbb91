"""The thresholds and error rates that were fitted to a bundle's weights."""

import math
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from models.taxonomy import GROUP_OF, Group, SpeciesCall
from models.types import Array

if TYPE_CHECKING:
    from models.results import Candidate


class FalsePositiveRate(BaseModel):
    confidence: float = Field(gt=0, le=1)
    rate: float = Field(gt=0)
    """False positives at or above `confidence`: per red cell for malaria, otherwise per square millimetre."""
    per_near_miss: float = Field(0, ge=0)
    """The same false positives, for each candidate on the slide that is below the threshold."""
    per_control: float = Field(0, ge=0)
    """The same false positives, for each negative control on the slide that reaches `confidence`.

    It is 0 until it is fitted, because an overestimate makes light infections inconclusive.
    """


class OperatingPoint(BaseModel):
    threshold: float = Field(gt=0, le=1)
    false_positive_rates: list[FalsePositiveRate] = Field(min_length=1)
    dispersion: float = Field(2, gt=0)
    """The negative binomial shape of false positives per slide. Smaller values mean more clustering."""
    recall: float = Field(0.5, gt=0, le=1)
    species_threshold: float = Field(0.75, ge=0, le=1)
    """Minimum `species_certainty` at which a species is named. The default is that of format 2 bundles."""
    slope: float = Field(1, gt=0)
    intercept: float = 0

    def calibrate_score(self, score: Array) -> Array:
        """Apply Platt scaling to a network's `score`."""
        odds = (score / (1 - score).clip(1e-6)) ** self.slope * math.exp(self.intercept)
        return odds / (1 + odds)


class Calibration(BaseModel):
    """For one preparation."""

    operating_points: dict[Group, OperatingPoint]
    species_calls: dict[SpeciesCall, float] = {}
    """The Plasmodium species calls that passed the release check, each with its minimum support."""

    def is_above_threshold(self, candidate: "Candidate") -> bool:
        return candidate.confidence >= self.operating_points[GROUP_OF[candidate.organism]].threshold
