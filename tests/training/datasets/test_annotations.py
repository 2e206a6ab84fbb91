import pytest

from training.datasets.annotations import parse_annotation


@pytest.mark.parametrize(("dot_count", "flagellum"), [(2, True), ("2", "true"), (2.0, "True"), ("2.0", " TRUE ")])
def test_attributes_are_parsed_from_any_input_type(dot_count, flagellum):
    attributes = {"Dot count": dot_count, "flagellum_present": flagellum, "curvature": "c-shaped"}
    attributes |= {"shape_type": "__undefined__", "development_stage": "", "occluded": False, "rotation": 0.0}
    annotation = parse_annotation("labels.json", "leishmania", (0, 0, 5, 5), (9, 9), attributes)
    assert annotation.attributes == {"curvature": "C-shaped", "dot_count": 2, "flagellum_present": True}
