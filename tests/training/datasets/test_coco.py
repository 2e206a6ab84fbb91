import pytest

from models.errors import SmearscopeError
from training.datasets.coco import read_split, write_source


def write_images(directory, images):
    entries = [({"file_name": f"{index}.jpg"} | image, []) for index, image in enumerate(images)]
    write_source(directory, entries, [])


def test_validation_is_made_of_whole_training_groups_and_only_the_split_decides_training(tmp_path):
    groups = ["large"] * 8 + ["small"] * 2 + ["unseen"]
    for source in ("mpidb", "thick/nested"):
        images = [{"group": group, "split": "test" if group == "unseen" else "train"} for group in groups]
        write_images(tmp_path / source, images)
    for split, group in (("train", "large"), ("val", "small"), ("test", "unseen")):
        actual = {(image.source, image.group) for image in read_split(tmp_path, split)}
        assert actual == {("mpidb", group), ("thick/nested", group)}


@pytest.mark.parametrize(
    ("source", "keys", "expected"),
    [
        ("lab", {}, "thin"),
        ("thick/lab", {}, "thick"),
        ("thickness", {}, "thin"),
        ("lab", {"life_stage": "amastigote"}, "tissue"),
        ("lab", {"life_stage": "promastigote"}, "culture"),
        ("thick/lab", {"preparation": "thin"}, "thin"),
    ],
)
def test_preparation_is_given_or_inferred(tmp_path, source, keys, expected):
    write_images(tmp_path / source, [{"split": "test"} | keys])
    assert [image.preparation for image in read_split(tmp_path, "test")] == [expected]


def test_an_unknown_preparation_names_the_file(tmp_path):
    write_images(tmp_path / "lab", [{"split": "test", "preparation": "wet"}])
    with pytest.raises(SmearscopeError, match=r"annotations\.json.*'wet'"):
        read_split(tmp_path, "test")


def test_label_overrides_apply_to_training_and_never_to_scoring(real_data):
    def count_ignored(split, for_training):
        images = read_split(real_data, split, for_training)
        return sum(image.labels.ignore.sum() for image in images if image.source == "abbas")

    assert count_ignored("train", for_training=True) > count_ignored("train", for_training=False) == 0
    assert count_ignored("test", for_training=True) == 0
