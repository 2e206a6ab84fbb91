"""Simulated fields, and encoders for the file formats that carry them."""

import functools
import io
import zipfile

import numpy as np
import tifffile
from PIL import Image

from training.datasets.labels import Labels
from training.simulator.fields import FieldConfig, simulate_field


@functools.cache
def get_simulated_field(seed=0, **config):
    """Return the RGB array and the labels. They are cached, so do not modify them."""
    field = simulate_field(np.random.default_rng([7, seed]), FieldConfig(**config))
    return field.rgb, Labels.from_annotations(field.annotations)


@functools.cache
def get_small_fields(count):
    """Return JPEG files of `count` distinct 320x240 fields, which are fast to analyze."""
    config = {"width": 320, "height": 240, "cell_diameter": 32, "clutter": 1, "white_cells": 0}
    return [encode_image(get_simulated_field(100 + seed, **config)[0]) for seed in range(count)]


def encode_image(pixels, file_format="JPEG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, file_format, **{"quality": 92} if file_format == "JPEG" else {}, **options)
    return buffer.getvalue()


def encode_tiff(*pages, reduced=()):
    """`reduced` holds the indices of the pages to mark as reduced-resolution copies."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for index, page in enumerate(pages):
            writer.write(page, photometric="rgb", subfiletype=int(index in reduced))
    return buffer.getvalue()


def encode_zip(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()
