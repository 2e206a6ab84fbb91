"""Decoding and inference only: the peers' times exclude NMS, cropping and reporting."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from models.runtime.onnx_model import OnnxModel
from models.runtime.process import tune_process
from models.runtime.threads import ThreadBudget

MODEL_DIRECTORY = Path(__file__).parents[2] / "runs" / "peers"
_MAX_FULL_SIZE_PIXELS = 4_000_000
_CELLS_PER_FIELD, _CELLS_PER_PHONE_PHOTO = 111, 250


@dataclass(frozen=True)
class Peer:
    detector: str
    size: tuple[int, int]
    classifier: str
    batch_size: int
    """The fastest on a CPU."""

    def export_models(self):
        for name in (self.detector, self.classifier):
            if not (path := MODEL_DIRECTORY / f"{name}.onnx").exists():
                from benchmarks.peers.networks import export_network

                export_network(path)

    def load_pipeline(self, device, threads):
        tune_process()
        batch_size = None if device == "cuda" else self.batch_size
        detector, classifier = (
            OnnxModel(
                (MODEL_DIRECTORY / f"{name}.onnx").read_bytes(), device, ThreadBudget(threads), batch_size=batch_size
            )
            for name in (self.detector, self.classifier)
        )
        side = classifier.input_size
        crops = np.random.default_rng(0).integers(0, 256, (_CELLS_PER_PHONE_PHOTO, side, side, 3), np.uint8)

        def analyze_image(image_bytes):
            height, width, *_ = simplejpeg.decode_jpeg_header(image_bytes)
            reduction, cell_count = (
                (1, _CELLS_PER_FIELD) if height * width <= _MAX_FULL_SIZE_PIXELS else (2, len(crops))
            )
            rgb = simplejpeg.decode_jpeg(image_bytes, min_height=height // reduction, min_width=width // reduction)
            detector.run(cv2.resize(rgb, self.size)[None])
            (scores,) = classifier.run(crops[:cell_count]).values()
            return scores[:, 0].tolist()

        return analyze_image


FAST = Peer("yolov8n", (640, 480), "screener", 16)
PAPERS = Peer("rt-detr-r18", (640, 640), "spcnn", 2)
