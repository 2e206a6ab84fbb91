"""Collects the inputs that calibrate int8 ranges, by recording what the pipeline feeds each network."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.runtime.model import BatchConfig, Model, Outputs
from models.runtime.model_loader import ModelLoader
from models.types import Array
from training.datasets.coco import LabelledImage
from training.evaluation.predictions import predict_fields

_FIELD_COUNT = 72
_BATCH_COUNT, _MAX_PIXELS_PER_BATCH = 32, 300_000
"""A tensor's range is the mean of its extremes in each batch, so small batches clip rare outliers."""
_MAX_TILE_SIZE = 544

Example = tuple[Array, float]
"""One input image, and the maximum of the network's first output for it."""


@dataclass(frozen=True)
class _RecordingModel:
    model: Model
    examples: list[Example]

    @property
    def input_size(self) -> int:
        return self.model.input_size

    def run(self, pixels: Array) -> Outputs:
        outputs = self.model.run(pixels)
        scores, *_ = outputs.values()
        self.examples.extend(zip(pixels, scores.reshape(len(pixels), -1).max(axis=1).tolist(), strict=True))
        return outputs


def record_examples(bundle: Bundle, images: list[LabelledImage]) -> dict[str, list[Example]]:
    """Analyze a sample of `images` that has equally many from each source, and return each network's inputs."""
    examples: dict[str, list[Example]] = defaultdict(list)

    class RecordingLoader(ModelLoader):
        def load_model(self, name: str, batch_config: BatchConfig) -> Model:
            return _RecordingModel(super().load_model(name, batch_config), examples[name])

    # One thread keeps the order of the examples, and so the quantized weights, reproducible.
    predict_fields(Analyzer(bundle, "cpu", threads=1, loader_type=RecordingLoader), _sample_images(images))
    return examples


def make_batches(examples: list[Example], has_fixed_size: bool) -> list[Array]:
    """Half of a batch of crops has the highest scores: parasites are rare, and their activations set the ranges."""
    rng = np.random.default_rng(0)
    if not has_fixed_size:
        tiles = [examples[index][0] for index in rng.permutation(len(examples))[: 2 * _BATCH_COUNT]]
        return [np.ascontiguousarray(tile[None, :_MAX_TILE_SIZE, :_MAX_TILE_SIZE]) for tile in tiles]
    crops = [crop for crop, _ in sorted(examples, key=lambda example: -example[1])]
    batch_size = max(1, _MAX_PIXELS_PER_BATCH // crops[0][..., 0].size)
    half_count = min(len(crops) // 2, _BATCH_COUNT * batch_size // 2)
    random_indices = rng.choice(np.arange(half_count, len(crops)), max(1, half_count), replace=False)
    indices = rng.permutation(np.concatenate([np.arange(half_count), random_indices]))
    return np.array_split(np.stack([crops[index] for index in indices]), min(_BATCH_COUNT, len(indices)))


def _sample_images(images: list[LabelledImage]) -> list[LabelledImage]:
    images_by_source = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(images)):
        if images[index].preparation != "thick":
            images_by_source[images[index].source].append(images[index])
    return [image for row in zip_longest(*images_by_source.values()) for image in row if image][:_FIELD_COUNT]
