import json

import pytest
from PIL import Image

from harness.images import get_simulated_field
from models.errors import SmearscopeError
from training.datasets.coco import read_split
from training.datasets.importers.lab import import_lab_dataset
from training.datasets.labels import CATEGORIES

FIELD_CONFIG = {"width": 400, "height": 300, "cell_diameter": 40, "clutter": 0, "white_cells": 0}


def write_image(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(get_simulated_field(**FIELD_CONFIG)[0] if pixels is None else pixels).save(path)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8-sig")


def write_cvat_dataset(directory, size=(400, 300), **annotation):
    write_image(directory / "images" / "Validation" / "поле 1.jpg")
    coco = {
        "categories": [{"id": 7, "name": "T. cruzi"}],
        "images": [{"id": 3, "file_name": "поле 1.jpg", "width": size[0], "height": size[1]}],
        "annotations": [{"id": 12, "image_id": 3, "category_id": 7, "bbox": [360, 30, 80, 60]} | annotation],
    }
    write_text(directory / "annotations" / "instances_Validation.json", json.dumps(coco))


def write_ultralytics_dataset(directory, line="1 1 0.2 0.2 0.2"):
    write_image(directory / "images" / "val" / "a.JPG")
    write_text(directory / "labels" / "val" / "a.txt", f"{line}\r\n\r\n")
    write_text(directory / "data.yaml", "names:\n  0: Leishmania\n  1: Trypanosoma cruzi\n")


def write_darknet_dataset(directory):
    write_image(directory / "obj_valid_data" / "a.png")
    write_text(directory / "obj_valid_data" / "a.txt", "0 1 0.2 0.2 0.2")
    write_text(directory / "obj.names", "trypanosoma_cruzi\n")


def import_single_image(analyzer, directory, microns_per_pixel=None):
    import_lab_dataset(directory / "set", directory / "data", analyzer, microns_per_pixel)
    (image,) = read_split(directory / "data", "val")
    return image


@pytest.mark.parametrize("write_dataset", [write_cvat_dataset, write_ultralytics_dataset, write_darknet_dataset])
def test_every_format_gives_the_same_clipped_box(analyzer, tmp_path, write_dataset):
    write_dataset(tmp_path / "set")
    image = import_single_image(analyzer, tmp_path)
    assert image.path.exists()
    assert image.labels.xyxy.tolist() == [[360, 30, 400, 90]]
    assert CATEGORIES[image.labels.category[0]] == "trypanosoma_cruzi"
    assert image.microns_per_pixel == pytest.approx(7.5 / 40, rel=0.15)


@pytest.mark.parametrize(
    ("write_dataset", "message"),
    [
        (lambda directory: directory.mkdir(), "has no label file"),
        (
            lambda directory: write_cvat_dataset(directory, attributes={"curvature": "bent"}),
            "annotation 12 of поле 1.jpg: curvature is 'bent'",
        ),
        (
            lambda directory: write_cvat_dataset(directory, attributes={"dot_count": -1}),
            "annotation 12 .*dot_count is -1",
        ),
        (
            lambda directory: write_cvat_dataset(directory, attributes={"dot_count": True}),
            "annotation 12 .*dot_count is True",
        ),
        (
            lambda directory: write_cvat_dataset(directory, bbox=[400, 30, 80, 60]),
            "annotation 12 .*has no area inside its 400x300",
        ),
        (lambda directory: write_cvat_dataset(directory, bbox=[1, 2]), "annotation 12 .*four numbers"),
        (lambda directory: write_cvat_dataset(directory, image_id=4), "annotation 12: its image_id"),
        (
            lambda directory: write_cvat_dataset(directory, size=(800, 600)),
            "400x300 after EXIF orientation, but labelled as 800x600",
        ),
        (lambda directory: write_text(directory / "annotations.json", "{"), "annotations.json cannot be read"),
        (
            lambda directory: write_ultralytics_dataset(directory, "5 0.5 0.5 0.1 0.1"),
            "a.txt, line 1: class 5 has no name",
        ),
        (
            lambda directory: write_ultralytics_dataset(directory, "1 0,5 0,5 0,1 0,1"),
            "a.txt, line 1: expected a class",
        ),
        (
            lambda directory: write_ultralytics_dataset(directory, "1 200 150 40 40"),
            "a.txt, line 1: the box .* has no area",
        ),
        (lambda directory: write_text(directory / "obj.names", "cat"), "unknown category 'cat'"),
    ],
)
def test_invalid_dataset_error_names_the_location(analyzer, tmp_path, write_dataset, message):
    write_dataset(tmp_path / "set")
    with pytest.raises(SmearscopeError, match=message):
        import_single_image(analyzer, tmp_path)


def test_image_without_red_cells_requires_microns_per_pixel(analyzer, tmp_path):
    write_darknet_dataset(tmp_path / "set")
    write_image(
        tmp_path / "set" / "obj_valid_data" / "a.png",
        get_simulated_field(**FIELD_CONFIG | {"coverage": 0, "white_cells": 7})[0],
    )
    with pytest.raises(SmearscopeError, match="scale"):
        import_single_image(analyzer, tmp_path)
    assert import_single_image(analyzer, tmp_path, 0.2).microns_per_pixel == pytest.approx(0.2)
