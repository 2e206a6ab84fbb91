"""The organisms, stages and attributes. The order of every tuple is the order of a network's outputs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

Stage = Literal["ring", "trophozoite", "schizont", "gametocyte"]
Plasmodium = Literal["falciparum", "vivax", "ovale", "malariae"]
SpeciesCall = Literal[Plasmodium, "non_falciparum"]
SpecimenType = Literal["blood", "tissue", "culture"]
Preparation = Literal["thin", "thick", "tissue", "culture"]
AttributeValue = str | bool | int

STAGES: tuple[Stage, ...] = get_args(Stage)
PLASMODIA: tuple[Plasmodium, ...] = get_args(Plasmodium)
BLOOD_CELLS = ("red_cell", "white_cell", "platelet")
RED_CELL_MICRONS = 7.5
LOINC, SNOMED, LOCAL = "LN", "SCT", "L"


class Coding(NamedTuple):
    system: str
    code: str
    display: str


@dataclass(frozen=True)
class Taxon:
    """A genus or species. Its `key` is a detection's `organism`."""

    key: str
    name: str
    short_name: str
    coding: Coding
    size_microns: float
    """The typical side of its box."""
    forms: dict[AttributeValue, str] = field(default_factory=dict)
    """The microscopist's term for each value of the `development_stage` attribute."""


@dataclass(frozen=True)
class OrganismGroup:
    """The taxa that share one operating point in a bundle and one result in a report, both under `key`."""

    key: str
    title: str
    noun: str
    """What one detection is called if its form is unknown."""
    test_coding: Coding
    genus: Taxon
    species: dict[str, Taxon] = field(default_factory=dict)
    """The species that are detector classes, by epithet. Without any, the genus is the class."""
    smear_test_coding: Coding | None = None
    """Replaces a `test_coding` that names blood, for other specimens."""
    preparations: tuple[Preparation, ...] = get_args(Preparation)
    """Those in which it can be counted."""
    is_kinetoplastid: bool = False
    """Its detections have the morphological attributes."""
    is_graded: bool = False
    """Its amastigotes in tissue get a density and a grade."""

    @property
    def taxa(self) -> list[Taxon]:
        return [*self.species.values(), self.genus]


ORGANISM_GROUPS = (
    OrganismGroup(
        key="malaria",
        title="Malaria",
        noun="infected cell",
        test_coding=Coding(LOINC, "51587-4", "Plasmodium sp [Presence] in Blood by Light microscopy"),
        genus=Taxon("plasmodium", "Plasmodium", "Plasmodium", Coding(SNOMED, "34706006", "Plasmodium"), 8),
        preparations=("thin",),
    ),
    OrganismGroup(
        key="leishmania",
        title="Leishmania",
        noun="parasite",
        test_coding=Coding(LOINC, "51709-4", "Leishmania sp identified in Specimen by Giemsa stain"),
        genus=Taxon(
            "leishmania",
            "Leishmania",
            "Leishmania",
            Coding(LOCAL, "LEISHMANIA", "Leishmania"),
            size_microns=4,
            forms={"immature": "amastigote", "mature": "promastigote"},
        ),
        is_kinetoplastid=True,
        is_graded=True,
    ),
    OrganismGroup(
        key="trypanosoma",
        title="Trypanosoma",
        noun="trypanosome",
        test_coding=Coding(LOINC, "10729-2", "Trypanosoma sp identified in Blood by Light microscopy"),
        smear_test_coding=Coding(LOCAL, "SMEAR-TRYP", "Trypanosoma sp identified in Smear by Light microscopy"),
        genus=Taxon(
            "trypanosoma_sp",
            "Trypanosoma sp.",
            "T. sp.",
            Coding(SNOMED, "40740003", "Genus Trypanosoma"),
            size_microns=18,
            forms={"mature": "trypomastigote"},
        ),
        species={
            "cruzi": Taxon(
                "trypanosoma_cruzi",
                "Trypanosoma cruzi",
                "T. cruzi",
                Coding(SNOMED, "88274000", "Trypanosoma cruzi"),
                size_microns=16,
                forms={"immature": "amastigote", "mature": "trypomastigote"},
            ),
            "brucei": Taxon(
                "trypanosoma_brucei",
                "Trypanosoma brucei",
                "T. brucei",
                Coding(SNOMED, "243659009", "Trypanosoma brucei"),
                size_microns=20,
                forms={"mature": "trypomastigote"},
            ),
        },
        is_kinetoplastid=True,
    ),
)

GROUPS = {group.key: group for group in ORGANISM_GROUPS}
TAXA = {taxon.key: taxon for group in ORGANISM_GROUPS for taxon in group.taxa}
GROUP_OF = {taxon.key: group.key for group in ORGANISM_GROUPS for taxon in group.taxa}
KINETOPLASTIDS = tuple(
    taxon.key
    for group in ORGANISM_GROUPS
    if group.is_kinetoplastid
    for taxon in group.species.values() or [group.genus]
)

# Pydantic validates against the table's keys, but a type checker cannot evaluate a computed Literal.
if TYPE_CHECKING:
    Group = str
    Organism = str
    Kinetoplastid = str
else:
    Group = Literal[*GROUPS]
    Organism = Literal[*TAXA]
    Kinetoplastid = Literal[*KINETOPLASTIDS]


@dataclass(frozen=True)
class Attribute:
    """A morphological attribute, with a phrase for each of its values."""

    name: str
    phrases: dict[AttributeValue, str]

    @property
    def values(self) -> list[AttributeValue]:
        return list(self.phrases)

    @property
    def keys(self) -> list[str]:
        """The values as keys of a JSON object."""
        return [value if isinstance(value, str) else str(value).lower() for value in self.phrases]


# Table 1 of MorphXAI. The network, its loss and the report all follow this order, so only append.
ATTRIBUTES = (
    Attribute(
        "shape_type",
        {
            "oval": "an oval body",
            "elongated": "an elongated body",
            "amoeboid": "an amoeboid body",
            "fusiform": "a fusiform body",
            "crescent": "a crescent body",
            "other": "an atypical body",
        },
    ),
    Attribute(
        "curvature",
        {
            "straight": "a straight axis",
            "C-shaped": "a C-shaped curve",
            "S-shaped": "an S-shaped curve",
            "round": "a round outline",
        },
    ),
    Attribute(
        "dot_count",
        {0: "no chromatin dot", 1: "one chromatin dot", 2: "two chromatin dots", 3: "three or more chromatin dots"},
    ),
    Attribute("flagellum_present", {False: "no visible flagellum", True: "a visible flagellum"}),
    Attribute("development_stage", {"immature": "an immature form", "mature": "a mature form"}),
)
MORPHXAI_ATTRIBUTE_NAMES = tuple(attribute.name for attribute in ATTRIBUTES[:5])
