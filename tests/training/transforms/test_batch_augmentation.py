import pytest
import torch

from training.transforms import batch_augmentation


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("is_autocast", [False, True])
def test_unwarped_images_are_the_eight_exact_symmetries(is_autocast):
    image = torch.rand(1, 56, 56)
    symmetries = torch.stack([view.rot90(turns, (1, 2)) for view in (image, image.flip(2)) for turns in range(4)])
    with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast):
        augmented = batch_augmentation.apply_random_affine(image.expand(100, -1, -1, -1), 0, (0.5, 2), 0.3, 0.3)
    errors, nearest = (augmented[:, None] - symmetries).abs().amax(dim=(2, 3, 4)).min(dim=1)
    assert errors.max() < 1e-3
    assert set(nearest.tolist()) == set(range(8))


def test_scale_and_shift_apply_in_output_pixels():
    images = torch.zeros(50, 1, 64, 64)
    images[..., 24:40, 24:40] = 1
    scaled = batch_augmentation.apply_random_affine(images, 1, (1.5, 1.5))
    assert scaled.sum(dim=(1, 2, 3)).tolist() == pytest.approx([24**2] * 50, rel=0.02)
    shifted = batch_augmentation.apply_random_affine(images, 1, max_shift=0.1)
    offsets = (shifted * (torch.arange(64) - 31.5)).sum(dim=(1, 2, 3)) / 16**2
    assert 4 < offsets.abs().max() <= 6.4 * 2**0.5


def test_mixup_adds_only_negatives():
    labels = torch.randint(2, (200,)).float()
    images = torch.stack([labels, 1 - labels], dim=1).view(-1, 2, 1, 1)
    mixed = batch_augmentation.mix_in_negatives(images, labels, probability=1)
    assert torch.equal(mixed[:, 0], images[:, 0])
    assert (mixed[labels == 1, 1] > 0).any()
