"""Imports a lab's own labelled data set, in COCO or YOLO format."""

import json
from pathlib import Path
from typing import Any

from tqdm import tqdm

from models.analyzer import Analyzer
from models.errors import SmearscopeError
from models.taxonomy import KINETOPLASTIDS, RED_CELL_MICRONS
from training.datasets.coco import Entry, attribute_errors_to, read_entries, write_source
from training.datasets.importers.yolo import read_yolo_categories, read_yolo_entries

SOURCE = "lab"
_LABEL_FILE_PATTERNS = (
    "annotations.json",
    "annotations/instances*.json",
    "*/_annotations.coco.json",
    "*.yaml",
    "obj.names",
)
_SPLIT_ALIASES = {"val": "val", "valid": "val", "validation": "val", "test": "test"}


def import_lab_dataset(dataset: Path, data: Path, analyzer: Analyzer, microns_per_pixel: float | None) -> set[str]:
    """Write `dataset` as a source under `data`, and return the categories that have boxes."""
    entries, complete_for = _read_dataset(dataset)
    categories = _get_labelled_categories(entries)
    if not categories:
        raise SmearscopeError(f"{dataset} has no labelled boxes")
    for image, _ in tqdm(entries, "checking images"):
        given_scale = image.get("microns_per_pixel") or microns_per_pixel
        image["microns_per_pixel"] = _validate_and_measure_scale(image, analyzer, given_scale)
    write_source(data / SOURCE, entries, complete_for)
    return categories


def _validate_and_measure_scale(image: dict[str, Any], analyzer: Analyzer, microns_per_pixel: float | None) -> float:
    """Return the image's microns per pixel. Raise if it is rejected, or its size differs from the labelled one."""
    path = Path(image["file_name"])
    result = analyzer.analyze(path.read_bytes(), str(path), microns_per_pixel, "tissue" if microns_per_pixel else None)
    if (result.width, result.height) != (image["width"], image["height"]):
        raise SmearscopeError(
            f"{path} is {result.width}x{result.height} after EXIF orientation, "
            f"but labelled as {image['width']}x{image['height']}"
        )
    if result.rejection_reason:
        raise SmearscopeError(f"{path}: {result.rejection_reason}")
    if not (result.scale_source and result.cell_diameter):
        raise SmearscopeError(f"{path} has no red cells to measure its scale from: pass --microns-per-pixel")
    return RED_CELL_MICRONS / result.cell_diameter


def _read_dataset(dataset: Path) -> tuple[list[Entry], set[str]]:
    """Return the entries and `complete_for`, the categories in which a missing box means absence."""
    root = dataset if dataset.is_dir() else dataset.parent
    matches = (sorted(root.glob(pattern)) for pattern in _LABEL_FILE_PATTERNS)
    label_files = [dataset] if dataset.is_file() else next(filter(None, matches), [])
    if not label_files:
        raise SmearscopeError(f"{dataset} has no label file; expected one of {', '.join(_LABEL_FILE_PATTERNS)}")
    if label_files[0].suffix == ".json":
        return _read_coco_dataset(root, label_files)
    return _read_yolo_dataset(root, label_files[0])


def _read_yolo_dataset(root: Path, names_file: Path) -> tuple[list[Entry], set[str]]:
    categories = read_yolo_categories(names_file)
    entries = read_yolo_entries(root, categories)
    for image, _ in entries:
        image["split"] = _infer_split(Path(image["file_name"]).parent.relative_to(root.resolve()))
    return entries, {*categories.values(), *KINETOPLASTIDS}


def _read_coco_dataset(root: Path, label_files: list[Path]) -> tuple[list[Entry], set[str]]:
    entries, complete_for = [], set()
    for label_file in label_files:
        with attribute_errors_to(label_file):
            coco = json.loads(label_file.read_bytes())
            file_entries = read_entries(label_file, coco)
            # Not `coco["categories"]`: some tools add a parent category that no box has.
            default_categories = _get_labelled_categories(file_entries) | set(KINETOPLASTIDS)
            complete_for |= set((coco.get("info") or {}).get("complete_for", default_categories))
        for image, _ in file_entries:
            image["file_name"] = str(_find_image(label_file, image["file_name"]))
            image.setdefault("split", _infer_split(label_file.relative_to(root)))
        entries += file_entries
    return entries, complete_for


def _get_labelled_categories(entries: list[Entry]) -> set[str]:
    return {annotation.category for _, annotations in entries for annotation in annotations}


def _infer_split(path: Path) -> str:
    """Annotation tools put the split in a file or directory name, as in `instances_val2017.json`."""
    tokens = [token.rstrip("0123456789") for part in path.with_suffix("").parts for token in part.lower().split("_")]
    return next((_SPLIT_ALIASES[token] for token in tokens if token in _SPLIT_ALIASES), "train")


def _find_image(label_file: Path, file_name: str) -> Path:
    image_root, subset = label_file.resolve().parent.parent / "images", label_file.stem.removeprefix("instances_")
    for directory in (label_file.parent, label_file.parent / "images", image_root / subset, image_root):
        if (path := directory / file_name.replace("\\", "/")).is_file():
            return path.resolve()
    raise SmearscopeError(f"{label_file}: the image {file_name} is neither beside it nor in an images directory")
