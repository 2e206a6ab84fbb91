import numpy as np

from training.datasets.labels import Annotation, Labels


def test_labels_rotate_with_the_image():
    quarter_turn = np.array([[0, -1, 100], [1, 0, 0]])
    rotated = Labels.from_annotations([Annotation("platelet", (10, 20, 40, 30))]).transform(quarter_turn)
    assert rotated.xyxy.tolist() == [[70, 10, 80, 40]]
