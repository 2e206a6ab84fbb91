from typing import get_args

import numpy as np
import pytest

from models.field_classifier.views import FIELD_CLASSES, PREDICTED_DEFECTS, VIEW_SIZE
from models.taxonomy import Preparation
from training.datasets.field_composites import COMPOSITE_SIZE, PatchBank, compose_field
from training.datasets.field_patches import extract_white_cells
from training.datasets.field_pools import load_field_pools
from training.datasets.fields import load_real_fields
from training.samplers.field_views import FieldViewSampler
from training.simulator.dataset import write_fields
from training.workspace import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("field-classifier")
    for seed, source in enumerate(("first", "second")):
        write_fields(directory / "data" / source, 2, seed, ("train",))
    return Workspace(directory / "data", directory / "run")


@pytest.fixture(scope="module")
def examples(workspace):
    sampler, rng = FieldViewSampler(load_field_pools(workspace, ())), np.random.default_rng(0)
    return [sampler.sample_example(rng) for _ in range(300)]


def test_examples_cover_every_class_with_finite_targets(examples):
    assert {each["field_class"] for each in examples} == set(range(len(FIELD_CLASSES)))
    assert {each["pixels"].shape for each in examples} == {(VIEW_SIZE, VIEW_SIZE, 3)}
    defects = np.array([each["defects"] for each in examples])
    assert defects.shape[1] == len(PREDICTED_DEFECTS)
    assert np.isfinite(defects).all()
    assert (defects.max(axis=0) > 1).all()


def test_the_red_cell_mask_is_aligned_with_the_pixels(examples):
    correlations = []
    for each in examples:
        if FIELD_CLASSES[each["field_class"]] == "thin" and each["is_window"] and each["red_cell_mask"].std() > 0.1:
            mask = each["red_cell_mask"]
            green = each["pixels"][..., 1].reshape(len(mask), -1, len(mask), VIEW_SIZE // len(mask)).mean(axis=(1, 3))
            correlations.append(np.corrcoef(mask.ravel(), -green.ravel())[0, 1])
    assert np.median(correlations) > 0.6


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize("preparation", get_args(Preparation))
def test_composites_use_real_patches_and_backgrounds(workspace, preparation, has_background):
    patches = extract_white_cells(load_real_fields(workspace, "train"))[0]
    assert patches
    background = np.full((COMPOSITE_SIZE, COMPOSITE_SIZE, 3), 200, np.uint8) if has_background else None
    for seed in range(2):
        field = compose_field(np.random.default_rng(seed), preparation, background, PatchBank(*[patches] * 4))
        assert field.rgb.shape == (COMPOSITE_SIZE, COMPOSITE_SIZE, 3)
        assert field.annotations


def test_an_excluded_source_is_not_pooled(workspace):
    assert {field.source for field in load_field_pools(workspace, ("second",))} == {"first", "simulated"}
