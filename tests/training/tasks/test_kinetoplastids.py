import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.preprocess.roi_crops import ROI_SIZE, crop_roi, from_roi_coordinates, to_roi_coordinates
from training.tasks.kinetoplastids import KinetoplastidTask

BOXES = st.tuples(*[st.integers(20, 150)] * 2, *[st.integers(12, 140)] * 2).map(
    lambda box: np.array([[box[0], box[1], box[0] + box[2], box[1] + box[3]]])
)


def find_dark_box(pixels):
    x, y, width, height = cv2.boundingRect((pixels < 116).astype(np.uint8))
    return np.array([x, y, x + width, y + height]) / ROI_SIZE


def draw_dark_box(box):
    image = np.full((300, 300, 3), 232, np.uint8)
    image[box[0, 1] : box[0, 3], box[0, 0] : box[0, 2]] = 0
    return image


@given(BOXES)
def test_roi_coordinates_match_the_crop_and_round_trip(box):
    proposed = box + np.array([3, -2, 5, 1])
    roi_xyxy = to_roi_coordinates(box, proposed)
    assert find_dark_box(crop_roi(draw_dark_box(box), proposed[0])[..., 0]) == pytest.approx(
        roi_xyxy[0], abs=1.01 / ROI_SIZE
    )
    assert from_roi_coordinates(roi_xyxy, proposed) == pytest.approx(box)


@given(BOXES, st.booleans(), st.booleans())
def test_an_echoed_example_keeps_its_box_on_the_parasite(box, across, diagonally):
    pixels = crop_roi(draw_dark_box(box), box[0] + np.array([4, 0, 7, 1]))
    batch = {"pixels": torch.from_numpy(pixels[None]), "xyxy": torch.from_numpy(find_dark_box(pixels[..., 0])[None])}
    echoed = KinetoplastidTask().flip_batch(batch, across, diagonally)
    assert find_dark_box(echoed["pixels"][0, ..., 0].numpy()) == pytest.approx(echoed["xyxy"][0].numpy())
