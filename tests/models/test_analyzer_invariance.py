"""A field's result does not depend on its file format, illumination, border, magnification or orientation."""

import cv2
import numpy as np
import pytest
from PIL import Image

from harness.images import encode_image
from tests.models.assertions import REFERENCE_CELL_DIAMETER, assert_results_match, get_positives, get_reference_field
from tests.models.image_files import (
    apply_camera_orientation,
    encode_heic,
    encode_high_bit_depth,
    make_swapped_icc_profile,
)


@pytest.fixture(scope="module")
def rgb():
    return get_reference_field()


@pytest.fixture(scope="module")
def expected(analyzer, rgb):
    result = analyzer.analyze(encode_image(rgb, "PNG"), "reference")
    assert len(get_positives(result)) == 5
    return result


def add_scale_bar(rgb):
    bar = cv2.line(rgb.copy(), (620, 620), (780, 620), (0, 0, 0), 5)
    return cv2.putText(bar, "20 um", (650, 605), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)


def add_vignetting(rgb):
    y, x = np.ogrid[-1:1:640j, -1:1:800j]
    return (rgb * (1 - 0.22 * ((x - 0.2) ** 2 + y**2))[..., None]).astype(np.uint8)


ENCODERS = {
    **{name: lambda rgb, name=name: encode_image(rgb, name) for name in ("JPEG", "TIFF", "BMP", "WEBP")},
    "HEIC": encode_heic,
    "rotated HEIC": lambda rgb: encode_heic(
        apply_camera_orientation(rgb, 6)[0], exif=apply_camera_orientation(rgb, 6)[1].tobytes()
    ),
    "rotated JPEG": lambda rgb: encode_image(
        apply_camera_orientation(rgb, 7)[0], exif=apply_camera_orientation(rgb, 7)[1]
    ),
    "multi-picture JPEG": lambda rgb: encode_image(
        rgb, "MPO", quality=92, save_all=True, append_images=[Image.new("RGB", (99, 99))]
    ),
    "RGBA": lambda rgb: encode_image(Image.fromarray(rgb).convert("RGBA"), "PNG"),
    "palette": lambda rgb: encode_image(
        Image.fromarray(rgb).quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=3), "PNG"
    ),
    "CMYK": lambda rgb: encode_image(Image.fromarray(rgb).convert("CMYK")),
    "colour profile": lambda rgb: encode_image(rgb[..., [1, 0, 2]], "PNG", icc_profile=make_swapped_icc_profile()),
    "damaged profile": lambda rgb: encode_image(rgb, icc_profile=b"not a profile"),
    "12 bits in a PNG": lambda rgb: encode_high_bit_depth(rgb, "PNG", 12),
    "16-bit TIFF": lambda rgb: encode_high_bit_depth(rgb, "TIFF", 16),
    "colour cast": lambda rgb: encode_image((rgb * (1, 0.88, 0.62)).astype(np.uint8)),
    "uneven light": lambda rgb: encode_image(add_vignetting(rgb)),
    "white label on a dim resized": lambda rgb: encode_image(
        cv2.rectangle((rgb * 0.7).astype(np.uint8), (690, 600), (799, 639), (255,) * 3, -1)
    ),
    "12 bits with a 16-bit label": lambda rgb: cv2.imencode(
        ".png", np.pad(rgb[..., ::-1] * np.uint16(16), ((0, 40), (0, 0), (0, 0)), constant_values=65535)
    )[1].tobytes(),
    "scale bar": lambda rgb: encode_image(add_scale_bar(rgb)),
}


@pytest.mark.parametrize("encoder_name", ENCODERS)
def test_the_result_is_invariant_to_encoding_and_illumination(analyzer, rgb, expected, encoder_name):
    assert_results_match(analyzer.analyze(ENCODERS[encoder_name](rgb), "FIELD.JPG"), expected)


@pytest.mark.parametrize("border", ["black", "white", "grey", "transparent", "missing tile"])
def test_a_masked_border_only_translates_the_boxes(analyzer, rgb, expected, border):
    level, exposure = {"white": (255, 0.75), "grey": (120, 1)}.get(border, (0, 1))
    padded = np.pad((rgb * exposure).astype(np.uint8), ((100, 300), (200, 0), (0, 0)), constant_values=level)
    if border == "transparent":
        padded = np.dstack([np.where(padded, padded, 255), 255 * padded.any(axis=2).astype(np.uint8)])
    elif border == "missing tile":
        padded[740:, 200:500] = np.percentile(rgb, 80, axis=(0, 1))
    assert_results_match(
        analyzer.analyze(encode_image(padded, "PNG"), "field"), expected, lambda xy: xy + np.array([200, 100])
    )


@pytest.mark.parametrize("diameter", [36, 130, 300])
def test_the_result_is_invariant_to_magnification(analyzer, rgb, expected, diameter):
    scale = diameter / REFERENCE_CELL_DIAMETER
    resized = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    assert_results_match(
        analyzer.analyze(encode_image(resized), "field"), expected, lambda xy: xy * scale, max_distance=12 * scale
    )


KNOWN_EQUIVARIANCE_FAILURES = {
    (5, 7): "62 red cells are counted, and 66 before the transform",
    (6, 4): "a box center moves by more than 12 pixels",
}


@pytest.mark.parametrize("seed", [4, 5, 6])
@pytest.mark.parametrize("symmetry", range(1, 8))
def test_the_result_is_equivariant_to_rotation_and_mirroring(analyzer, request, seed, symmetry):
    if reason := KNOWN_EQUIVARIANCE_FAILURES.get((seed, symmetry)):
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    is_mirrored, quarter_turns = divmod(symmetry, 4)
    rgb = get_reference_field(seed)
    coordinates = np.dstack(np.indices(rgb.shape[:2])[::-1])
    transformed_rgb, source_coordinates = (
        np.rot90(array[:, ::-1] if is_mirrored else array, quarter_turns) for array in (rgb, coordinates)
    )
    original, transformed = (analyzer.analyze(encode_image(pixels, "BMP"), "") for pixels in (rgb, transformed_rgb))
    assert_results_match(original, transformed, lambda xy: source_coordinates[tuple(xy.astype(int).T[::-1])])
