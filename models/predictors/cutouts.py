"""The classifier of segmented cells on a black background, which have no field to normalize against."""

import cv2
import numpy as np

from models.errors import UnreadableImageError
from models.image_ops import reduce_channels
from models.images.decoding import decode_image
from models.runtime.model import BatchShape, Outputs
from models.runtime.onnx_model import DeviceChoice, OnnxModel, resolve_device
from models.runtime.threads import ThreadBudget
from models.types import Array

CUTOUT_SIZE = 56
CUTOUT_ZERO = 96
PAPER_SIZE = 32
_BLACK_LEVEL = 40
_RESIDUAL_GAIN = 200
_MAX_IMAGE_SIZE = 600
_MIN_CHROMA = 6


class CutoutClassifier:
    def __init__(self, model: bytes, device: DeviceChoice = "auto", threads: int | None = None) -> None:
        device = resolve_device(device)
        self._model = OnnxModel(model, device, ThreadBudget(threads), [BatchShape(1)] if device == "cuda" else ())

    def predict_file(self, data: bytes, filename: str) -> float:
        """Return the probability that the cell in an image file is infected."""
        rgb = decode_image(data, filename)
        if not is_cutout(rgb):
            raise UnreadableImageError(filename, "this is not one cell cut out on black; for a field, use `analyze`")
        if np.ptp(rgb, axis=2).max() < _MIN_CHROMA:
            raise UnreadableImageError(filename, "the image has no colour, and parasites are told by their stain")
        return self.postprocess(self.infer(self.preprocess(rgb)))

    def preprocess(self, rgb: Array) -> Array:
        return prepare_cutout(rgb, self._model.input_size)[None]

    def infer(self, pixels: Array) -> Outputs:
        return self._model.run(pixels)

    def postprocess(self, outputs: Outputs) -> float:
        return round(float(outputs["infected"][0]), 4)


def is_cutout(rgb: Array) -> bool:
    return max(rgb.shape) <= _MAX_IMAGE_SIZE and 0.1 < _compute_foreground_mask(rgb).mean() < 0.99


def _compute_foreground_mask(rgb: Array) -> Array:
    return reduce_channels(np.maximum, rgb) > _BLACK_LEVEL


def compute_cutout_mask(rgb: Array) -> Array:
    """Return the cell's mask, eroded to remove the dark compression artifacts along its edge."""
    foreground = _compute_foreground_mask(rgb).astype(np.uint8)
    kernel = np.ones((3, 3), np.uint8)
    return cv2.erode(foreground, kernel, iterations=max(1, round(len(rgb) / 80))).astype(bool)


def compute_cutout_residual(rgb: Array, mask: Array) -> Array:
    """Return the optical density relative to the cell's median, and zero outside `mask`."""
    log_rgb = np.log(rgb.astype(np.float32) + 1)
    median = np.median(log_rgb[mask], axis=0) if mask.any() else 0
    return (median - log_rgb) * mask[..., None]


def prepare_cutout(rgb: Array, input_size: int) -> Array:
    """`input_size` identifies the network, and so its preprocessing."""
    return _apply_spcnn_preprocessing(rgb) if input_size == PAPER_SIZE else _apply_residual_preprocessing(rgb)


def _apply_spcnn_preprocessing(rgb: Array) -> Array:
    """Resize, dilate and apply CLAHE, as the SPCNN paper does. It gives no kernel or grid size."""
    resized = cv2.resize(rgb, (PAPER_SIZE, PAPER_SIZE), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(cv2.dilate(resized, np.ones((2, 2), np.uint8)), cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(4, 4)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def _apply_residual_preprocessing(rgb: Array) -> Array:
    """Return four channels: the residual density and the cell's mask."""
    mask = compute_cutout_mask(rgb)
    channels = np.dstack([CUTOUT_ZERO + _RESIDUAL_GAIN * compute_cutout_residual(rgb, mask), mask * np.float32(255)])
    resized = cv2.resize(channels, (CUTOUT_SIZE, CUTOUT_SIZE), interpolation=cv2.INTER_AREA)
    return resized.round().clip(0, 255).astype(np.uint8)
