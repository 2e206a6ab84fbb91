"""Decides the outcome of each organism group, and of the specimen."""

import math
from collections.abc import Iterable, Mapping
from typing import get_args

from models.results import Candidate, FieldResult
from models.taxonomy import OrganismGroup, SpecimenType
from reporting.aggregate import SpecimenAggregate, count_red_cells
from reporting.schema import OrganismResult, Outcome
from reporting.statistics import exceeds_false_positives, is_contaminated
from reporting.wording import format_preparations, join_names, pluralize

MIN_RED_CELLS = 1000
MIN_TISSUE_FIELDS = 20
MIN_RING_CELL_DIAMETER = 30
"""The red cell diameter, in pixels, below which rings are missed."""


def decide_result(aggregate: SpecimenAggregate, group: OrganismGroup, findings_phrase: str) -> OrganismResult:
    """Return the keys that every group's result has. `findings_phrase` describes the counted findings."""
    outcome, conclusion = _decide_outcome(aggregate, group, findings_phrase)
    to_review = list(aggregate.get_counted_findings(group)) if outcome == "inconclusive" else []
    if to_review:
        conclusion += f" Review {join_names(to_review)}."
    return OrganismResult(title=group.title, outcome=outcome, conclusion=conclusion, to_review=to_review)


def decide_specimen_outcome(
    results: Mapping[str, OrganismResult], specimen_type: SpecimenType | None
) -> Outcome | None:
    """Return the highest-priority outcome in `results`. A specimen that may be blood needs a malaria search."""
    outcomes = {result.outcome for result in results.values()}
    outcome = next((outcome for outcome in get_args(Outcome) if outcome in outcomes), None)
    if outcome == "not_seen" and results["malaria"].outcome != "not_seen" and specimen_type in (None, "blood"):
        return "inconclusive"
    return outcome


def filter_ring_resolving_fields(fields: Iterable[FieldResult]) -> list[FieldResult]:
    return [field for field in fields if (field.cell_diameter or math.inf) >= MIN_RING_CELL_DIAMETER]


def _decide_outcome(
    aggregate: SpecimenAggregate, group: OrganismGroup, findings_phrase: str
) -> tuple[Outcome | None, str]:
    if not aggregate.is_finished:
        return None, "The fields are still being examined."
    if not (fields := aggregate.get_examined_fields(group)):
        return "not_assessable", _explain_not_assessable(aggregate, group)

    if group.key == "malaria" or aggregate.examined_as == "blood":
        sample_size, min_sample_size, unit = count_red_cells(fields.values()), MIN_RED_CELLS, "red cell"
    else:
        sample_size, min_sample_size, unit = len(fields), MIN_TISSUE_FIELDS, "field"
    sample = f"{pluralize(sample_size, unit)} examined"

    findings = aggregate.get_counted_findings(group).values()
    if confirmed_count := sum(finding.verdict is not None for finding in findings):
        return "detected", f"Found {findings_phrase} in {sample}, {confirmed_count:,} confirmed on review."
    is_dirty = group.key == "malaria" and is_contaminated(list(fields.values()))
    dirt_warning = " The slide is dirty, with objects that resemble parasites: make a new film." if is_dirty else ""
    if findings:
        flagged: dict[int, list[Candidate]] = {number: [] for number in fields}
        for finding in findings:
            flagged[finding.field_number].append(finding.candidate)
        if exceeds_false_positives(group.key, list(fields.values()), list(flagged.values())):
            return "detected", f"Found {findings_phrase} in {sample}."
        return (
            "inconclusive",
            f"Flagged {findings_phrase} in {sample}, which false positives could explain.{dirt_warning}",
        )

    # Once a reviewer has rejected its flags, a dirty slide has been examined as well as a clean one.
    if is_dirty and not any(finding.verdict for finding in aggregate.findings.values() if finding.group is group):
        return "inconclusive", f"Nothing flagged in {sample}.{dirt_warning}"
    if aggregate.has_failed_field:
        return "inconclusive", f"Nothing flagged in {sample}, but a field failed."
    resolved_cell_count = count_red_cells(filter_ring_resolving_fields(fields.values()))
    if group.key == "malaria" and resolved_cell_count < min(sample_size, min_sample_size):
        return "inconclusive", (
            f"Nothing flagged in {sample}, but rings are missed in cells under {MIN_RING_CELL_DIAMETER} "
            "pixels across. Use a higher magnification or larger photos."
        )
    if sample_size < min_sample_size:
        return (
            "inconclusive",
            f"Nothing flagged in {sample}, but at least {pluralize(min_sample_size, unit)} are needed.",
        )
    return "not_seen", f"None seen in {sample}. A light infection is not ruled out."


def _explain_not_assessable(aggregate: SpecimenAggregate, group: OrganismGroup) -> str:
    if not aggregate.fields:
        return "No field could be read."
    if aggregate.get_eligible_fields(group):
        return "The model did not search these fields for it."
    remedy = "" if aggregate.specimen_type else " If the specimen is not blood, give its type."
    return f"No field is a {format_preparations(group.preparations)}.{remedy}"
