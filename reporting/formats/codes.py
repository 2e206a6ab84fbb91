"""The default codes of HL7 and FHIR observations, and a site's overrides of them."""

from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from models.taxonomy import LOCAL, LOINC, ORGANISM_GROUPS, SNOMED, Coding, OrganismGroup
from reporting.schema import Grade
from reporting.specimen import SingleLineText


class Code(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    code: SingleLineText
    display: SingleLineText
    system: SingleLineText = LOCAL


def get_genus_code_key(group: OrganismGroup) -> str:
    return f"{group.genus.key.removesuffix('_sp')}_sp"


def _iter_group_codings(group: OrganismGroup) -> Iterator[tuple[str, Coding]]:
    key, title, prefix = group.key, group.title, group.key.upper()
    yield key, group.test_coding
    if group.smear_test_coding:
        yield f"smear_{key}", group.smear_test_coding
    yield get_genus_code_key(group), group.genus.coding
    yield from ((epithet, taxon.coding) for epithet, taxon in group.species.items())
    yield f"{key}_ruled_out", Coding(LOCAL, f"{prefix}-LIMIT", f"{title} detection limit of this examination")
    if group.is_graded:
        yield f"{key}_per_field", Coding(LOCAL, f"{prefix}-PER-FIELD", f"{title} amastigotes per field")
        yield f"{key}_grade", Coding(LOCAL, f"{prefix}-GRADE", f"{title} amastigote grade")


_CODINGS = {
    "report": Coding(LOINC, "17784-0", "Parasite identified in Blood by Light microscopy"),
    "parasites": Coding(LOINC, "91900-1", "Parasite [Presence] in Blood by Light microscopy"),
    "malaria_species": Coding(LOINC, "32206-5", "Plasmodium sp identified in Blood by Light microscopy"),
    "malaria_stage": Coding(LOINC, "41451-6", "Plasmodium stage [Identifier] in Blood by Light microscopy"),
    "parasitaemia": Coding(LOINC, "53556-7", "Erythrocytes.Plasmodium sp infected/100 erythrocytes in Blood"),
    "detected": Coding(SNOMED, "260373001", "Detected"),
    "not_seen": Coding(SNOMED, "260415000", "Not detected"),
    "inconclusive": Coding(SNOMED, "419984006", "Inconclusive"),
    "falciparum": Coding(SNOMED, "30020004", "Plasmodium falciparum"),
    "vivax": Coding(SNOMED, "74746009", "Plasmodium vivax"),
    "ovale": Coding(SNOMED, "18508006", "Plasmodium ovale"),
    "malariae": Coding(SNOMED, "56395006", "Plasmodium malariae"),
    "trophozoite": Coding(SNOMED, "608934005", "Genus Plasmodium trophozoite"),
    "schizont": Coding(SNOMED, "699552009", "Genus Plasmodium schizont"),
    "gametocyte": Coding(SNOMED, "608962003", "Genus Plasmodium gametocyte"),
    "blood": Coding(SNOMED, "119297000", "Blood specimen"),
    "smear": Coding(SNOMED, "258433009", "Smear specimen"),
    # No standard code has been verified for the local ones.
    "smear_report": Coding(LOCAL, "SMEAR", "Parasite identified in Smear by Light microscopy"),
    "smear_parasites": Coding(LOCAL, "SMEAR-PAR", "Parasite presence in Smear by Light microscopy"),
    "malaria_density": Coding(LOCAL, "MAL-DENSITY", "Asexual Plasmodium parasites per microlitre, estimated"),
    "red_cells": Coding(LOCAL, "RBC-EXAMINED", "Red cells examined"),
    "non_falciparum": Coding(LOCAL, "NON-FALCIPARUM", "Plasmodium other than falciparum; mixed infection not excluded"),
    "mixed": Coding(LOCAL, "MIXED", "Mixed Plasmodium infection"),
    "ring": Coding(LOCAL, "RING", "Plasmodium ring form"),
    **{f"grade_{grade[0]}": Coding(LOCAL, f"GRADE-{grade[0]}", f"Grade {grade}") for grade in get_args(Grade)},
    **{key: coding for group in ORGANISM_GROUPS for key, coding in _iter_group_codings(group)},
}
DEFAULT_CODES = {key: Code(**coding._asdict()) for key, coding in _CODINGS.items()}


class SiteConfig(BaseModel):
    """A site's message settings."""

    model_config = ConfigDict(extra="forbid")

    sending_facility: SingleLineText = "smearscope"
    receiving_application: SingleLineText | None = None
    receiving_facility: SingleLineText | None = None
    plain_values: bool = Field(False, description="HL7 values as text, for a LIMS that does not parse components.")
    codes: dict[str, Code] = {}

    @field_validator("codes")
    @classmethod
    def _validate_code_keys(cls, codes: dict[str, Code]) -> dict[str, Code]:
        if unknown_keys := codes.keys() - DEFAULT_CODES.keys():
            raise ValueError(f"{unknown_keys.pop()} is none of {', '.join(DEFAULT_CODES)}")
        return codes

    def get_code(self, key: str) -> Code:
        return self.codes.get(key, DEFAULT_CODES[key])
