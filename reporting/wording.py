"""The sentences that `build_report` stores in a report."""

from collections.abc import Iterable, Mapping

from models.results import Candidate
from models.taxonomy import ATTRIBUTES, TAXA, Attribute, Plasmodium, Preparation
from reporting.schema import HIGH_DENSITY_PERCENT, RED_CELLS_PER_MICROLITRE, ImageReport, MalariaResult, ParasiteResult

_MAX_LISTED_NAMES = 20
_FORM_ATTRIBUTE = "development_stage"
_PREPARATION_NAMES: dict[Preparation, str] = {
    "thin": "thin film",
    "thick": "thick film",
    "tissue": "tissue smear",
    "culture": "culture smear",
}


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_names(names: list[str]) -> str:
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[:_MAX_LISTED_NAMES], f"{len(names) - _MAX_LISTED_NAMES} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def format_preparations(preparations: Iterable[Preparation]) -> str:
    return " or ".join(_PREPARATION_NAMES[preparation] for preparation in preparations)


def get_attribute_indices(candidate: Candidate) -> list[tuple[Attribute, int]]:
    """Return each attribute in `candidate.morphology` with the index of its most probable value."""
    attributes = [attribute for attribute in ATTRIBUTES if attribute.name in (candidate.morphology or {})]
    return list(zip(attributes, candidate.morphology_vector or [], strict=True))


def get_parasite_form(candidate: Candidate) -> str | None:
    """Return the microscopist's term for the development stage of `candidate`, such as `amastigote`."""
    for attribute, index in get_attribute_indices(candidate):
        if attribute.name == _FORM_ATTRIBUTE:
            return TAXA[candidate.organism].forms.get(attribute.values[index])
    return None


def describe_detection(candidate: Candidate, named_species: str | None = None) -> str:
    name = TAXA[candidate.organism].name
    if candidate.organism == "plasmodium":
        stage = f"{candidate.stage} stage" if candidate.stage else "stage uncertain"
        return f"Red cell infected with {f'{name} {named_species}' if named_species else name}, {stage}."
    if form := get_parasite_form(candidate):
        name += f" {form}"
    phrases = [
        attribute.phrases[attribute.values[index]]
        for attribute, index in get_attribute_indices(candidate)
        if not (form and attribute.name == _FORM_ATTRIBUTE)
    ]
    return f"{name}, showing {join_names(phrases)}." if phrases else f"{name.rstrip('.')}."


def describe_image(image: ImageReport) -> str:
    if image.assessable is None:
        return image.status
    if not (image.assessable and image.preparation):
        return f"{'failed' if image.status == 'failed' else 'not counted'}: {image.reason}"
    summary = _PREPARATION_NAMES[image.preparation]
    if image.red_cells is not None:
        summary += f", {pluralize(image.red_cells, 'red cell')}"
    return f"{summary}; {image.note}" if image.note else summary


def describe_malaria_figures(malaria: MalariaResult) -> list[str]:
    sentences = []
    if malaria.parasitaemia_interval:
        lower, upper = malaria.parasitaemia_interval
        sentences.append(
            f"Parasitaemia: {malaria.parasitaemia_percent:.3g}% (95% interval {lower:.3g} to {upper:.3g}%)."
        )
    if malaria.parasites_per_microlitre is not None:
        assumption = f"assuming {RED_CELLS_PER_MICROLITRE:,} red cells per µL"
        sentences.append(f"About {malaria.parasites_per_microlitre:,} asexual parasites per µL, {assumption}.")
    if malaria.high_density:
        sentences.append(f"HIGH DENSITY: {HIGH_DENSITY_PERCENT}% or more, a criterion of severe malaria.")
    if malaria.infected_cells:
        sentences.append(f"Cells with asexual forms: {malaria.asexual_cells}. With gametocytes: {malaria.gametocytes}.")
        sentences.append(f"Species: {_describe_malaria_species(malaria)}.")
    return sentences


def describe_species_ranking(ranking: Mapping[Plasmodium, float]) -> str:
    entries = [f"P. {name} {probability:.0%}" for name, probability in ranking.items()]
    return f"Suggestion for the reviewer, not a result: the model ranks {join_names(entries)}."


def describe_amastigote_density(result: ParasiteResult, field_count: int) -> list[str]:
    grade = f"{result.grade}, taking each photo as one 1,000x field" if result.grade else "too few fields to give one"
    return [
        f"Amastigotes per field: {result.amastigotes_per_field:g}, in {pluralize(field_count, 'tissue field')}.",
        f"Grade: {grade}.",
    ]


def _describe_malaria_species(malaria: MalariaResult) -> str:
    if malaria.species == "undetermined":
        return "undetermined"
    if malaria.species == "mixed":
        return f"mixed infection with {join_names([f'P. {name}' for name in malaria.named_species])}"
    name = "a species other than P. falciparum" if malaria.species == "non_falciparum" else f"P. {malaria.species}"
    caveat = "" if malaria.species == "falciparum" else "; a mixed infection with P. falciparum is not excluded"
    return f"consistent with {name}{caveat}"
