"""Calls a specimen's species. A reviewer's species overrides the model's, and accepting a detection changes neither."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from models.results import FieldResult
from models.species import call_species
from models.taxonomy import OrganismGroup
from reporting.findings import Finding

_MIN_FRACTION_OF_VOTES = 0.75
_MIN_FRACTION_OF_FLAGGED = 0.5


def call_malaria_species(cells: Collection[Finding], fields: Collection[FieldResult]) -> str:
    """Return the species of the counted `cells`. The model makes only calls that the calibration of `fields` allows."""
    if named := _get_named_species(cells):
        return named.pop() if len(named) == 1 else "mixed"
    thresholds = {call: value for field in fields for call, value in field.calibration.species_calls.items()}
    return call_species([cell.candidate for cell in cells if cell.is_flagged], thresholds) or "undetermined"


def call_detector_species(group: OrganismGroup, findings: Collection[Finding]) -> str:
    """Return the epithet in `group.species` on which the counted `findings` of `group` agree, or `undetermined`."""
    counted = [finding for finding in findings if finding.group is group and finding.is_counted]
    if named := _get_named_species(counted):
        return named.pop() if len(named) == 1 else "undetermined"
    flagged = [finding for finding in counted if finding.is_flagged]
    votes = Counter(finding.predicted_species for finding in flagged if finding.predicted_species)
    for epithet, vote_count in votes.items():
        if vote_count >= max(_MIN_FRACTION_OF_VOTES * votes.total(), _MIN_FRACTION_OF_FLAGGED * len(flagged)):
            return epithet
    return "undetermined"


def mask_uncertain_species(finding: Finding, specimen_species: Mapping[str, str]) -> Finding:
    """Reduce `finding` to its genus, unless a reviewer named its species or the model predicted the specimen's."""
    group = finding.group
    if not group.species or finding.named_species or finding.predicted_species == specimen_species[group.key]:
        return finding
    return replace(finding, candidate=finding.candidate.model_copy(update={"organism": group.genus.key}))


def _get_named_species(findings: Collection[Finding]) -> set[str]:
    return {finding.named_species for finding in findings if finding.named_species}
