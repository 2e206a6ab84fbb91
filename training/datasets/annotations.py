"""Parses and validates one labelled box, as annotation tools write it. `location` prefixes every error message."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from models.errors import SmearscopeError
from models.taxonomy import ATTRIBUTES, PLASMODIA, STAGES, AttributeValue
from training.datasets.labels import CATEGORIES, Annotation

_ATTRIBUTE_VALUES: dict[str, Sequence[AttributeValue]] = {
    "stage": STAGES,
    "species": PLASMODIA,
    **{attribute.name: attribute.values for attribute in ATTRIBUTES},
}
_CATEGORY_ALIASES = {
    "t_cruzi": "trypanosoma_cruzi",
    "t_brucei": "trypanosoma_brucei",
    "rbc": "red_cell",
    "wbc": "white_cell",
}
_UNKNOWN_VALUES = {"", "none", "unknown", "undefined"}


def parse_category(name: str, location: str) -> str:
    category = _CATEGORY_ALIASES.get(_normalize_name(name), _normalize_name(name))
    if category not in CATEGORIES:
        raise SmearscopeError(f"{location}: unknown category {name!r}; expected one of {', '.join(CATEGORIES)}")
    return category


def parse_annotation(
    location: str, category: str, xywh: Sequence[float], image_size: Sequence[float], attributes: Mapping[str, Any]
) -> Annotation:
    """Clip the box to `image_size`. Attributes with an unrecognized name or an unknown value are dropped."""
    if len(xywh) != 4 or not all(isinstance(number, int | float) for number in xywh):
        raise SmearscopeError(f"{location}: the box {xywh!r} is not four numbers")
    (x, y, width, height), (image_width, image_height) = xywh, image_size
    xyxy = max(x, 0), max(y, 0), min(x + width, image_width), min(y + height, image_height)
    if not (xyxy[0] < xyxy[2] and xyxy[1] < xyxy[3]):
        raise SmearscopeError(
            f"{location}: the box {list(xywh)} has no area inside its {image_width}x{image_height} image"
        )
    raw_values = {
        _normalize_name(name): value
        for name, value in attributes.items()
        if _normalize_name(value) not in _UNKNOWN_VALUES
    }
    names = [name for name in _ATTRIBUTE_VALUES if name in raw_values]
    return Annotation(category, xyxy, {name: _parse_attribute(location, name, raw_values[name]) for name in names})


def _parse_attribute(location: str, name: str, raw_value: Any) -> AttributeValue:
    """CVAT writes 2 as "2" or 2.0, and true as "true", depending on the attribute's input type."""
    values = {_normalize_name(value): value for value in _ATTRIBUTE_VALUES[name]}
    if _normalize_name(raw_value) not in values:
        expected = ", ".join(map(str, values.values()))
        raise SmearscopeError(f"{location}: {name} is {raw_value!r}; expected one of {expected}")
    return values[_normalize_name(raw_value)]


def _normalize_name(value: Any) -> str:
    return re.sub(r"(?<=\w)[\W_]+", "_", str(value).strip().lower().removesuffix(".0")).strip("_")
