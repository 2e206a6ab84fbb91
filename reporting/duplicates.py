"""Finds the fields of a specimen that show the same view, so that each view is counted once."""

from collections import defaultdict
from collections.abc import Sequence

from models.images.fingerprint import match_fingerprints
from models.results import FieldResult
from reporting.specimen import FieldState

_MIN_SHARPNESS_RATIO = 0.9


def find_duplicate_fields(fields: Sequence[FieldState]) -> dict[int, str]:
    """Return the reason for excluding each duplicate, by field number."""
    results = {
        number: field.findings
        for number, field in enumerate(fields, 1)
        if field.findings and not field.findings.rejection_reason
    }
    view_indices = match_fingerprints([result.fingerprint for result in results.values()])
    numbers_by_view, view_by_digest = defaultdict(list), dict[str, int]()
    for number, view_index in zip(results, view_indices, strict=True):
        numbers_by_view[view_by_digest.setdefault(fields[number - 1].sha256, view_index)].append(number)
    reasons = {}
    for numbers in numbers_by_view.values():
        selected = _select_best_field({number: results[number] for number in numbers})
        for number in set(numbers) - {selected}:
            duplicate_kind = "image" if fields[number - 1].sha256 == fields[selected - 1].sha256 else "view"
            reasons[number] = f"the same {duplicate_kind} as field {selected}, counted there"
    return reasons


def _select_best_field(results: dict[int, FieldResult]) -> int:
    """Return the number of the field with the most flagged candidates, among those near the maximum sharpness."""
    min_sharpness = _MIN_SHARPNESS_RATIO * max(result.sharpness for result in results.values())

    def get_sort_key(number: int) -> tuple[bool, int]:
        result = results[number]
        return result.sharpness >= min_sharpness, sum(map(result.calibration.is_above_threshold, result.candidates))

    return max(results, key=get_sort_key)
