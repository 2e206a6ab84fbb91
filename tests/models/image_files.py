"""Encoders for the file variants that cameras and microscope software write."""

import io
import struct

import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms

_INVERSE_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def apply_camera_orientation(rgb, orientation):
    """Return the pixels and EXIF that a camera stores for the upright image `rgb`."""
    image, exif = Image.fromarray(rgb), Image.Exif()
    exif[0x0112] = orientation
    return np.asarray(
        image.transpose(Image.Transpose[_INVERSE_TRANSPOSES[orientation]]) if orientation > 1 else image
    ), exif


def encode_high_bit_depth(rgb, file_format, bits, **options):
    samples = (rgb * ((2**bits - 1) / 255)).round().astype(np.uint16)
    if file_format == "PNG":
        return cv2.imencode(".png", samples[..., ::-1])[1].tobytes()
    file = io.BytesIO()
    tifffile.imwrite(
        file, samples.transpose(2, 0, 1) if "planarconfig" in options else samples, photometric="rgb", **options
    )
    return file.getvalue()


def encode_heic(rgb, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(rgb)).save(file, quality=70, enc_params={"preset": "ultrafast"}, **options)
    return file.getvalue()


def make_swapped_icc_profile():
    """Return an sRGB profile with red and green swapped, so that ignoring it changes the result."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, green = (
        profile.index(tag, 128, 132 + 12 * struct.unpack(">I", profile[128:132])[0]) for tag in (b"rXYZ", b"gXYZ")
    )
    profile[red], profile[green] = profile[green], profile[red]
    return bytes(profile)
