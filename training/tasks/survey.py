"""The network that finds the red cells' size in a thumbnail."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import default_collate

from models.field_classifier.scale import SURVEY_STRIDE
from models.image_ops import resize_image
from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.field_of_view import find_field_of_view
from models.preprocess.stain import stretch_contrast, to_density
from models.types import Array
from training.datasets.cell_measurement import make_stain_mask
from training.datasets.fields import Field, compute_source_weights, make_red_cell_mask
from training.networks.scale_estimator import Surveyor
from training.simulator.canvas import sample_log_uniform
from training.simulator.non_smears import draw_non_smear
from training.tasks.base import Batch, Task
from training.transforms import augmentation
from training.workspace import Workspace

_VIEW_SIZE = 128
_PATCHES = (_VIEW_SIZE // SURVEY_STRIDE,) * 2
_DIAMETERS = (4, 75)
_NON_SMEAR_SHARE = 0.18
_MIP_SCALE = 0.35


class SurveyTask(Task):
    name = "survey"
    presets = ("lean",)
    steps = 12000
    batch_size = 16
    learning_rate = 3e-3
    outputs = ("red_cells", "diameter")
    input_shape = (_VIEW_SIZE, _VIEW_SIZE, 3)
    side_multiple = SURVEY_STRIDE

    def build_network(self, pretrained: bool) -> nn.Module:
        return Surveyor()

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        by_source = self.load_fields(workspace)
        shares = compute_source_weights(by_source, simulated_share=0.35)
        sources = [[_Masked(field) for field in fields] for fields in by_source.values()]

        def example(rng: Generator) -> dict[str, Any]:
            if rng.random() < _NON_SMEAR_SHARE:
                pixels = stretch_contrast(find_field_of_view(draw_non_smear(rng, _VIEW_SIZE)).correct_illumination(1))
                pixels = cv2.resize(pixels, (_VIEW_SIZE, _VIEW_SIZE))
                return {"pixels": pixels, "cells": np.zeros(_PATCHES, np.float32), "diameter": np.float32(1)}
            fields = sources[rng.choice(len(sources), p=shares)]
            return fields[rng.integers(len(fields))].view(rng)

        return lambda rng, size: default_collate([example(rng) for _ in range(size)])

    def compute_losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        logits, log_diameters = network(batch["pixels"])
        error = (log_diameters - batch["diameter"].log()[:, None, None]).abs() * batch["cells"]
        return {
            "cells": functional.binary_cross_entropy_with_logits(logits, batch["cells"]),
            "diameter": 2 * (error.sum(dim=(1, 2)) / batch["cells"].sum(dim=(1, 2)).clamp(min=10)).mean(),
        }

    def predict(self, network: nn.Module, pixels: Tensor) -> tuple[Tensor, ...]:
        logits, log_diameters = network(pixels)
        return logits.sigmoid(), log_diameters.exp()


class _Masked:
    """A field with a reduced copy of itself and of the region of its red cells."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.small = resize_image(field.flat, _MIP_SCALE)
        if "white_cell" in field.complete_for:
            region = resize_image(make_red_cell_mask(field.labels, field.flat.shape).astype(np.uint8), _MIP_SCALE) > 0
        else:
            nuclei = to_density(self.small).mean(axis=2) > 2.2 * field.cell_density.mean()
            region = make_stain_mask(self.small) & ~nuclei
            # Closing fills the pale centres.
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
            region = cv2.morphologyEx(region.astype(np.uint8), cv2.MORPH_CLOSE, disc) > 0
        self.region = region.astype(np.float32)

    def view(self, rng: Generator) -> dict[str, Any]:
        diameter = sample_log_uniform(rng, *_DIAMETERS)
        source = self.small if diameter < CELL_DIAMETER * _MIP_SCALE else self.field.flat
        source_diameter = CELL_DIAMETER * len(source) / len(self.field.flat)
        if diameter < 0.6 * source_diameter:
            source = resize_image(source, 1.2 * diameter / source_diameter)
            source_diameter = CELL_DIAMETER * len(source) / len(self.field.flat)
        centre = rng.uniform(0.2, 0.8, 2) * source.shape[1::-1]
        view = augmentation.sample_affine(rng, centre, _VIEW_SIZE, diameter / source_diameter, max_tilt=0.8)
        density = to_density(augmentation.warp_image(source, view, _VIEW_SIZE, cv2.BORDER_REFLECT))
        flat = augmentation.simulate_camera(
            rng, augmentation.jitter_stain(rng, density, self.field.cell_density)[0], max_blur=0.8
        )
        view[:, :2] *= len(source) / len(self.region)
        return {"pixels": stretch_contrast(flat), "cells": self._patches(view), "diameter": np.float32(diameter)}

    def _patches(self, view: Array) -> Array:
        region = augmentation.warp_image(self.region, view, _VIEW_SIZE, cv2.BORDER_REFLECT)
        return (1.5 * cv2.resize(region, _PATCHES, interpolation=cv2.INTER_AREA)).clip(0, 1)
