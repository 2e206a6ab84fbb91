"""The values that a review can set, for clients that build menus from them."""

from pydantic import BaseModel, Field

from models.taxonomy import ATTRIBUTES, GROUPS, ORGANISM_GROUPS, PLASMODIA, STAGES, AttributeValue, Preparation


class OrganismChoice(BaseModel):
    name: str
    short_name: str
    group: str = Field(description="The key of the report's result that counts it.")
    genus: str = Field(description="The organism that stands for it where its species is uncertain.")
    preparations: tuple[Preparation, ...] = Field(description="Those in which it can be counted.")
    has_morphology: bool
    size_microns: float = Field(description="The typical side of its box.")


class Choices(BaseModel):
    groups: tuple[str, ...] = Field(tuple(GROUPS), description="The keys of a report's results, in display order.")
    organisms: dict[str, OrganismChoice] = {
        taxon.key: OrganismChoice(
            name=taxon.name,
            short_name=taxon.short_name,
            group=group.key,
            genus=group.genus.key,
            preparations=group.preparations,
            has_morphology=group.is_kinetoplastid,
            size_microns=taxon.size_microns,
        )
        for group in ORGANISM_GROUPS
        for taxon in group.taxa
    }
    stages: tuple[str, ...] = STAGES
    species: tuple[str, ...] = PLASMODIA
    morphology: dict[str, list[AttributeValue]] = {attribute.name: attribute.values for attribute in ATTRIBUTES}
