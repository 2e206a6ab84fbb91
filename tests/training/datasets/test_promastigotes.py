import cv2
import numpy as np
import pytest

from training.datasets.promastigotes import SOURCE, extract_promastigote_patch, list_promastigote_crops
from training.samplers.sprites import draw_crop_background, draw_promastigote

BACKGROUND = (90, 140, 120)


def make_crop(has_parasite=True):
    """Return a green crop with a body at x 10 to 90, and a flagellum that ends at x 190."""
    rgb = np.full((90, 200, 3), BACKGROUND, np.uint8)
    if has_parasite:
        cv2.line(rgb, (90, 20), (190, 20), (80, 115, 110), 3)
        cv2.ellipse(rgb, (50, 20), (40, 10), 0, 0, 360, (60, 50, 90), cv2.FILLED)
    return (rgb + np.random.default_rng(0).normal(0, 1, rgb.shape)).astype(np.uint8)


def test_the_mask_covers_the_body_and_flagellum_and_the_background_neither():
    patch = extract_promastigote_patch(make_crop())
    x, y, width, height = cv2.boundingRect(patch.mask.astype(np.uint8))
    assert (x, y, x + width, y + height) == pytest.approx((10, 10, 192, 31), abs=4)
    assert np.abs(patch.background).max() < 0.1 < patch.density.max()


def test_a_crop_with_no_visible_parasite_is_skipped():
    assert extract_promastigote_patch(make_crop(has_parasite=False)) is None


def test_only_the_sprite_with_the_parasite_is_labelled():
    patches, rng = [extract_promastigote_patch(make_crop())], np.random.default_rng(0)
    real_sprites = [sprite for _ in range(8) if (sprite := draw_promastigote(patches, rng, 5)).palette is not None]
    assert {(sprite.category, sprite.attributes["flagellum_present"]) for sprite in real_sprites} == {
        ("leishmania", True)
    }
    assert draw_crop_background(patches, rng, 5).category is None


def test_validation_takes_whole_training_groups_and_no_test_crop(tmp_path):
    rows = [
        f"{split}-{group}-{index},{group},{split}"
        for split in ("train", "test")
        for group in range(40)
        for index in (0, 1)
    ]
    (tmp_path / SOURCE).mkdir()
    (tmp_path / SOURCE / "index.csv").write_text("\n".join(["file,group,split", *rows]))
    train, val, test = (
        {path.name[:-2] for path in list_promastigote_crops(tmp_path, split)} for split in ("train", "val", "test")
    )
    assert 0 < len(val) < len(train) == 40 - len(val)
    assert test == {f"test-{group}" for group in range(40)}
