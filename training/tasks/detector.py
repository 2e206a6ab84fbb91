from collections.abc import Callable

from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import default_collate

from models.preprocess.tiling import DETECTOR_DIAMETER
from training.datasets.debris import load_debris_patches
from training.datasets.labels import UNKNOWN
from training.datasets.promastigotes import load_promastigote_patches
from training.datasets.tissue_fields import load_tissue_fields
from training.networks.detector.branches import Branches
from training.networks.detector.criterion import compute_decoder_losses, compute_dense_losses
from training.networks.detector.morphxai import MorphXAI
from training.networks.detector.presets import PRESETS
from training.networks.detector.targets import build_tile_targets, flip_targets
from training.samplers.sprites import SpriteLibrary
from training.samplers.tiles import TILE_SIZE, TileSampler
from training.tasks.base import Batch, Task, Variant
from training.workspace import Workspace

_BANK_SIZE = 700


class DetectorTask(Task):
    name = "detector"
    presets = tuple(PRESETS)
    steps = 18000
    batch_size = 8
    outputs = ("cell_heat", "cell_cxcywh", "parasite_xyxy", "species", "morphology")
    input_shape = (TILE_SIZE, TILE_SIZE, 3)
    side_multiple = 32
    is_quantized = True

    def __init__(self, variant: Variant | None = None) -> None:
        super().__init__(variant)
        self.learning_rate = PRESETS[self.preset].learning_rate
        self.branches = Branches(groups=1 + PRESETS[self.preset].perturbed_groups)

    def build_network(self, pretrained: bool) -> nn.Module:
        return MorphXAI(PRESETS[self.preset], pretrained)

    def build_sampler(self, workspace: Workspace) -> Callable[[Generator, int], Batch]:
        fields = self.load_fields(workspace)
        sprites = SpriteLibrary(
            DETECTOR_DIAMETER, _BANK_SIZE, load_promastigote_patches(workspace), load_debris_patches(workspace, fields)
        )
        sample_tile = TileSampler(fields, load_tissue_fields(workspace, fields), sprites)

        def sample_batch(rng: Generator, size: int) -> Batch:
            tiles = [sample_tile(rng) for _ in range(size)]
            return default_collate([{"pixels": tile.pixels} | build_tile_targets(tile) for tile in tiles])

        return sample_batch

    def flip_batch(self, batch: Batch, across: bool, diagonally: bool) -> Batch:
        return flip_targets(batch, across, diagonally)

    def compute_losses(self, network: MorphXAI, batch: Batch) -> dict[str, Tensor]:
        memory, dense = network.encode(batch["pixels"])
        boxes = self.branches.build_query_boxes(dense, batch["cxcywh"])
        layers = network.decoder(memory, boxes, self.branches.build_attention_mask(batch["species"] != UNKNOWN))
        return compute_decoder_losses(
            layers, self.branches, batch, self.variant.morphology_weight
        ) | compute_dense_losses(dense, batch)

    def predict(self, network: MorphXAI, pixels: Tensor) -> tuple[Tensor, ...]:
        return network(pixels)

    def get_learning_rate_factor(self, parameter_name: str) -> float:
        return 0.6 if parameter_name.startswith(("backbone.", "decoder.")) else 1.0
