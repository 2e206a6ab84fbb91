"""The fields that `export` may fit to: the validation split, and simulated fields where real parasites are few."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from training.datasets.coco import LabelledImage, read_split
from training.simulator.dataset import write_fields
from training.workspace import Workspace

SIMULATED_SOURCE = "simulated-validation"
_MIN_SIMULATED_COUNT, _MAX_SIMULATED_COUNT = 4, 100
_SIMULATION_SEED = 10**6


@dataclass(frozen=True)
class ValidationSet:
    workspace: Workspace
    excluded_sources: Collection[str]

    @cached_property
    def real_images(self) -> list[LabelledImage]:
        images = read_split(self.workspace.data, "val")
        return [image for image in images if image.source not in self.excluded_sources]

    @cached_property
    def simulated_images(self) -> list[LabelledImage]:
        directory = self.workspace.run / "simulated"
        field_count = min(max(_MIN_SIMULATED_COUNT, len(self.real_images)), _MAX_SIMULATED_COUNT)
        write_fields(directory / SIMULATED_SOURCE, field_count, _SIMULATION_SEED, ("val",))
        return read_split(directory, "val")
