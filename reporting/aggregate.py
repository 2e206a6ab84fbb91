"""The counted fields and findings of a specimen, and their selection by organism group."""

from collections.abc import Iterable
from dataclasses import dataclass

from models.results import FieldResult
from models.taxonomy import OrganismGroup, SpecimenType
from reporting.findings import Finding


@dataclass(frozen=True)
class SpecimenAggregate:
    fields: dict[int, FieldResult]
    """The counted fields, by number."""
    findings: dict[str, Finding]
    species: dict[str, str]
    """The species call of each group whose species are detector classes."""
    specimen_type: SpecimenType | None
    is_finished: bool
    has_failed_field: bool

    @property
    def examined_as(self) -> SpecimenType | None:
        """The given specimen type, or else that of most fields."""
        if self.specimen_type or not self.fields:
            return self.specimen_type
        preparations = [field.preparation for field in self.fields.values()]
        field_counts: dict[SpecimenType, int] = {
            "blood": preparations.count("thin") + preparations.count("thick"),
            "tissue": preparations.count("tissue"),
            "culture": preparations.count("culture"),
        }
        return max(field_counts, key=field_counts.__getitem__)

    def get_eligible_fields(self, group: OrganismGroup) -> dict[int, FieldResult]:
        """Return the fields of a preparation in which `group` can be counted."""
        return {number: field for number, field in self.fields.items() if field.preparation in group.preparations}

    def get_searched_fields(self, group: OrganismGroup) -> dict[int, FieldResult]:
        """Return the eligible fields whose calibration has an operating point for `group`."""
        eligible = self.get_eligible_fields(group)
        return {number: field for number, field in eligible.items() if group.key in field.calibration.operating_points}

    def get_examined_fields(self, group: OrganismGroup) -> dict[int, FieldResult]:
        """Return the fields that the figures of `group` refer to: a reviewer may add what the model never searched."""
        searched = self.get_searched_fields(group)
        return self.get_eligible_fields(group) if not searched and self.get_counted_findings(group) else searched

    def get_counted_findings(self, group: OrganismGroup) -> dict[str, Finding]:
        return {
            detection_id: finding
            for detection_id, finding in self.findings.items()
            if finding.is_counted and finding.group is group
        }


def count_red_cells(fields: Iterable[FieldResult]) -> int:
    """Only thin films contribute: red cells in tissue are not a sample of the blood."""
    return sum(field.red_cells or 0 for field in fields if field.preparation == "thin")
