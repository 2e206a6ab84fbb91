"""Labelled fields: one directory for each source, with a COCO annotations.json."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from models.errors import SmearscopeError
from models.taxonomy import Preparation
from training.datasets.annotations import parse_annotation, parse_category
from training.datasets.label_overrides import apply_label_override
from training.datasets.labels import CATEGORIES, Annotation, Labels

_MAX_VALIDATION_FRACTION = 0.2

Entry = tuple[dict[str, Any], list[Annotation]]
"""An image as COCO describes it, with its boxes."""


@dataclass(frozen=True)
class LabelledImage:
    source: str
    path: Path
    group: str | None
    """The patient or slide, where it is known."""
    labels: Labels
    complete_for: frozenset[str]
    """The categories in which a missing box means absence."""
    species: str | None = None
    """The malaria species, from the image or else from its boxes."""
    microns_per_pixel: float | None = None
    preparation: Preparation = "thin"
    stage: str | None = None
    """The malaria stage, for an image that has no boxes."""
    red_cell_count: int | None = None
    """The labeller's count of whole red cells."""


def find_sources(data: Path) -> dict[str, Path]:
    """Map each source's name, which is its path under `data`, to its annotation file."""
    return {file.parent.relative_to(data).as_posix(): file for file in sorted(data.glob("*/**/annotations.json"))}


def read_split(data: Path, split: str, for_training: bool = False) -> list[LabelledImage]:
    sources = find_sources(data)
    if not sources:
        raise SmearscopeError(f"{data} has no subdirectory with an annotations.json")
    return [image for name, file in sources.items() for image in _read_source(name, file, split, for_training)]


@contextmanager
def attribute_errors_to(file: Path) -> Iterator[None]:
    """Report any parsing error in the block as a SmearscopeError that names `file`."""
    try:
        yield
    except KeyError as error:
        raise SmearscopeError(f"{file} is incomplete: it lacks {error}") from None
    except (OSError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise SmearscopeError(f"{file} cannot be read: {error}") from None


def read_entries(file: Path, coco: dict[str, Any], for_training: bool = False) -> list[Entry]:
    names = {category["id"]: category["name"] for category in coco["categories"]}
    images = {image["id"]: image for image in coco["images"]}
    annotations = defaultdict(list)
    for entry in coco["annotations"]:
        where = f"{file}, annotation {entry['id']}"
        if entry["image_id"] not in images or entry["category_id"] not in names:
            raise SmearscopeError(f"{where}: its image_id or category_id is not in the file")
        image = images[entry["image_id"]]
        where += f" of {image['file_name']}"
        category, size = parse_category(names[entry["category_id"]], where), (image["width"], image["height"])
        annotation = parse_annotation(where, category, entry["bbox"], size, entry.get("attributes") or {})
        annotation = replace(annotation, ignore=bool(entry.get("iscrowd")))
        annotations[image["id"]].append(
            apply_label_override(file.parent.name, entry["id"], annotation) if for_training else annotation
        )
    return [(image, annotations[number]) for number, image in images.items()]


def write_source(directory: Path, entries: list[Entry], complete_for: Iterable[str]) -> None:
    boxes = [(number, each) for number, (_, annotations) in enumerate(entries, 1) for each in annotations]
    coco = {
        "info": {"complete_for": sorted(complete_for)},
        "categories": [{"id": number, "name": name} for number, name in enumerate(CATEGORIES, 1)],
        "images": [image | {"id": number} for number, (image, _) in enumerate(entries, 1)],
        "annotations": [_to_coco(each) | {"id": id, "image_id": image} for id, (image, each) in enumerate(boxes, 1)],
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "annotations.json").write_text(json.dumps(coco), encoding="utf-8")


def _to_coco(annotation: Annotation) -> dict[str, Any]:
    x0, y0, x1, y1 = annotation.xyxy
    return {
        "category_id": CATEGORIES.index(annotation.category) + 1,
        "bbox": [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)],
        "area": round((x1 - x0) * (y1 - y0)),
        "iscrowd": int(annotation.ignore),
        "attributes": dict(annotation.attributes),
    }


def _read_source(name: str, file: Path, split: str, for_training: bool) -> list[LabelledImage]:
    with attribute_errors_to(file):
        coco = json.loads(file.read_bytes())
        validation_groups = _select_validation_groups(coco["images"])
        return [
            LabelledImage(
                source=name,
                path=file.parent / image["file_name"],
                group=image.get("group"),
                labels=Labels.from_annotations(annotations),
                complete_for=frozenset(coco["info"]["complete_for"]),
                species=image.get("species") or _get_only_species(annotations),
                microns_per_pixel=image.get("microns_per_pixel"),
                preparation=_get_preparation(name, image, annotations),
                stage=image.get("stage"),
                red_cell_count=image.get("red_cell_count"),
            )
            for image, annotations in read_entries(file, coco, for_training)
            if split
            == ("val" if image["split"] == "train" and _get_group(image) in validation_groups else image["split"])
        ]


def _get_preparation(source: str, image: dict[str, Any], annotations: list[Annotation]) -> Preparation:
    """Use the image's `preparation` key, else infer it from the source's name and the Leishmania labels."""
    if preparation := image.get("preparation"):
        if preparation not in get_args(Preparation):
            raise ValueError(f"preparation is {preparation!r}; expected one of {', '.join(get_args(Preparation))}")
        return preparation
    source_words = re.split(r"[\W_]", source)
    if "thick" in source_words:
        return "thick"
    if "promastigotes" in source_words or image.get("life_stage") == "promastigote":
        return "culture"
    categories = {annotation.category for annotation in annotations}
    has_amastigotes = image.get("life_stage") == "amastigote" or "leishmania" in categories
    return "tissue" if has_amastigotes and "red_cell" not in categories else "thin"


def _get_only_species(annotations: list[Annotation]) -> str | None:
    named = {str(each.attributes["species"]) for each in annotations if "species" in each.attributes}
    return named.pop() if len(named) == 1 else None


def _get_group(image: dict[str, Any]) -> str:
    return str(image.get("group", image["file_name"]))


def _select_validation_groups(images: list[dict[str, Any]]) -> set[str]:
    """For a source with no val split, select its smallest training groups, up to a fifth of its images."""
    if any(image["split"] == "val" for image in images):
        return set()
    group_sizes = Counter(_get_group(image) for image in images if image["split"] == "train")
    validation_groups, remaining_count = set(), _MAX_VALIDATION_FRACTION * group_sizes.total()
    for group in sorted(group_sizes, key=lambda name: (group_sizes[name], name)):
        if (remaining_count := remaining_count - group_sizes[group]) < 0:
            break
        validation_groups.add(group)
    return validation_groups
