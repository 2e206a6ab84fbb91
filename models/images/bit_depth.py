"""Decodes PNG and TIFF with over 8 bits per sample. Pillow keeps only the high byte, so 12-bit data would be black."""

import io

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from models.types import Array

_SENSOR_BITS = (8, 10, 12, 14, 16)


def decode_high_bit_depth(image: Image.Image, data: bytes) -> Image.Image:
    """Return the current page of `image` with 8 bits per sample."""
    if image.format == "PNG":
        samples = np.atleast_3d(imagecodecs.png_decode(data))
        is_cmyk, has_alpha = False, samples.shape[2] == 4
    else:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            file.filehandle.seek(image.tag_v2.offset)  # type: ignore[attr-defined]
            page = tifffile.TiffPage(file, image.tell())
            samples = np.atleast_3d(page.asarray().transpose(1, 2, 0) if page.axes == "SYX" else page.asarray())
        is_cmyk, has_alpha = image.mode == "CMYK", any(page.extrasamples)
    if is_cmyk:
        converted = Image.frombytes("CMYK", samples.shape[1::-1], (samples[..., :4] >> 8).astype(np.uint8).tobytes())
    else:
        converted = Image.fromarray(convert_to_8_bits(samples[..., :3] if samples.shape[2] > 2 else samples[..., 0]))
    if has_alpha:
        converted.putalpha(Image.fromarray(samples[..., -1] > 0))
    converted.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return converted


def convert_to_8_bits(samples: Array) -> Array:
    """Scale by the lowest sensor bit depth that fits `samples`, ignoring hot pixels, white labels and black borders."""
    subset = samples[::3, ::3]
    subset = subset[(subset > 0) & (subset < 2**16 - 1)]
    max_level = np.percentile(subset, 99.7) if subset.size else 2**16 - 1
    full_scale = next((2**bits - 1 for bits in _SENSOR_BITS if max_level < 2**bits), max_level)
    return cv2.convertScaleAbs(samples, alpha=255 / full_scale)
