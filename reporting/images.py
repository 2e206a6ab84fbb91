"""Renders thumbnails, annotated fields and heat maps."""

import io
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from PIL import Image

from models.image_ops import resize_image
from models.results import Box, HeatMap
from models.types import Array
from reporting.schema import Detection

_HEAT_MAP_SIZE = 256
_MAX_OVERLAY_ALPHA = 0.55
_THUMBNAIL_SIZE = 224
_MAX_FIELD_SIZE = 4096
_BOX_COLOR = (0, 110, 90)

ImageLoader = Callable[[int], Array | None]
"""Returns a field's RGB pixels by its number, or None if the image cannot be read."""


def render_thumbnail_jpeg(rgb: Array, box: Box) -> bytes:
    x0, y0, x1, y1 = box
    x, y, half_size = (x0 + x1) / 2, (y0 + y1) / 2, max(0.75 * max(x1 - x0, y1 - y0), 16)
    return _encode_jpeg(
        _crop_and_resize(rgb, (x - half_size, y - half_size, x + half_size, y + half_size), _THUMBNAIL_SIZE)
    )


def render_field_jpeg(rgb: Array, detections: Sequence[Detection] = ()) -> bytes:
    """Return the field as a JPEG of at most _MAX_FIELD_SIZE pixels a side, with `detections` boxed and labelled."""
    scale = min(1, _MAX_FIELD_SIZE / max(rgb.shape))
    canvas = resize_image(rgb, scale)
    thickness = max(1, round(max(canvas.shape) / 800))
    for detection in detections:
        x0, y0, x1, y1 = (round(coordinate * scale) for coordinate in detection.box)
        label = f"{detection.id} {detection.label}"
        label += "" if detection.counted else " (not counted)"
        font = cv2.FONT_HERSHEY_SIMPLEX, 0.3 * thickness + 0.1
        (width, height), baseline = cv2.getTextSize(label, *font, 1)
        x, y = max(0, min(x0, canvas.shape[1] - width - 4)), max(y0, height + baseline + 2)
        cv2.rectangle(canvas, (x0, y0), (x1, y1), _BOX_COLOR, thickness)
        cv2.rectangle(canvas, (x, y - height - baseline - 2), (x + width + 4, y), _BOX_COLOR, cv2.FILLED)
        cv2.putText(
            canvas, label, (x + 2, y - baseline), *font, (255, 255, 255), (thickness + 1) // 3 or 1, cv2.LINE_AA
        )
    return _encode_jpeg(canvas)


def render_heat_map_png(rgb: Array, heat_map: HeatMap) -> bytes:
    """Return the cell's crop beside a copy with `heat_map` overlaid and its peak circled."""
    x0, y0, x1, _ = heat_map.box
    cell = _crop_and_resize(rgb, heat_map.box, _HEAT_MAP_SIZE)
    heat = cv2.resize(heat_map.levels, (_HEAT_MAP_SIZE, _HEAT_MAP_SIZE), interpolation=cv2.INTER_CUBIC)
    alpha = _MAX_OVERLAY_ALPHA * heat[..., None] / 255
    overlay = ((1 - alpha) * cell + alpha * cv2.applyColorMap(heat, cv2.COLORMAP_VIRIDIS)[..., ::-1]).astype(np.uint8)
    x, y = ((np.array(heat_map.peak) - (x0, y0)) * _HEAT_MAP_SIZE / (x1 - x0)).round().astype(int).tolist()
    for level, width in ((0, 4), (255, 2)):
        cv2.circle(overlay, (x, y), _HEAT_MAP_SIZE // 9, (level,) * 3, width, cv2.LINE_AA)
    buffer = io.BytesIO()
    Image.fromarray(np.hstack([cell, overlay])).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _crop_and_resize(rgb: Array, box: Box, size: int) -> Array:
    """Crop `box` and resize it to `size`. Any part outside the image is padded with black."""
    x0, y0, x1, y1 = (round(coordinate) for coordinate in box)
    left, top = max(0, x0), max(0, y0)
    visible = Image.fromarray(rgb[top:y1, left:x1])
    return np.asarray(
        visible.crop((x0 - left, y0 - top, x1 - left, y1 - top)).resize((size, size), Image.Resampling.BICUBIC)
    )


def _encode_jpeg(rgb: Array) -> bytes:
    """Disable chroma subsampling: a chromatin dot is identified by its color."""
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()
