"""Reads YOLO labels: a text file for each image, with a line for each box."""

from pathlib import Path

import yaml
from PIL import Image

from models.errors import SmearscopeError
from models.images.decoding import FORMATS, decode_image
from training.datasets.annotations import parse_annotation, parse_category
from training.datasets.coco import Entry, attribute_errors_to
from training.datasets.labels import Annotation


def read_yolo_categories(names_file: Path) -> dict[int, str]:
    """Map class ids to categories, from a Darknet `.names` file or an Ultralytics YAML file."""
    with attribute_errors_to(names_file):
        text = names_file.read_text(encoding="utf-8-sig")
        try:
            names = text.strip().splitlines() if names_file.suffix == ".names" else yaml.safe_load(text)["names"]
        except yaml.YAMLError as error:
            raise ValueError(error) from None
        items = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(class_id): parse_category(name, str(names_file)) for class_id, name in items}


def read_yolo_entries(root: Path, categories: dict[int, str]) -> list[Entry]:
    """An image with no label file is a negative."""
    image_suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
    entries: list[Entry] = []
    for image_path in sorted(root.rglob("*")):
        relative_path = image_path.relative_to(root)
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in relative_path.parts)
        if is_hidden or image_path.suffix.lower() not in image_suffixes:
            continue
        height, width = decode_image(image_path.read_bytes(), str(image_path)).shape[:2]
        label_file = _find_label_file(root, relative_path)
        lines = label_file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if label_file else []
        annotations = [
            _parse_line(f"{label_file}, line {line_number}", line, categories, width, height)
            for line_number, line in enumerate(lines, 1)
            if line.strip()
        ]
        image = {"file_name": str(root.resolve() / relative_path), "width": width, "height": height}
        entries.append((image, annotations))
    return entries


def _find_label_file(root: Path, relative_image_path: Path) -> Path | None:
    """Search the same path under `labels` in place of `images`, then the image's own directory."""
    mirrored_path = Path(*("labels" if part == "images" else part for part in relative_image_path.parts))
    candidates = (root / path.with_suffix(".txt") for path in (mirrored_path, relative_image_path))
    return next((path for path in candidates if path.exists()), None)


def _parse_line(
    location: str, line: str, categories: dict[int, str], image_width: int, image_height: int
) -> Annotation:
    try:
        class_id, x, y, width, height = map(float, line.split())
    except ValueError:
        raise SmearscopeError(
            f"{location}: expected a class, then the box's center x, y, width and height from 0 to 1; got {line!r}"
        ) from None
    if class_id not in categories:
        raise SmearscopeError(f"{location}: class {class_id:g} has no name")
    xywh = (x - width / 2) * image_width, (y - height / 2) * image_height, width * image_width, height * image_height
    return parse_annotation(location, categories[int(class_id)], xywh, (image_width, image_height), {})
