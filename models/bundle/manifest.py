"""The manifest of a model bundle: everything that is specific to one set of weights."""

import hashlib
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from models.bundle.calibration import Calibration
from models.bundle.parameters import NetworkName, Parameters, StrictModel
from models.taxonomy import (
    ATTRIBUTES,
    BLOOD_CELLS,
    GROUP_OF,
    KINETOPLASTIDS,
    PLASMODIA,
    STAGES,
    AttributeValue,
    Kinetoplastid,
    Plasmodium,
    Preparation,
    Stage,
)

REQUIRED_NETWORKS = ("survey", "detector", "malaria", "kinetoplastids", "cutouts")
"""A bundle also has the networks of its screening cascade."""
ANALYZED_PREPARATIONS: tuple[Preparation, ...] = ("thin", "tissue", "culture")


class ClassLists(StrictModel):
    """The classes of the networks' outputs, in output order. They may be a subset of the taxonomy."""

    blood_cells: list[str]
    kinetoplastids: list[Kinetoplastid] = Field(min_length=1)
    stages: list[Stage] = Field(min_length=1)
    plasmodia: list[Plasmodium] = Field(min_length=1)
    attributes: dict[str, list[AttributeValue]] = Field(min_length=1)

    @classmethod
    def from_taxonomy(cls) -> Self:
        """Return the class lists of networks that this release trains."""
        return cls(
            blood_cells=list(BLOOD_CELLS),
            kinetoplastids=list(KINETOPLASTIDS),
            stages=list(STAGES),
            plasmodia=list(PLASMODIA),
            attributes={attribute.name: attribute.values for attribute in ATTRIBUTES},
        )

    @model_validator(mode="after")
    def _validate_classes_are_known(self) -> Self:
        known_values = {attribute.name: attribute.values for attribute in ATTRIBUTES}
        unknown = [name for name in self.blood_cells if name not in BLOOD_CELLS] + [
            f"{name}={value}"
            for name, values in self.attributes.items()
            for value in values
            if value not in known_values.get(name, ())
        ]
        if unknown:
            raise ValueError(f"this release has no class {unknown[0]}")
        return self


class Manifest(StrictModel):
    format: Literal[3]
    export_date: str = Field(pattern=r"^\d{8}$")
    """YYYYMMDD."""
    sha256: dict[NetworkName, str]
    int8_sha256: dict[NetworkName, str] = Field(default_factory=dict)
    trainable_sha256: dict[NetworkName, str] = Field(default_factory=dict)
    classes: ClassLists
    parameters: Parameters
    calibration: dict[Preparation, Calibration]
    training: dict[str, Any]
    """Provenance: how each network was trained, and on which sources."""
    measured: dict[str, Any] = Field(default_factory=dict)

    @property
    def version(self) -> str:
        """The `model_version` of results: the export date and a hash of everything that can change a result."""
        # Without defaults, an optional key that a later release adds does not change this bundle's version.
        content = self.model_dump_json(exclude={"trainable_sha256", "training", "measured"}, exclude_defaults=True)
        return f"{self.export_date}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    @model_validator(mode="after")
    def _validate_completeness(self) -> Self:
        networks = [*REQUIRED_NETWORKS, *(stage.network for stage in self.parameters.screening)]
        _require_keys("sha256", self.sha256, networks)
        _require_keys("stage_thresholds", self.parameters.malaria.stage_thresholds, self.classes.stages)
        box_weights = self.parameters.kinetoplastids.detector_box_weights
        _require_keys("detector_box_weights", box_weights, self.classes.kinetoplastids)
        _require_keys("calibration", self.calibration, list(ANALYZED_PREPARATIONS))
        groups = ["malaria", *(GROUP_OF[organism] for organism in self.classes.kinetoplastids)]
        for preparation in ANALYZED_PREPARATIONS:
            _require_keys(f"calibration.{preparation}", self.calibration[preparation].operating_points, groups)
        return self


def _require_keys(name: str, mapping: dict[Any, Any], keys: list[Any]) -> None:
    if missing := [key for key in keys if key not in mapping]:
        raise ValueError(f"{name} has no entry for {missing[0]}")
