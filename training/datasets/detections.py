"""Runs the labelling detector over training fields. Most sources box neither healthy cells nor false positives."""

from functools import partial

import torch
from torch.nn import functional

from models.bundle.manifest import ClassLists
from models.bundle.parameters import DetectorParameters
from models.predictors.detector import DetectorOutput, DetectorPredictor
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import WHITE, FieldOfView
from models.runtime.model import Outputs
from models.types import Array
from training.datasets.fields import Field
from training.stored_networks import hash_weights, read_stored_network
from training.tasks.base import Variant
from training.tasks.detector import DetectorTask
from training.workspace import Workspace, map_in_threads

_PARAMETERS = DetectorParameters(cell_candidate_threshold=0.15, cell_count_threshold=0.4)
_MIN_KINETOPLASTID_SCORE = 0.004
_CUDA_SIDE_MULTIPLE = 256
"""cuDNN plans each new input shape, which takes longer than running it."""


class LabellingDetector:
    """Implements the Model protocol with torch, so that a checkpoint needs no export."""

    input_size = 0

    def __init__(self, workspace: Workspace) -> None:
        stored = read_stored_network(workspace.get_labeller(), "detector")
        self._workspace, self.digest = workspace, hash_weights(stored["weights"])
        self._network = DetectorTask(Variant(stored["preset"])).build_network(pretrained=False)
        self._network.load_state_dict(self._network.state_dict() | stored["weights"])
        self._network.eval().to(workspace.device)
        self._predictor = DetectorPredictor(self, ClassLists.from_taxonomy(), _PARAMETERS, _MIN_KINETOPLASTID_SCORE)

    def detect_in_source(self, source: str, fields: list[Field]) -> list[DetectorOutput]:
        """Return each field's objects, in the pixels of `Field.flat`."""
        detect = partial(map_in_threads, self._detect, fields, f"detecting in {source}")
        return self._workspace.load_or_build(f"detections-{source}-{len(fields)}-{self.digest}", detect)

    @torch.no_grad()
    def run(self, pixels: Array) -> Outputs:
        batch = torch.from_numpy(pixels).to(self._workspace.device)
        if batch.is_cuda:
            bottom, right = (-side % _CUDA_SIDE_MULTIPLE for side in pixels.shape[1:3])
            batch = functional.pad(batch, (0, 0, 0, right, 0, bottom), value=WHITE)
        outputs = (output.contiguous().cpu().numpy() for output in self._network(batch))
        return dict(zip(DetectorTask.outputs, outputs, strict=True))

    def _detect(self, field: Field) -> DetectorOutput:
        return self._predictor.predict_field(FieldOfView.from_flattened(field.flat), CELL_DIAMETER, field.cell_density)
