"""The predictors' parameters that `smearscope-train export` fits to a bundle's weights."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from models.taxonomy import Stage

Probability = Annotated[float, Field(ge=0, le=1)]
NetworkName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class StrictModel(BaseModel):
    """Rejects unknown keys, so that a misspelled edit of a manifest is not ignored."""

    model_config = ConfigDict(extra="forbid")


class DetectorParameters(StrictModel):
    cell_candidate_threshold: Probability
    """Minimum score of a cell that is classified. It is low because a mature parasite resembles no blood cell."""
    cell_count_threshold: Probability
    """Minimum score of a cell that is counted."""


class ScreeningStage(StrictModel):
    network: NetworkName
    score_threshold: Probability
    """Minimum score of a cell that goes on to the next stage, or from the last stage to the malaria classifier."""


class TtaStep(StrictModel):
    """A test-time augmentation, applied to cells whose mean score so far is in [min_score, max_score]."""

    quarter_turns: int = Field(ge=1, le=3)
    min_score: Probability
    max_score: Probability


class MalariaParameters(StrictModel):
    tta_steps: list[TtaStep]
    stage_thresholds: dict[Stage, Probability]
    """Minimum probability at which each stage is reported."""
    high_precision_threshold: Probability
    """Minimum score of an infected cell that suppresses an overlapping low-confidence kinetoplastid."""


class KinetoplastidParameters(StrictModel):
    proposal_threshold: Probability
    """Minimum detector score of a box that goes to the classifier."""
    ensemble_weight: Probability
    """Weight of the classifier's logit. The detector's logit has the remainder."""
    detector_box_weights: dict[str, Probability]
    """For each organism, the weight of the detector's box. The classifier's box has the remainder."""


class Parameters(StrictModel):
    """Except for `screening`, each attribute has the name of its network."""

    detector: DetectorParameters
    screening: list[ScreeningStage]
    malaria: MalariaParameters
    kinetoplastids: KinetoplastidParameters
