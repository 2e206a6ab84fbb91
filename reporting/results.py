"""Builds each organism group's result. A figure that the outcome does not support is left null."""

from collections import Counter
from collections.abc import Collection

from models.results import FieldResult
from models.species import rank_species
from models.taxonomy import PLASMODIA, STAGES, OrganismGroup
from reporting.aggregate import SpecimenAggregate, count_red_cells
from reporting.findings import Finding
from reporting.grading import grade_amastigotes
from reporting.outcomes import decide_result, filter_ring_resolving_fields
from reporting.schema import HIGH_DENSITY_PERCENT, RED_CELLS_PER_MICROLITRE, MalariaResult, ParasiteResult
from reporting.species import call_malaria_species
from reporting.statistics import compute_detection_limit, compute_wilson_interval
from reporting.wording import (
    describe_amastigote_density,
    describe_malaria_figures,
    describe_species_ranking,
    get_parasite_form,
    join_names,
    pluralize,
)


def build_result(aggregate: SpecimenAggregate, group: OrganismGroup) -> MalariaResult | ParasiteResult:
    builder = _build_malaria_result if group.key == "malaria" else _build_parasite_result
    return builder(aggregate, group)


def _build_malaria_result(aggregate: SpecimenAggregate, group: OrganismGroup) -> MalariaResult:
    cells, fields = aggregate.get_counted_findings(group).values(), aggregate.get_examined_fields(group).values()
    decision = decide_result(aggregate, group, pluralize(len(cells), group.noun))
    result = MalariaResult(**decision.model_dump(), species=call_malaria_species(cells, fields))
    if not fields:
        return result
    stages = [cell.candidate.stage for cell in cells]
    result.stages = [stage for stage in STAGES if stage in stages]
    result.named_species = [name for name in PLASMODIA if any(cell.named_species == name for cell in cells)]
    result.red_cells = red_cell_count = count_red_cells(fields)
    result.infected_cells, result.gametocytes = len(cells), stages.count("gametocyte")
    result.asexual_cells = asexual_count = len(cells) - result.gametocytes
    if result.outcome is None:
        return result

    if result.outcome in ("detected", "not_seen") and red_cell_count:
        lower, upper = compute_wilson_interval(min(asexual_count, red_cell_count), red_cell_count)
        result.parasitaemia_percent = _to_percent(asexual_count / red_cell_count)
        result.parasitaemia_interval = _to_percent(lower), _to_percent(upper)
        result.high_density = result.parasitaemia_percent >= HIGH_DENSITY_PERCENT
        if result.outcome == "detected":
            result.parasites_per_microlitre = _to_per_microlitre(asexual_count / red_cell_count)
    if result.outcome == "not_seen":
        resolving_fields = filter_ring_resolving_fields(fields)
        sample_size = sum(count_red_cells([field]) * _get_recall(field, group) for field in resolving_fields)
        result.ruled_out_per_microlitre = _to_per_microlitre(compute_detection_limit(sample_size))
        result.conclusion += (
            f" This many cells can rule out only densities above about {result.ruled_out_per_microlitre:,} parasites "
            f"per µL, if the model finds {sample_size / count_red_cells(resolving_fields):.0%} of infected cells."
        )
    result.details = describe_malaria_figures(result)
    if ranking := rank_species([cell.candidate for cell in cells]):
        result.species_ranking, result.suggestion = ranking, describe_species_ranking(ranking)
    return result


def _build_parasite_result(aggregate: SpecimenAggregate, group: OrganismGroup) -> ParasiteResult:
    findings, fields = aggregate.get_counted_findings(group).values(), aggregate.get_examined_fields(group)
    species = aggregate.species.get(group.key)
    decision = decide_result(aggregate, group, _describe_findings(findings, group, species))
    result = ParasiteResult(**decision.model_dump(), count=len(findings) if fields else None, species=species)
    if result.outcome == "not_seen":
        sample_size = sum(_get_recall(field, group) for field in fields.values())
        result.ruled_out_per_100_fields = _round_significant(100 * compute_detection_limit(sample_size), 2)
        result.conclusion += (
            f" {pluralize(len(fields), 'field')} can rule out only densities above about "
            f"{result.ruled_out_per_100_fields:,g} per 100 fields, "
            f"if the model finds {sample_size / len(fields):.0%} of parasites."
        )
    if group.is_graded and result.outcome in ("detected", "not_seen"):
        tissue_field_numbers = {number for number, field in fields.items() if field.preparation == "tissue"}
        _add_amastigote_density(result, findings, tissue_field_numbers)
    return result


def _add_amastigote_density(result: ParasiteResult, findings: Collection[Finding], field_numbers: set[int]) -> None:
    """A parasite of unknown form counts, since only amastigotes live in tissue."""
    amastigote_count = sum(
        finding.field_number in field_numbers and get_parasite_form(finding.candidate) in ("amastigote", None)
        for finding in findings
    )
    # A density of 0 would contradict a detection that rests on other forms or on other fields.
    if field_numbers and (amastigote_count or not findings):
        result.amastigotes_per_field = _round_significant(amastigote_count / len(field_numbers), 3)
        result.grade = grade_amastigotes(amastigote_count, len(field_numbers))
        result.details = describe_amastigote_density(result, len(field_numbers))


def _describe_findings(findings: Collection[Finding], group: OrganismGroup, species: str | None) -> str:
    form_counts = Counter(get_parasite_form(finding.candidate) for finding in findings)
    phrases = [pluralize(count, form) for form, count in form_counts.most_common() if form]
    if form_counts[None] or not phrases:
        phrases.append(pluralize(form_counts[None], f"other {group.noun}" if phrases else group.noun))
    if species is None:
        return join_names(phrases)
    name = group.genus.name if species == "undetermined" else f"consistent with {group.species[species].short_name}"
    return f"{join_names(phrases)} ({name})"


def _get_recall(field: FieldResult, group: OrganismGroup) -> float:
    return field.calibration.operating_points[group.key].recall


def _round_significant(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")


def _to_percent(fraction: float) -> float:
    return _round_significant(100 * fraction, 4)


def _to_per_microlitre(fraction: float) -> int:
    """Round to two significant digits, since RED_CELLS_PER_MICROLITRE is an assumption."""
    return round(_round_significant(fraction * RED_CELLS_PER_MICROLITRE, 2))
