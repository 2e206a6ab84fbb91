"""Decodes image bytes to upright sRGB pixels."""

import contextlib
import functools
import io
import re
import threading
from collections.abc import Generator, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import puremagic
import simplejpeg
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from models.errors import UnreadableImageError
from models.types import Array

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "HEIF")
MAX_PIXELS = 120_000_000
MAX_BYTES = 400_000_000
NOT_AN_IMAGE = "not a JPEG, PNG, TIFF, BMP, WebP or HEIC image"

_MAX_DISTINCT_PADDING_BYTES = 12
_MIN_REDUCED_SIZE = 1200
_LARGE_IMAGE_PIXELS = 20_000_000
_large_image_lock = threading.Lock()
"""Held while an image above _LARGE_IMAGE_PIXELS is in use, so that concurrent scans need no more memory than one."""

# MAX_PIXELS replaces Pillow's limit, which only warns below twice its value.
Image.MAX_IMAGE_PIXELS = None


class DecodedImage(NamedTuple):
    rgb: Array
    width: int
    height: int
    """The size of the upright original, which `rgb` may be a reduction of."""

    @property
    def reduction(self) -> float:
        return max(self.width, self.height) / max(self.rgb.shape[:2])


def decode_image(data: bytes, filename: str) -> Array:
    with open_image(data, filename) as image:
        return read_pixels(image, data)


def iter_decoded_images(data: bytes, filename: str) -> Generator[DecodedImage, None, None]:
    """Yield a large JPEG at reduced resolution first. The last image is always at full resolution."""
    with open_image(data, filename) as image:
        size = image.size
        reduction = max(factor for factor in (1, 2, 4) if factor == 1 or min(size) >= factor * _MIN_REDUCED_SIZE)
        image.draft(None, (size[0] // reduction, size[1] // reduction))
        is_large = size[0] * size[1] > _LARGE_IMAGE_PIXELS
        is_reduced = image.size != size
        # A large image is decoded at full resolution only under the lock.
        rgb = read_pixels(image, data) if is_reduced or not is_large else None
    if rgb is not None:
        yield DecodedImage(rgb, *sorted(size, reverse=rgb.shape[1] > rgb.shape[0]))
    if is_reduced or is_large:
        with _large_image_lock if is_large else contextlib.nullcontext():
            yield DecodedImage(rgb := decode_image(data, filename), rgb.shape[1], rgb.shape[0])


def check_readable(data: bytes, filename: str) -> None:
    """Decode the pixels, because the header does not reveal a truncated or corrupt file."""
    with open_image(data, filename) as image:
        if _has_high_bit_depth(image):
            _decode_high_bit_depth(image, data)
        elif image.format in ("JPEG", "MPO"):
            _check_jpeg(image, data)
        else:
            image.load()


def is_image(data: bytes) -> bool:
    with contextlib.suppress(UnreadableImageError), open_image(data, ""):
        return True
    return False


@contextlib.contextmanager
def open_image(data: bytes, filename: str) -> Iterator[Image.Image]:
    """Read only the header. A decoder's exception inside the block becomes an UnreadableImageError."""
    if not data:
        raise UnreadableImageError(filename, "the file is empty")
    check_length(len(data), filename)
    _register_heic()
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            check_size(image, filename)
            yield image
    except UnidentifiedImageError:
        raise UnreadableImageError(filename, _describe_unsupported_file(data)) from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, LookupError, cv2.error) as error:
        raise UnreadableImageError(filename, f"the image is truncated or corrupt ({error})") from None


def check_length(length: int, filename: str) -> None:
    if length > MAX_BYTES:
        raise UnreadableImageError(filename, f"the file is larger than the limit of {MAX_BYTES // 10**6} MB")


def check_size(image: Image.Image, filename: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(filename, f"the image is larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def read_pixels(image: Image.Image, data: bytes) -> Array:
    """Decode the current page. Transparent pixels become black, so that they are masked."""
    # A TIFF's `info` keeps the profile of an earlier page.
    is_tiff = image.format == "TIFF"
    profile = image.getexif().get(ExifTags.Base.InterColorProfile) if is_tiff else image.info.get("icc_profile")
    if _has_high_bit_depth(image):
        image = _decode_high_bit_depth(image, data)
    elif _is_plain_jpeg(image) and not (profile and _build_srgb_transform(profile, image.mode)):
        # simplejpeg decodes directly into the array. On any warning, Pillow decodes instead, as it is lenient.
        with contextlib.suppress(ValueError):
            return simplejpeg.decode_jpeg(data, min_width=image.width, min_height=image.height, strict=True)
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    image = image if image.mode in ("RGB", "CMYK") else image.convert("RGB")
    if profile and (transform := _build_srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _is_plain_jpeg(image: Image.Image) -> bool:
    is_color_jpeg = image.format in ("JPEG", "MPO") and image.mode == "RGB"
    return is_color_jpeg and image.getexif().get(ExifTags.Base.Orientation, 1) == 1


def _has_high_bit_depth(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8
    return image.format == "PNG" and ";16" in str(image.tile[0].args)  # type: ignore[attr-defined]


def _decode_high_bit_depth(image: Image.Image, data: bytes) -> Image.Image:
    # Imported lazily: its codecs are slow to import, and few files need them.
    from models.images.bit_depth import decode_high_bit_depth

    return decode_high_bit_depth(image, data)


def _check_jpeg(image: Image.Image, data: bytes) -> None:
    """Pillow decodes corrupt scan data silently. Padding, and libjpeg's other warnings, are harmless."""
    try:
        simplejpeg.decode_jpeg(data, "CMYK" if image.mode == "CMYK" else "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        extraneous_match = re.search(r"(\d+) extraneous bytes before marker 0x(..)", str(error))
        if extraneous_match:
            padding = data[: data.rfind(b"\xff\xd9")][-int(extraneous_match[1]) :]
            is_corrupt = extraneous_match[2].startswith("d") and len(set(padding)) > _MAX_DISTINCT_PADDING_BYTES
        else:
            is_corrupt = bool(re.search("corrupt|premature", str(error), re.IGNORECASE))
        if is_corrupt:
            raise
        image.load()


@functools.lru_cache(maxsize=8)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is sRGB, corrupt, or for another color space than `mode`."""
    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _describe_unsupported_file(data: bytes) -> str:
    with contextlib.suppress(puremagic.PureError):
        mime_type = puremagic.from_string(data[:4096], mime=True)
        if mime_type.removeprefix("image/").replace("heic", "heif").upper() in FORMATS:
            return f"a kind of {mime_type} that cannot be read, or a truncated one; export it as plain 8- or 16-bit RGB"
        if mime_type:
            return f"{NOT_AN_IMAGE}: it looks like {mime_type}"
    return NOT_AN_IMAGE


@functools.cache
def _register_heic() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
