"""Splits a multi-page image file into its fields."""

import io
from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageSequence

from models.errors import UnreadableImageError
from models.images.decoding import MAX_BYTES, check_size, open_image, read_pixels
from models.images.fingerprint import compute_fingerprint, match_fingerprints
from models.preprocess.field_of_view import find_field_of_view
from models.types import Array

MAX_PAGES = 1000
_MAX_THUMBNAIL_SIZE = 256
_REDUCED_OR_MASK_FLAGS = 0b101


def iter_pages(data: bytes, filename: str) -> Iterator[tuple[str, bytes]]:
    """Yield each field's name and bytes. Pages are re-encoded as PNG, so that a worker decodes only its own."""
    with open_image(data, filename) as image:
        is_multi_frame = getattr(image, "is_animated", False)
        if is_multi_frame and image.format in ("PNG", "WEBP"):
            raise UnreadableImageError(filename, "the file is an animation; save each field as its own file")
        pages = _read_hyperstack(image, data, filename) if image.format == "TIFF" else None
        # In other formats, such as MPO, additional frames are previews and depth maps.
        if pages is None and image.format in ("TIFF", "HEIF") and (is_multi_frame or _is_reduced(image)):
            pages = _iter_full_size_pages(image, data, filename)
        if pages is None:
            yield filename, data
        for index, rgb in pages or ():
            name = filename if index is None else f"{filename}, page {index + 1}"
            yield name, encode_png(rgb)


def encode_png(rgb: Array) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def _iter_full_size_pages(image: Image.Image, data: bytes, filename: str) -> Iterator[tuple[int | None, Array]]:
    sizes = _read_page_sizes(image, filename)
    max_size = max(sizes.values())
    sizes = {index: size for index, size in sizes.items() if size > min(_MAX_THUMBNAIL_SIZE, max_size / 2)}
    fingerprints: dict[int, str] = {}
    for index in sorted(sizes, key=lambda index: -sizes[index]):
        image.seek(index)
        rgb = read_pixels(image, data)
        if max_size >= 1.5 * min(sizes.values()):
            fingerprints[index] = compute_fingerprint(find_field_of_view(rgb))
            larger_fingerprints = [
                fingerprint
                for other_index, fingerprint in fingerprints.items()
                if sizes[other_index] >= 1.5 * sizes[index]
            ]
            # Some software does not flag its reduced-resolution pages.
            if match_fingerprints([*larger_fingerprints, fingerprints[index]])[-1] < len(larger_fingerprints):
                continue
        yield index if len(sizes) > 1 else None, rgb


def _read_page_sizes(image: Image.Image, filename: str) -> dict[int, int]:
    """Return the longer side of each page that is not flagged as reduced, by page index."""
    sizes = {}
    for index, page in enumerate(islice(ImageSequence.Iterator(image), 2 * MAX_PAGES + 1)):
        check_size(page, filename)
        if not _is_reduced(page):
            sizes[index] = max(page.size)
    if len(sizes) > MAX_PAGES or index == 2 * MAX_PAGES:
        raise UnreadableImageError(filename, f"the file has more than the limit of {MAX_PAGES:,} pages")
    if not sizes:
        raise UnreadableImageError(filename, "only a preview can be read from it; export the photo as a plain TIFF")
    return sizes


def _is_reduced(page: Image.Image) -> bool:
    return bool(page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_OR_MASK_FLAGS)


def _read_hyperstack(image: Image.Image, data: bytes, filename: str) -> Iterator[tuple[int | None, Array]] | None:
    """ImageJ and OME can store one page for each channel, or many frames in one page. Return None for other files."""
    description = str(image.getexif().get(ExifTags.Base.ImageDescription, ""))
    if not (description.startswith("ImageJ=") or "<OME" in description):
        return None
    import tifffile

    from models.images.bit_depth import convert_to_8_bits

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        color_series = [series for series in file.series if series.is_truncated or series.sizes.get("channel") == 3]
        if len(color_series) < len(file.series) or any(
            series.shape[series.axes.find(_get_color_axis(series.axes))] != 3 for series in color_series
        ):
            return None
        if sum(series.nbytes for series in color_series) > MAX_BYTES:
            raise UnreadableImageError(filename, f"the stack is larger than the limit of {MAX_BYTES // 10**6} MB")
        stacks = [
            np.moveaxis(series.asarray(), series.axes.index(_get_color_axis(series.axes)), -1)
            for series in color_series
        ]
    frames = [frame for stack in stacks for frame in stack.reshape(-1, *stack.shape[-3:])]
    return (
        (index if len(frames) > 1 else None, frame if frame.dtype == np.uint8 else convert_to_8_bits(frame))
        for index, frame in enumerate(frames)
    )


def _get_color_axis(axes: str) -> str:
    return "S" if "S" in axes else "C"
