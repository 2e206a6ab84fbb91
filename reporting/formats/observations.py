"""Maps a report to the observations that HL7 and FHIR both carry. Codes are referred to by their keys."""

from collections.abc import Iterator
from dataclasses import dataclass

from models.taxonomy import GROUPS, PLASMODIA, STAGES, OrganismGroup
from reporting import version_1
from reporting.formats.codes import get_genus_code_key
from reporting.schema import MalariaResult, OrganismResult, Outcome, ParasiteResult, Report


@dataclass(frozen=True)
class Observation:
    test_key: str
    value: str | float | None
    """A code key or a number. None if it was not assessed, or is not applicable."""
    unit: str | None = None
    sub_id: int | None = None
    """Distinguishes the observations that share a `test_key`."""
    is_critical: bool = False
    is_required: bool = False
    """Without a value it is sent as not assessed. Any other observation is then not applicable."""
    notes: tuple[str, ...] = ()


def build_observations(report: Report, is_replacement: bool) -> list[Observation]:
    """A replacement or a correction includes the inapplicable observations, so that the LIMS clears their values."""
    if report.schema_version == 1:
        observations = _iter_observations(version_1.apply_message_overrides(report))
        observations = (each for each in observations if each.test_key in version_1.OBSERVATION_KEYS)
    else:
        observations = _iter_observations(report)
    includes_inapplicable = is_replacement or report.review_status == "corrected"
    return [each for each in observations if each.value is not None or each.is_required or includes_inapplicable]


def get_report_code_key(report: Report) -> str:
    return "report" if report.examined_as == "blood" else "smear_report"


def get_specimen_code_key(report: Report) -> str:
    return "blood" if report.examined_as == "blood" else "smear"


def build_report_notes(report: Report) -> list[str]:
    return [
        f"{report.counted_field_count} of {len(report.images)} fields counted."
        + ("" if report.complete else " INCOMPLETE: a field failed."),
        *([report.comment] if report.comment else []),
        report.notice,
    ]


def _iter_observations(report: Report) -> Iterator[Observation]:
    is_blood = report.examined_as == "blood"
    yield _build_outcome_observation("parasites" if is_blood else "smear_parasites", report.outcome, "detected")
    for key, result in report.results.items():
        if isinstance(result, MalariaResult):
            yield from _iter_malaria_observations(result)
        else:
            yield from _iter_parasite_observations(result, GROUPS[key], is_blood)


def _iter_malaria_observations(malaria: MalariaResult) -> Iterator[Observation]:
    yield _build_outcome_observation("malaria", malaria.outcome, "detected", _get_notes(malaria))
    # A LIMS reads a coded species or stage as a positive result, so an inconclusive report has them only as notes.
    identified = [malaria.species, *malaria.stages] if malaria.outcome == "detected" else []
    species_key = get_genus_code_key(GROUPS["malaria"]) if malaria.species == "undetermined" else malaria.species
    yield Observation("malaria_species", species_key if identified else None)
    for sub_id, name in enumerate(PLASMODIA, 1):
        is_component = malaria.species == "mixed" and name in malaria.named_species
        yield Observation("malaria_species", name if is_component else None, sub_id=sub_id)
    for sub_id, stage in enumerate(STAGES, 1):
        yield Observation("malaria_stage", stage if stage in identified else None, sub_id=sub_id)
    yield Observation("parasitaemia", malaria.parasitaemia_percent, "%", is_critical=bool(malaria.high_density))
    yield Observation("malaria_density", malaria.parasites_per_microlitre, "/uL")
    yield Observation("red_cells", malaria.red_cells, "{cells}")
    yield Observation("malaria_ruled_out", malaria.ruled_out_per_microlitre, "/uL")


def _iter_parasite_observations(result: ParasiteResult, group: OrganismGroup, is_blood: bool) -> Iterator[Observation]:
    test_key = f"smear_{group.key}" if group.smear_test_coding and not is_blood else group.key
    organism_key = result.species if result.species and result.species in group.species else get_genus_code_key(group)
    yield _build_outcome_observation(test_key, result.outcome, organism_key, _get_notes(result))
    yield Observation(f"{group.key}_ruled_out", result.ruled_out_per_100_fields, "/100{fields}")
    if group.is_graded:
        yield Observation(f"{group.key}_per_field", result.amastigotes_per_field, "/{field}")
        yield Observation(f"{group.key}_grade", result.grade and f"grade_{result.grade[0]}")


def _get_notes(result: OrganismResult) -> tuple[str, ...]:
    """Omit `suggestion`: a LIMS shows an observation's notes as part of the result."""
    return result.conclusion, *result.details


def _build_outcome_observation(
    test_key: str, outcome: Outcome | None, detected_key: str, notes: tuple[str, ...] = ()
) -> Observation:
    value = detected_key if outcome == "detected" else None if outcome == "not_assessable" else outcome
    return Observation(test_key, value, is_critical=outcome == "detected", is_required=True, notes=notes)
