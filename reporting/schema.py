"""The report's JSON schema. A figure that was not assessed is null.

A signed report is stored as JSON and must render the same in every later release. A new key needs a default, and any
change to what a format shows needs a new SCHEMA_VERSION, with the previous output kept for older reports.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from models.rejections import RejectionCode
from models.results import ScaleSource
from models.taxonomy import AttributeValue, Organism, Plasmodium, Preparation, SpeciesCall, SpecimenType, Stage
from reporting import version_1
from reporting.specimen import Status

Outcome = Literal["detected", "inconclusive", "not_seen", "not_assessable"]
ReviewStatus = Literal["preliminary", "final", "corrected"]
Verdict = Literal["accepted", "rejected", "added"]
MalariaSpecies = Literal[SpeciesCall, "mixed", "undetermined"]
Grade = Literal["0", "1+", "2+", "3+", "4+", "5+", "6+"]

SCHEMA_VERSION = 2
RED_CELLS_PER_MICROLITRE = 5_000_000
HIGH_DENSITY_PERCENT = 5
NOTICE = "smearscope supports a microscopist's decision. It is not a certified medical device."


class AttributeCall(BaseModel):
    value: AttributeValue = Field(examples=["C-shaped"])
    probabilities: dict[str, float] = Field(
        examples=[{"straight": 0.02, "C-shaped": 0.91, "S-shaped": 0.07, "round": 0.0}]
    )


class Detection(BaseModel):
    id: str = Field(description="The field's number and the detection's, both from 1.", examples=["1-1"])
    organism: Organism = Field(examples=["trypanosoma_brucei"])
    species_uncertain: bool = Field(description="Only the genus of a trypanosome is reported.", examples=[False])
    box: tuple[float, float, float, float] = Field(
        description="x0, y0, x1, y1 in pixels of the upright original. For plasmodium, the infected red cell.",
        examples=[[412.5, 230.1, 598.0, 371.4]],
    )
    confidence: float = Field(
        description="From 0 to 1: a score for plasmodium, and a calibrated probability for the others.", examples=[0.88]
    )
    counted: bool = Field(description="False if it is a near miss or was rejected. Only min_confidence lists those.")
    review: Verdict | None = Field(None, description="Null until a reviewer has decided.", examples=[None])
    species: Plasmodium | None = Field(None, description="For plasmodium, where a reviewer named it.", examples=[None])
    label: str = Field(description="A short caption.", examples=["T. brucei"])
    description: str = Field(
        examples=[
            "Trypanosoma brucei trypomastigote, showing an elongated body, a C-shaped curve, two chromatin dots "
            "and a visible flagellum."
        ]
    )
    stage: Stage | None = Field(description="For plasmodium, unless the stage is doubtful.", examples=[None])
    form: str | None = Field(
        None, description="Amastigote, promastigote or trypomastigote.", examples=["trypomastigote"]
    )
    size_microns: tuple[float, float] | None = Field(
        description="The box's longer and shorter side, where the scale is known.", examples=[[21.7, 16.5]]
    )
    heat_map_peak: tuple[float, float] | None = Field(
        description="For plasmodium, the x and y at which Grad-CAM peaks.", examples=[None]
    )
    morphology: dict[str, AttributeCall] | None = Field(description="For Leishmania and trypanosomes.")
    morphology_vector: list[int] | None = Field(
        description="The index of each attribute's value, in the order of `morphology`.", examples=[[1, 1, 2, 1, 1]]
    )


class ImageReport(BaseModel):
    filename: str = Field(examples=["field-01.jpg"])
    status: Status = Field(examples=["done"])
    width: int | None = Field(None, examples=[1280])
    height: int | None = Field(None, examples=[960])
    preparation: Preparation | None = Field(None, description="Null if the field was rejected.", examples=["thin"])
    assessable: bool | None = Field(None, description="Whether the field counts. Null until it has been examined.")
    reason: str | None = Field(None, description="Why the field does not count.", examples=[None])
    rejection_code: RejectionCode | None = Field(None, description="Null unless it was rejected.", examples=[None])
    note: str | None = Field(None, examples=[None])
    summary: str = Field("", description="The field's state, in words.", examples=["thin film, 152 red cells"])
    microns_per_pixel: float | None = Field(None, examples=[0.117])
    scale_source: ScaleSource | None = Field(None, description="Null where the scale is not known.")
    red_cells: int | None = Field(None, examples=[152])
    white_cells: int | None = Field(None, examples=[1])
    platelets: int | None = Field(None, examples=[6])
    detections: list[Detection] = []


class OrganismResult(BaseModel):
    title: str = Field(description="The organism group's display name.")
    outcome: Outcome | None = Field(description="Null until every field has been examined.")
    conclusion: str = Field(description="The outcome and its grounds, in words.")
    details: list[str] = Field([], description="The figures, as sentences.")
    suggestion: str | None = Field(None, description="For the reviewer. It is not a result.", examples=[None])
    to_review: list[str] = Field(description="When inconclusive, the ids of the flagged detections.", examples=[[]])


class MalariaResult(OrganismResult):
    red_cells: int | None = Field(None, description="Includes the infected ones.", examples=[1520])
    infected_cells: int | None = Field(None, examples=[20])
    asexual_cells: int | None = Field(None, description="Includes cells of doubtful stage.", examples=[19])
    gametocytes: int | None = Field(None, examples=[1])
    stages: list[Stage] = Field([], description="Those of the infected cells.", examples=[["ring", "gametocyte"]])
    parasitaemia_percent: float | None = Field(None, description="Asexual cells per 100 red cells.", examples=[1.25])
    parasitaemia_interval: tuple[float, float] | None = Field(
        None, description="The 95% Wilson interval. It covers sampling error only.", examples=[[0.802, 1.944]]
    )
    parasites_per_microlitre: int | None = Field(
        None, description=f"Assumes {RED_CELLS_PER_MICROLITRE:,} red cells per microlitre.", examples=[62000]
    )
    high_density: bool | None = Field(
        None, description=f"Detected, at a parasitaemia of {HIGH_DENSITY_PERCENT}% or more.", examples=[False]
    )
    ruled_out_per_microlitre: int | None = Field(
        None, description="When not_seen, the density at which 95% of such searches flag a cell.", examples=[None]
    )
    species: MalariaSpecies = Field("undetermined", examples=["undetermined"])
    named_species: list[Plasmodium] = Field([], description="Those that a reviewer named.", examples=[[]])
    species_ranking: dict[Plasmodium, float] | None = Field(
        None, description="The model's probabilities, highest first. A suggestion, not a result.", examples=[None]
    )


class ParasiteResult(OrganismResult):
    """The result of any organism group but malaria."""

    count: int | None = Field(examples=[1])
    species: str | None = Field(
        None, description="An epithet or `undetermined`. Null if the model names only the genus.", examples=["brucei"]
    )
    ruled_out_per_100_fields: float | None = Field(
        None, description="When not_seen, the density at which 95% of such searches flag a parasite.", examples=[None]
    )
    amastigotes_per_field: float | None = Field(None, description="For Leishmania in tissue.", examples=[None])
    grade: Grade | None = Field(None, description="Null unless enough tissue fields support it.", examples=[None])


class Report(BaseModel):
    """Each organism group's result is under its key."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ParasiteResult] = Field(init=False)

    id: str = Field(examples=["6f1c0c1de0a34f6e9d0b5a7f3c2e8b41"])
    schema_version: int = Field(description="That of the release that built the report.", examples=[SCHEMA_VERSION])
    status: Status = Field(description="`failed` means that every field failed.", examples=["done"])
    specimen_id: str | None = Field(examples=["2027-00412"])
    patient_id: str | None = Field(None, examples=[None])
    order_id: str | None = Field(None, examples=[None])
    specimen_type: SpecimenType | None
    examined_as: SpecimenType | None = Field(description="`specimen_type`, or else the type of most fields.")
    urgent: bool = False
    received_at: datetime
    outcome: Outcome | None = Field(description="The highest-priority of the organisms' outcomes. Null until done.")
    review_status: ReviewStatus = "preliminary"
    revision: int = Field(0, description="How many reviews there have been. At 0 it is the model's own.")
    signed_by: str | None = Field(None, examples=[None])
    signed_at: datetime | None = Field(None, examples=[None])
    comment: str | None = Field(None, description="The reviewer's.", examples=[None])
    complete: bool = Field(description="Every field has been examined, and none failed.")
    model_version: str | None = Field(examples=["20270102-1a2b3c4d"])
    device: str | None = Field(examples=["cpu"])
    malaria: MalariaResult
    leishmania: ParasiteResult
    trypanosoma: ParasiteResult
    images: list[ImageReport]
    notice: str = NOTICE
    text: str = Field("", description="The report as plain text.")

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, stored: Any) -> Any:
        is_version_1 = isinstance(stored, dict) and "schema_version" not in stored
        return version_1.migrate_report(stored) if is_version_1 else stored

    @property
    def results(self) -> dict[str, MalariaResult | ParasiteResult]:
        """By group key. A signed report has those of the release that built it."""
        return {key: value for key, value in self if isinstance(value, MalariaResult | ParasiteResult)}

    @property
    def counted_field_count(self) -> int:
        return sum(bool(image.assessable) for image in self.images)

    @property
    def detections(self) -> list[Detection]:
        return [detection for image in self.images for detection in image.detections]

    @property
    def is_finished(self) -> bool:
        return self.status in ("done", "failed")
