"""Ring recall on real validation images, as they are downscaled."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer

from harness.images import encode_image
from models.images.decoding import decode_image
from models.taxonomy import STAGES
from training.datasets.coco import read_split
from training.datasets.labels import UNKNOWN
from training.evaluation.malaria import score_cells
from training.evaluation.predictions import FieldPrediction, predict_fields
from worker.settings import Settings

DIAMETERS = (40, 34, 30, 26, 23, 20)


def main(data: Path) -> None:
    analyzer, images = Settings().create_analyzer(), []
    for image in read_split(data, "val"):
        # The whole cells with no stated stage are NIH's falciparum, which is nearly all rings.
        is_ring = np.isin(image.labels.stage, [STAGES.index("ring"), UNKNOWN]) & image.labels.is_any("infected_cell")
        if is_ring.any():
            images.append(replace(image, labels=image.labels[is_ring]))
    baseline = predict_fields(analyzer, images)
    print(f"| As photographed | {score_cells(baseline)['recall']} | of {score_cells(baseline)['labels']} rings")
    for diameter in DIAMETERS:
        predictions = []
        for prediction in baseline:
            scale, rgb = (
                diameter / prediction.findings.cell_diameter,
                decode_image(prediction.image.path.read_bytes(), ""),
            )
            encoded = encode_image(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
            image = replace(prediction.image, labels=prediction.image.labels.transform(np.eye(2, 3) * scale))
            predictions.append(FieldPrediction(image, analyzer.analyze(encoded, "")))
        print(f"| {diameter} | {score_cells(predictions)['recall']} |")


if __name__ == "__main__":
    typer.run(main)
