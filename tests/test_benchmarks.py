"""The peers match their published architectures, and the comparison runs. No test asserts on timing."""

from benchmarks import pipelines
from benchmarks.peers.yolo import YoloV8n
from harness.images import get_small_fields


def test_yolo_peer_has_the_published_parameter_count():
    # The published count includes the 16 fixed weights that turn bins into a distance.
    assert sum(parameter.numel() for parameter in YoloV8n(classes=80).parameters()) + 16 == 3_151_904


def test_comparison_yields_a_row_per_pipeline():
    header, *rows = pipelines.compare_pipelines({"small": get_small_fields(2)}, ["fast"], "cpu", seconds=0.01, rounds=1)
    assert [(row[0], len(row)) for row in rows] == [("smearscope", len(header)), ("fast", len(header))]
    assert all(float(row[3]) > 0 for row in rows)
