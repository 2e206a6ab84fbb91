import contextlib
import io
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.environment import SAMPLE
from harness.images import encode_image
from models.errors import UnreadableImageError
from models.images.decoding import FORMATS, check_readable, decode_image, iter_decoded_images
from tests.models.image_files import apply_camera_orientation, encode_heic, encode_high_bit_depth

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
FILES = {name: encode_heic(PIXELS) if name == "HEIF" else encode_image(PIXELS, name) for name in FORMATS}


@pytest.mark.parametrize("read", [decode_image, check_readable])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"%PDF-1.7\n", "not a JPEG.*pdf"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(99), "not a JPEG.*video"),
        (encode_image(PIXELS, "GIF"), "not a JPEG"),
        (FILES["JPEG"][:-400], "truncated"),
        (FILES["PNG"][:-400], "truncated"),
        (FILES["HEIF"][:-400], "truncated"),
        (encode_high_bit_depth(PIXELS, "TIFF", 12)[:-400], "truncated"),
        (encode_high_bit_depth(PIXELS, "PNG", 12)[:-400], "truncated"),
        (encode_image(Image.new("1", (11000, 11000)), "PNG"), "120 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_file_and_the_cause(read, data, cause):
    with pytest.raises(UnreadableImageError, match=f"^slide 1.jpg: .*{cause}"):
        read(data, "slide 1.jpg")


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "BMP"])
def test_the_format_is_detected_from_the_content(file_format):
    assert np.array_equal(decode_image(FILES[file_format], "misnamed.jpg"), PIXELS)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "16-bit TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(file_format, orientation):
    stored, exif = apply_camera_orientation(PIXELS, orientation)
    data = (
        encode_high_bit_depth(stored, "TIFF", 16, extratags=[(274, "H", 1, orientation)])
        if file_format == "16-bit TIFF"
        else encode_image(stored, file_format, exif=exif)
    )
    assert np.array_equal(decode_image(data, "x"), PIXELS)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("file_format", "options"),
    [("PNG", {}), ("TIFF", {"compression": "lzw", "byteorder": ">"}), ("TIFF", {"planarconfig": "separate"})],
)
def test_high_bit_depth_samples_are_scaled_to_8_bits(file_format, options, bits):
    assert np.array_equal(decode_image(encode_high_bit_depth(PIXELS, file_format, bits, **options), "x"), PIXELS)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4))
def test_a_corrupt_file_decodes_or_raises_unreadable_image_error(file_format, byte_edits):
    data = bytearray(FILES[file_format])
    for position, value in byte_edits:
        data[position] = value
    with contextlib.suppress(UnreadableImageError):
        assert decode_image(bytes(data), "x").shape[2] == 3


def test_corrupt_jpeg_scan_data_is_rejected_and_padding_is_accepted():
    original = SAMPLE.read_bytes()
    middle = len(original) // 2
    for damaged in (original[:middle] + bytes(4096) + original[middle + 4096 :], original[:middle] + b"\xff\xd9"):
        with pytest.raises(UnreadableImageError, match="corrupt"):
            check_readable(damaged, "x")
    check_readable(original[:-2] + bytes(500) + original[-2:] + b"a maker's trailer", "x")


@pytest.mark.parametrize(
    "options", [{"photometric": "separated"}, {"photometric": "rgb", "extrasamples": ["unspecified"]}]
)
def test_a_fourth_16_bit_channel_is_not_assumed_to_be_alpha(options):
    file, samples = io.BytesIO(), ~PIXELS if options["photometric"] == "separated" else PIXELS
    tifffile.imwrite(file, np.pad(samples * np.uint16(257), ((0, 0), (0, 0), (0, 1))), **options)
    assert np.array_equal(decode_image(file.getvalue(), "x"), PIXELS)


def test_only_one_large_image_is_decoded_at_a_time(monkeypatch):
    monkeypatch.setattr("models.images.decoding._LARGE_IMAGE_PIXELS", 1000)
    first, second = (iter_decoded_images(FILES["PNG"], "") for _ in range(2))
    next(first)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, second)
        assert next(iter_decoded_images(encode_image(PIXELS[:20, :20]), "")).width == 20
        assert not wait([future], 0.3).done
        first.close()
        assert future.result().width == 64
    second.close()
