import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from models.preprocess.field_of_view import FieldOfView, find_field_of_view
from models.preprocess.tiling import DETECTOR_DIAMETER, MAX_TILE_SIZE, make_tile_regions
from tests.models.assertions import get_reference_field


@given(
    detector_length=st.integers(64, 3300) | st.sampled_from([992, 1600, 2400, 3200]),
    cell_diameter=st.floats(18, 300),
    is_vertical=st.booleans(),
)
@example(detector_length=2399, cell_diameter=40.14, is_vertical=False)
def test_tile_cores_partition_the_image_and_tiles_fit_the_largest_fixed_shape(
    detector_length, cell_diameter, is_vertical
):
    length = int(detector_length * cell_diameter / DETECTOR_DIAMETER)
    shape = (length, 32, 3) if is_vertical else (32, length, 3)
    regions = make_tile_regions(FieldOfView.from_flattened(np.zeros(shape, np.uint8)), cell_diameter)
    coverage = np.zeros(shape[:2], int)
    for region in regions:
        x0, y0, x1, y1 = region.core
        coverage[y0:y1, x0:x1] += 1
        assert max(region.load_tile(np.ones(3)).detector_pixels.shape) <= MAX_TILE_SIZE
    assert (coverage == 1).all()


def test_only_fully_masked_tiles_are_skipped():
    def get_cores(rgb):
        return {tuple(region.core) for region in make_tile_regions(find_field_of_view(rgb), DETECTOR_DIAMETER)}

    scan = np.tile(get_reference_field(), (4, 4, 1))
    assert len(all_cores := get_cores(scan)) == 16
    scan[600:1300, 760:1640] = scan[1300:1700, 1700:2300] = 0
    assert all_cores - get_cores(scan) == {(800, 640, 1600, 1280)}
