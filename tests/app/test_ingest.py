"""Multi-field files, system files, duplicates and limits, through the CLI and the API."""

import io
import json
import resource
import struct
import zipfile
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from app.ingest.uploads import iter_field_images
from harness.environment import SAMPLE
from harness.images import encode_image, encode_tiff, encode_zip, get_simulated_field, get_small_fields
from models.errors import SmearscopeError
from models.images.decoding import decode_image
from models.images.fingerprint import compute_fingerprint, match_fingerprints
from models.preprocess.field_of_view import find_field_of_view
from tests.models.image_files import make_swapped_icc_profile
from tests.support import run_command

FIRST_RGB, SECOND_RGB = (
    get_simulated_field(seed, width=640, height=480, cell_diameter=48, infected_cells=2)[0] for seed in (20, 21)
)
TINY_PNG = encode_image(FIRST_RGB[:8, :8], "PNG")


def list_field_names(data, name="f"):
    return [name for name, _ in iter_field_images([(name, io.BytesIO(data))])]


def downscale_image(rgb, scale):
    return cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def test_tiff_pages_are_fields_except_thumbnails():
    assert (
        list_field_names(encode_tiff(FIRST_RGB))
        == list_field_names(encode_tiff(downscale_image(FIRST_RGB, 0.2), FIRST_RGB))
        == ["f"]
    )
    pages = encode_tiff(
        FIRST_RGB,
        downscale_image(FIRST_RGB, 0.5),
        downscale_image(FIRST_RGB, 0.9),
        downscale_image(SECOND_RGB, 0.5),
        reduced=[2],
    )
    assert list_field_names(pages) == ["f, page 1", "f, page 4"]


@pytest.mark.parametrize(
    ("stack", "options"),
    [
        (
            np.stack([FIRST_RGB, SECOND_RGB]).transpose(0, 3, 1, 2) * np.uint16(16),
            {"imagej": True, "metadata": {"axes": "TCYX"}},
        ),
        (
            np.stack([FIRST_RGB, SECOND_RGB]).transpose(0, 3, 1, 2),
            {"ome": True, "photometric": "minisblack", "metadata": {"axes": "ZCYX"}},
        ),
        (np.stack([FIRST_RGB, SECOND_RGB]), {"imagej": True, "truncate": True}),
        (np.stack([FIRST_RGB, SECOND_RGB]) * np.uint16(257), {"photometric": "rgb"}),
    ],
)
def test_imagej_and_ome_stacks_are_decoded(stack, options):
    tifffile.imwrite(file := io.BytesIO(), stack, **options)
    file.seek(0)
    decoded = [decode_image(data, name) for name, data in iter_field_images([("f", file)])]
    assert np.abs(np.array(decoded, int) - [FIRST_RGB, SECOND_RGB]).max() <= 1


def test_each_page_has_its_own_profile_and_orientation():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(FIRST_RGB[..., [1, 0, 2]], photometric="rgb", iccprofile=make_swapped_icc_profile())
        writer.write(SECOND_RGB[::-1, ::-1], photometric="rgb", extratags=[(274, "H", 1, 3)])
        writer.write(SECOND_RGB, photometric="rgb")
    file.seek(0)
    decoded = [decode_image(data, name) for name, data in iter_field_images([("f", file)])]
    assert np.abs(np.array(decoded, int) - [FIRST_RGB, SECOND_RGB, SECOND_RGB]).max() <= 2


def test_fingerprint_tolerates_drift_and_ignores_overlays():
    low_contrast_config = {
        "width": 640,
        "height": 480,
        "cell_diameter": 30,
        "coverage": 0.1,
        "cell_strength": 0.12,
        "clutter": 0,
        "white_cells": 0,
    }
    overlaid = [get_simulated_field(seed, **low_contrast_config)[0].copy() for seed in (1, 2)]
    for rgb in overlaid:
        cv2.rectangle(cv2.line(rgb, (0, 400), (320, 240), (20,) * 3, 14), (440, 420), (620, 465), (30,) * 3, -1)
    images = [FIRST_RGB[:-6, :-6], cv2.GaussianBlur(FIRST_RGB[6:, 6:], (0, 0), 1), *overlaid]
    assert match_fingerprints([compute_fingerprint(find_field_of_view(rgb)) for rgb in images]) == [0, 0, 2, 3]


def test_system_files_are_skipped_unless_they_are_images():
    members = {
        "a/.DS_Store": b"x",
        "a/Thumbs.db": b"x",
        "__MACOSX/a/._b.jpg": b"x",
        "a/": b"",
        "b\\": b"",
        "IMG_1.AAE": b"x",
        ".cache/index": b"x",
        "Icon\r": b"",
        "a/.b.png": TINY_PNG,
        "../ж.png": TINY_PNG,
    }
    assert list_field_names(encode_zip(members)) == ["f/a/.b.png", "f/../ж.png"]


@pytest.mark.parametrize(
    ("make_file", "expected_message"),
    [
        (lambda: encode_zip({}), "f: the ZIP file is empty"),
        (lambda: encode_zip({".DS_Store": b"x"}), "no image among"),
        (lambda: encode_zip({"a.png": TINY_PNG, "notes.txt": b"ward 8"}), "f/notes.txt: not a JPEG"),
        (lambda: encode_zip({"inner.zip": encode_zip({"a.png": TINY_PNG})}), "f/inner.zip: not a JPEG"),
        (lambda: encode_zip({"a.png": TINY_PNG})[:-30], "f: the ZIP file is truncated"),
        (
            lambda: encode_zip({"a.png": TINY_PNG}, zipfile.ZIP_STORED).replace(TINY_PNG, bytes(len(TINY_PNG))),
            "corrupt",
        ),
        (lambda: encode_zip({"a.png": TINY_PNG}, zipfile.ZIP_BZIP2), "unusual compression"),
        (lambda: encode_zip({f"{index}.png": TINY_PNG for index in range(1001)}), "1,000 fields"),
        (lambda: encode_tiff(*[FIRST_RGB[:8, :8]] * 1001), "1,000 pages"),
        (lambda: encode_tiff(FIRST_RGB, SECOND_RGB)[:-9000], "truncated"),
        (
            lambda: encode_image(FIRST_RGB, "PNG", save_all=True, append_images=[Image.fromarray(SECOND_RGB)]),
            "animation",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_ingest_error_names_the_file_and_the_cause(make_file, expected_message):
    with pytest.raises(SmearscopeError, match=expected_message):
        list_field_names(make_file())


def make_png_with_header_size(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + TINY_PNG[24:29]
    return TINY_PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + TINY_PNG[33:]


@pytest.mark.parametrize(
    ("make_file", "expected_message"),
    [
        (lambda: make_png_with_header_size(60_000, 60_000), "120 megapixels"),
        (lambda: encode_zip({"a.bmp": bytes(150_000_000)}), "50 times"),
    ],
)
def test_decompression_bomb_is_rejected_within_a_memory_limit(tmp_path, make_file, expected_message):
    (tmp_path / "bomb").write_bytes(make_file())
    result = run_command(
        "smearscope",
        "analyze",
        tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 * 10**6,) * 2),
    )
    assert result.stderr.startswith(f"error: {tmp_path / 'bomb'}: ")
    assert expected_message in result.stderr


def test_duplicate_fields_count_once_in_the_cli_and_the_api(api, analyzer, tmp_path):
    stack = encode_tiff(
        cv2.GaussianBlur(FIRST_RGB, (0, 0), 1.6),
        FIRST_RGB,
        np.roll(cv2.GaussianBlur(FIRST_RGB, (0, 0), 2.5), 2, axis=0),
        SECOND_RGB,
    )
    files = {
        "a stack.TIF": stack,
        "b.zip": encode_zip({"мазок/1.jpg": encode_image(SECOND_RGB), "1.jpg": SAMPLE.read_bytes()}),
        "c": SAMPLE.read_bytes(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    api_report = api.post_specimen(*files.items(), ("Thumbs.db", b"metadata"), wait=60).json()
    assert api_report["images"] == json.loads(run_command("smearscope", "analyze", "--json", tmp_path).stdout)["images"]
    assessable_flags = [image["assessable"] for image in api_report["images"]]
    assert (assessable_flags[:3], sum(assessable_flags[3:5]), assessable_flags[5:]) == (
        [False, True, False],
        1,
        [True, False],
    )
    assert "the same view as field 2" in api_report["images"][0]["reason"]
    assert "Field 7, c: not counted: the same image as field 6" in api_report["text"]
    individual_counts = [
        analyzer.analyze(data, "").red_cells
        for data in (encode_image(FIRST_RGB), encode_image(SECOND_RGB), SAMPLE.read_bytes())
    ]
    assert api_report["malaria"]["red_cells"] == pytest.approx(sum(individual_counts), rel=0.02)


def test_distinct_fields_are_not_marked_as_duplicates(api):
    report = api.post_specimen(*get_small_fields(200), wait=100).json()
    assert sum(image["assessable"] for image in report["images"]) >= 198
    assert not any("the same" in (image["reason"] or "") for image in report["images"])
