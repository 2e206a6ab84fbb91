"""Quantization, fixed shapes, threads and reduced decoding must not change a result."""

from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness.environment import SAMPLE
from harness.images import encode_image
from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.images.decoding import decode_image, iter_decoded_images
from models.predictors.detector import DetectorPredictor
from models.taxonomy import RED_CELL_MICRONS
from tests.models.assertions import REFERENCE_CELL_DIAMETER, assert_results_match, get_reference_field
from tests.models.image_files import apply_camera_orientation


@pytest.fixture(scope="module")
def float32_analyzer():
    return Analyzer(replace(Bundle.read(), int8={}), threads=1)


@pytest.fixture(scope="module")
def fixed_shape_analyzer():
    return Analyzer(Bundle.read(), "cpu", threads=1, fixed_shapes=True)


def test_int8_matches_float32(analyzer, float32_analyzer):
    # Pale, blurred cells score closest to the count threshold.
    pale_field = cv2.GaussianBlur(get_reference_field() // 2 + 120, (0, 0), 1.2)
    for data in (SAMPLE.read_bytes(), encode_image(pale_field)):
        assert_results_match(analyzer.analyze(data, ""), float32_analyzer.analyze(data, ""))


@pytest.mark.parametrize("name", Bundle.read().int8)
def test_int8_weights_cannot_overflow_on_a_cpu_without_vnni(name):
    """Such a CPU sums pairs of uint8 x int8 products in 16 bits."""
    graph = onnx.load_from_string(Bundle.read().int8[name]).graph
    weights = [
        onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8
    ]
    assert 60 < max(np.abs(array.astype(int)).max() for array in weights) <= (2**15 - 1) // (2 * 255)


def test_fixed_shapes_match_the_default_cpu_path(analyzer, fixed_shape_analyzer):
    actual, expected = (instance.analyze(SAMPLE.read_bytes(), "") for instance in (fixed_shape_analyzer, analyzer))
    assert_results_match(actual, expected)
    assert actual.red_cells == pytest.approx(expected.red_cells, rel=0.02)


@settings(max_examples=4)
@given(width=st.integers(900, 2600), cell_diameter=st.floats(36, 80))
@example(width=3439, cell_diameter=40.14)  # The middle tile rounds up to 993 detector pixels.
def test_fixed_and_free_shapes_agree_at_any_size_and_scale(
    float32_analyzer, fixed_shape_analyzer, width, cell_diameter
):
    scale = cell_diameter / REFERENCE_CELL_DIAMETER
    rgb = cv2.resize(get_reference_field(), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    data = encode_image(np.pad(rgb, ((0, 0), (0, width), (0, 0)), "symmetric")[:, :width], "BMP")
    fixed, free = (
        instance.analyze(data, "", RED_CELL_MICRONS / cell_diameter)
        for instance in (fixed_shape_analyzer, float32_analyzer)
    )
    assert_results_match(fixed, free)
    assert fixed.red_cells == pytest.approx(free.red_cells, rel=0.02, abs=1)


@pytest.mark.parametrize("error_type", [StopIteration, ValueError])
def test_an_error_in_one_tile_fails_the_field(analyzer, monkeypatch, error_type):
    predict = DetectorPredictor.predict

    def fail_after_first_tile(self, tile):
        if tile.core[0] > 0:
            raise error_type
        return predict(self, tile)

    monkeypatch.setattr(DetectorPredictor, "predict", fail_after_first_tile)
    with pytest.raises((RuntimeError, ValueError)):
        analyzer.analyze(encode_image(np.tile(get_reference_field(), (1, 3, 1))), "")


@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_a_large_jpeg_is_decoded_reduced_and_reported_in_original_coordinates(analyzer, orientation):
    rgb = get_reference_field()
    pixels, exif = apply_camera_orientation(cv2.resize(rgb, (3201, 2561), interpolation=cv2.INTER_CUBIC), orientation)
    data = encode_image(pixels, exif=exif)
    assert [image.rgb.shape[:2] for image in iter_decoded_images(data, "")] == [(1281, 1601), (2561, 3201)]
    actual, expected = analyzer.analyze(data, "", 1.0), analyzer.analyze(encode_image(rgb, "PNG"), "")
    assert_results_match(actual, expected, lambda centers: 4 * centers, max_distance=48)
    assert (actual.width, actual.height) == (3201, 2561)
    assert (actual.cell_diameter / 4, actual.searched_mm2) == pytest.approx(
        (expected.cell_diameter, expected.searched_mm2), rel=0.05
    )
    peaks = [(candidate.box, candidate.heat_map.peak) for candidate in actual.candidates if candidate.heat_map]
    assert len(peaks) >= 4
    assert all(x0 <= x <= x1 and y0 <= y <= y1 for (x0, y0, x1, y1), (x, y) in peaks)
    assert f"{RED_CELL_MICRONS / actual.cell_diameter:.3g} microns" in actual.note


def test_a_jpeg_scan_with_small_cells_is_analyzed_at_full_resolution_on_any_thread_count(analyzer):
    data = encode_image(np.tile(get_reference_field(), (4, 3, 1)))
    assert len(list(iter_decoded_images(data, ""))) == 2
    actual = Analyzer(Bundle.read(), threads=2).analyze(data, "")
    assert actual.red_cell_boxes == analyzer.analyze(encode_image(decode_image(data, ""), "BMP"), "").red_cell_boxes
