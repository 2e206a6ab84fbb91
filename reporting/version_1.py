"""Reproduces what a report that was signed with schema version 1 said. Version 1 stored no `schema_version`.

The sentences and constants here are frozen copies: they must not follow changes to the current wording.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reporting.schema import Report

OBSERVATION_KEYS = frozenset({
    "parasites", "smear_parasites", "malaria", "malaria_species", "malaria_stage", "parasitaemia", "malaria_density",
    "red_cells", "leishmania", "trypanosoma", "smear_trypanosoma",
})  # fmt: skip
_LABELS = {
    "plasmodium": "Plasmodium",
    "leishmania": "Leishmania",
    "trypanosoma_cruzi": "T. cruzi",
    "trypanosoma_brucei": "T. brucei",
}

Json = dict[str, Any]


def migrate_report(stored: Json) -> Json:
    """Add the keys that version 1 left to its formats to derive. No stored value changes."""
    images, malaria = [_migrate_image(image) for image in stored["images"]], stored["malaria"]
    stages = {detection["stage"] for image in images for detection in image["detections"] if detection["counted"]}
    inferred_type = "blood" if malaria["red_cells"] else "tissue" if any(i["assessable"] for i in images) else None
    return stored | {
        "schema_version": 1,
        "examined_as": stored["specimen_type"] or inferred_type,
        "malaria": malaria
        | {
            "title": "Malaria",
            "details": list(_describe_malaria_figures(malaria)),
            "stages": [stage for stage in ("ring", "trophozoite", "schizont", "gametocyte") if stage in stages],
        },
        "leishmania": stored["leishmania"] | {"title": "Leishmania"},
        "trypanosoma": stored["trypanosoma"] | {"title": "Trypanosoma"},
        "images": images,
    }


def apply_message_overrides(report: "Report") -> "Report":
    """Return `report` as version 1 sent it in HL7 and FHIR, which overrode or withheld some of its values."""
    malaria, outcome = report.malaria.model_copy(), report.outcome
    if outcome == "not_seen" and malaria.outcome != "not_seen" and report.specimen_type is None:
        outcome = "inconclusive"
    if malaria.outcome != "detected":
        malaria.parasites_per_microlitre, malaria.details = None, []
    if malaria.outcome not in ("detected", "not_seen"):
        malaria.parasitaemia_percent = None
    return report.model_copy(update={"outcome": outcome, "malaria": malaria})


def _migrate_image(image: Json) -> Json:
    preparation = None
    if not image["assessable"]:
        summary = f"{'failed' if image['status'] == 'failed' else 'not counted'}: {image['reason']}"
    else:
        count = image["red_cells"]
        preparation = "tissue" if count is None else "thin"
        summary = "no red cells" if count is None else f"{count:,} red cell{'' if count == 1 else 's'}"
        summary += f"; {image['note']}" if image["note"] else ""
    detections = [_migrate_detection(detection) for detection in image["detections"]]
    return image | {"preparation": preparation, "summary": summary, "detections": detections}


def _migrate_detection(detection: Json) -> Json:
    # Version 1 recorded an uncertain species only in this sentence.
    is_uncertain = detection["description"].startswith("Trypanosoma sp.")
    label = (detection["stage"] or "").capitalize() or ("T. sp." if is_uncertain else _LABELS[detection["organism"]])
    return detection | {"species_uncertain": is_uncertain, "label": label}


def _describe_malaria_figures(malaria: Json) -> Iterator[str]:
    if malaria["parasitaemia_interval"] is None:
        return
    interval = "{:.3g} to {:.3g}".format(*malaria["parasitaemia_interval"])
    yield f"Parasitaemia: {malaria['parasitaemia_percent']:.3g}% (95% interval {interval}%)."
    if malaria["asexual_cells"]:
        density = malaria["parasites_per_microlitre"]
        yield f"About {density:,} asexual parasites per µL, assuming 5,000,000 red cells per µL."
    if malaria["high_density"]:
        yield "HIGH DENSITY: 5% or more, a criterion of severe malaria."
    if malaria["infected_cells"]:
        yield f"Cells with asexual forms: {malaria['asexual_cells']}. With gametocytes: {malaria['gametocytes']}."
        yield f"Species: {_describe_species(malaria['species'], malaria['named_species'])}."


def _describe_species(species: str, named_species: list[str]) -> str:
    if species == "mixed":
        return f"mixed infection with P. {', P. '.join(named_species[:-1])} and P. {named_species[-1]}"
    caveat = "; a mixed infection with P. falciparum is not excluded"
    return {
        "undetermined": "undetermined",
        "falciparum": "consistent with P. falciparum",
        "non_falciparum": f"consistent with a species other than P. falciparum{caveat}",
    }.get(species, f"consistent with P. {species}{caveat}")
