"""Assigns ids to the model's candidates, and applies the reviewers' changes to them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from models.bundle.calibration import Calibration
from models.errors import SmearscopeError
from models.results import Candidate, FieldResult
from models.taxonomy import ATTRIBUTES, GROUP_OF, GROUPS, OrganismGroup
from reporting.review import Addition, Amendment, Labels
from reporting.schema import Verdict
from reporting.wording import format_preparations


class InvalidChangeError(SmearscopeError):
    """A reviewer's change cannot be applied to the report."""


@dataclass(frozen=True)
class Finding:
    """A candidate with its review state."""

    field_number: int
    candidate: Candidate
    is_flagged: bool
    """The model scored it above the threshold."""
    predicted_species: str | None = None
    """The epithet of its detector class, if the model's certainty reached `species_threshold`."""
    verdict: Verdict | None = None
    named_species: str | None = None
    """The epithet that a reviewer chose."""

    @property
    def group(self) -> OrganismGroup:
        return GROUPS[GROUP_OF[self.candidate.organism]]

    @property
    def is_counted(self) -> bool:
        return self.is_flagged if self.verdict is None else self.verdict != "rejected"


def assign_detection_ids(field_number: int, field: FieldResult) -> dict[str, Finding]:
    """Return the candidates of `field` by detection id: flagged ones first, then by descending confidence."""
    findings = [_create_model_finding(field_number, candidate, field.calibration) for candidate in field.candidates]
    findings.sort(key=lambda finding: (not finding.is_flagged, -finding.candidate.confidence))
    return {f"{field_number}-{rank}": finding for rank, finding in enumerate(findings, 1)}


def apply_reviews(fields: Mapping[int, FieldResult], changes: Iterable[Amendment | Addition]) -> dict[str, Finding]:
    """Return the findings by detection id after `changes`. `fields` holds the counted fields by number."""
    initial = {
        detection_id: finding
        for field_number, field in fields.items()
        for detection_id, finding in assign_detection_ids(field_number, field).items()
        if field.preparation in finding.group.preparations
    }
    current = dict(initial)
    last_ranks = {field_number: len(field.candidates) for field_number, field in fields.items()}
    for change in changes:
        if isinstance(change, Addition):
            added = _create_added_finding(change, fields.get(change.field))
            last_ranks[change.field] += 1
            detection_id = f"{change.field}-{last_ranks[change.field]}"
            initial[detection_id] = current[detection_id] = _apply_labels(added, "added", change)
        elif (detection_id := change.detection) not in current:
            raise InvalidChangeError(f"the report has no detection {detection_id}")
        elif change.verdict == "undecided":
            current[detection_id] = initial[detection_id]
        else:
            is_added = change.verdict == "accepted" and initial[detection_id].verdict == "added"
            current[detection_id] = _apply_labels(
                current[detection_id], "added" if is_added else change.verdict, change
            )
        _validate_preparation(current[detection_id], fields)
    return current


def _validate_preparation(finding: Finding, fields: Mapping[int, FieldResult]) -> None:
    if fields[finding.field_number].preparation not in finding.group.preparations:
        raise InvalidChangeError(
            f"field {finding.field_number} is not a {format_preparations(finding.group.preparations)}, "
            f"so {finding.candidate.organism} cannot be counted in it"
        )


def _create_model_finding(field_number: int, candidate: Candidate, calibration: Calibration) -> Finding:
    group = GROUPS[GROUP_OF[candidate.organism]]
    is_certain = (candidate.species_certainty or 0) >= calibration.operating_points[group.key].species_threshold
    predicted_species = _find_epithet(group, candidate.organism) if is_certain else None
    return Finding(field_number, candidate, calibration.is_above_threshold(candidate), predicted_species)


def _find_epithet(group: OrganismGroup, organism: str) -> str | None:
    return next((epithet for epithet, taxon in group.species.items() if taxon.key == organism), None)


def _create_added_finding(addition: Addition, field: FieldResult | None) -> Finding:
    if field is None:
        raise InvalidChangeError(f"field {addition.field} is not counted; describe the parasite in the comment")
    x0, y0, x1, y1 = addition.box
    if not (0 <= x0 < x1 <= field.width and 0 <= y0 < y1 <= field.height):
        raise InvalidChangeError(
            f"box {list(addition.box)} is not x0, y0, x1, y1 within {field.width} x {field.height} pixels"
        )
    candidate = Candidate(organism=addition.organism, box=addition.box, confidence=1)
    return Finding(addition.field, candidate, is_flagged=False)


def _apply_labels(finding: Finding, verdict: Verdict, change: Amendment | Addition) -> Finding:
    candidate = finding.candidate.model_copy(update={"organism": change.organism or finding.candidate.organism})
    group = GROUPS[GROUP_OF[candidate.organism]]
    if change.morphology and not group.is_kinetoplastid:
        raise InvalidChangeError(f"morphology is for kinetoplastids, not for {candidate.organism}")
    candidate.morphology = _merge_morphology(candidate.morphology or {}, change) if group.is_kinetoplastid else None

    species = finding.named_species if group is finding.group else None
    if group.key == "malaria":
        candidate.stage = change.stage or candidate.stage
        species = None if change.species == "undetermined" else change.species or species
    else:
        if change.stage or change.species not in (None, "undetermined"):
            raise InvalidChangeError(f"stage and species are for plasmodium, not for {candidate.organism}")
        candidate.stage = candidate.heat_map = candidate.plasmodium = None
        if change.species == "undetermined":
            candidate.organism = group.genus.key
        if change.organism or change.species:
            species = _find_epithet(group, candidate.organism)
    if candidate.organism != finding.candidate.organism:
        finding = replace(finding, predicted_species=None)
    return replace(finding, candidate=candidate, verdict=verdict, named_species=species)


def _merge_morphology(probabilities: dict[str, list[float]], labels: Labels) -> dict[str, list[float]]:
    """Override `probabilities` with a one-hot row for each attribute in `labels`, keeping the order of ATTRIBUTES."""
    merged = probabilities | {
        attribute.name: [float(value == labels.morphology[attribute.name]) for value in attribute.values]
        for attribute in ATTRIBUTES
        if attribute.name in labels.morphology
    }
    return {attribute.name: merged[attribute.name] for attribute in ATTRIBUTES if attribute.name in merged}
