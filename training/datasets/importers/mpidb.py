"""Imports MP-IDB as published: SPECIES/img has the images and SPECIES/gt the masks, named SLIDE-NUMBER-STAGES."""

from pathlib import Path

import cv2
import numpy as np

from models.errors import SmearscopeError
from models.images.decoding import decode_image
from models.taxonomy import KINETOPLASTIDS, PLASMODIA, STAGES, AttributeValue
from training.datasets.coco import Entry, find_sources, read_split, write_source
from training.datasets.labels import Annotation

SOURCE = "mp-idb-four-species"
_STAGE_BY_LETTER = {stage[0].upper(): stage for stage in STAGES}
_MIN_PARASITE_AREA = 30


def import_mpidb(input_directory: Path, data: Path) -> list[Entry]:
    """The test split gets each species' last slide, and any slide that is in another source's test split."""
    test_images = read_split(data, "test") if find_sources(data) else []
    existing_test_slides = {image.group for image in test_images if image.source != SOURCE}
    entries = []
    for species in PLASMODIA:
        paths = sorted((input_directory / species.capitalize() / "img").glob("*-*-*.*"))
        slides = sorted({_get_slide_id(path) for path in paths})
        test_slides = existing_test_slides | set(slides[1:][-1:])
        entries += [
            _read_entry(path, species, "test" if _get_slide_id(path) in test_slides else "train") for path in paths
        ]
    if not entries:
        raise SmearscopeError(
            f"{input_directory} has no images in Falciparum/img, Vivax/img, Ovale/img or Malariae/img"
        )
    write_source(data / SOURCE, entries, ["plasmodium", *KINETOPLASTIDS])
    return entries


def _get_slide_id(image_path: Path) -> str:
    return image_path.name.split("-")[0]


def _read_entry(image_path: Path, species: str, split: str) -> Entry:
    # Releases differ in the masks' file type and stage suffix, so match on the field id alone.
    field_id, stage_letters = image_path.stem.rsplit("-", 1)
    mask_directory = image_path.parent.parent / "gt"
    mask_path = next(mask_directory.glob(f"{field_id}-*"), None)
    if mask_path is None:
        raise SmearscopeError(f"{image_path} has no mask in {mask_directory}")
    mask = decode_image(mask_path.read_bytes(), str(mask_path))[..., 1] > 127
    components = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    boxes = sorted(components[components[:, cv2.CC_STAT_AREA] >= _MIN_PARASITE_AREA, :4].tolist())
    stages = [_STAGE_BY_LETTER.get(letter) for letter in stage_letters.split("_")]
    # The file name lists the stages from left to right, but may list consecutive equal stages once.
    if len(stages) != len(boxes):
        stages = [stages[0] if len(set(stages)) == 1 else None] * len(boxes)
    annotations = []
    for (x, y, width, height), stage in zip(boxes, stages, strict=True):
        attributes: dict[str, AttributeValue] = {"species": species, **({"stage": stage} if stage else {})}
        annotations.append(Annotation("plasmodium", (x, y, x + width, y + height), attributes))
    image = {"file_name": str(image_path.resolve()), "split": split, "group": _get_slide_id(image_path)}
    return image | {"width": mask.shape[1], "height": mask.shape[0]}, annotations
