"""Parses a recipe, and runs its stages in dependency order."""

import tomllib
import traceback
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from models.errors import SmearscopeError
from training import runner
from training.tasks.base import Variant
from training.tasks.registry import TASKS
from training.trainer import DeviceConfig
from training.workspace import Workspace

DEFAULT_RECIPE = Path(__file__).parent / "default.toml"
RECIPE_FILE = "recipe.json"
"""In the run directory: the recipe as it was run, which `export` copies to the manifest."""


class Stage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    network: str | None = None
    """Set for an intermediate stage. A stage that is named after its network is exported."""
    preset: str | None = None
    steps: int
    batch_size: int
    echoes: int = 0
    rate: float | None = None
    seed: int = 0
    gpu_minutes: float | None = None
    gpu_workers: int = 1
    start_from: str | None = None
    teacher: str | None = None
    labeller: str | None = None

    @property
    def dependencies(self) -> list[str]:
        return [name for name in (self.start_from, self.teacher, self.labeller) if name]


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    stages: dict[str, Stage]
    without: tuple[str, ...] = ()
    pretrained: bool = True

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        for index, (name, stage) in enumerate(self.stages.items()):
            if (network := stage.network or name) not in TASKS:
                raise ValueError(f"stage {name} trains {network}; expected one of {', '.join(TASKS)}")
            if missing := set(stage.dependencies) - set(list(self.stages)[:index]):
                raise ValueError(f"stage {name} depends on {missing.pop()}, which is not an earlier stage")
            if TASKS[network].uses_labeller and not stage.labeller:
                raise ValueError(f"stage {name} has no labeller, so it would depend on the shipped weights")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (tomllib.TOMLDecodeError, ValidationError) as error:
            raise SmearscopeError(f"{path} is not a valid recipe: {error}") from None

    def scale_schedules(self, factor: float) -> None:
        for stage in self.stages.values():
            stage.steps = max(1, round(stage.steps * factor))
            stage.gpu_minutes = stage.gpu_minutes and stage.gpu_minutes * factor


def run_recipe(recipe: Recipe, workspace: Workspace, device_config: DeviceConfig) -> None:
    """Skip finished stages and resume interrupted ones. On a GPU, independent stages run concurrently."""
    workspace.run.mkdir(parents=True, exist_ok=True)
    (workspace.run / RECIPE_FILE).write_text(recipe.model_dump_json(exclude_none=True), encoding="utf-8")
    if device_config.activate() == "cpu":
        for name in recipe.stages:
            _run_stage(recipe, name, workspace, replace(device_config, device="cpu"))
    else:
        run_stages_concurrently(recipe, workspace, device_config)


def run_stages_concurrently(recipe: Recipe, workspace: Workspace, device_config: DeviceConfig) -> None:
    """A failed stage fails its dependants. The other stages finish before the error is raised."""
    futures: dict[str, Future[None]] = {}

    def run_when_ready(name: str) -> None:
        stage = recipe.stages[name]
        # The process starts now, so that its imports overlap with the wait.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(_get_stage_workspace, recipe, name, workspace)
            for dependency in stage.dependencies:
                futures[dependency].result()
            stage_device_config = replace(device_config, threads=1, workers=stage.gpu_workers)
            if error := process.submit(_run_stage, recipe, name, workspace, stage_device_config).exception():
                traceback.print_exception(error)
                raise SmearscopeError(f"stage {name} failed: {error}")

    with ThreadPoolExecutor(len(recipe.stages)) as threads:
        for name in recipe.stages:
            futures[name] = threads.submit(run_when_ready, name)
    for future in futures.values():
        future.result()


def _get_stage_workspace(recipe: Recipe, name: str, workspace: Workspace) -> Workspace:
    return replace(workspace, trial=name if recipe.stages[name].network else "")


def _run_stage(recipe: Recipe, name: str, workspace: Workspace, device_config: DeviceConfig) -> None:
    def get_directory(stage_name: str | None) -> Path | None:
        return workspace.run / _get_stage_workspace(recipe, stage_name, workspace).trial if stage_name else None

    stage = recipe.stages[name]
    minutes = None if device_config.device == "cpu" else stage.gpu_minutes
    runner.start_or_resume_training(
        stage.network or name,
        replace(_get_stage_workspace(recipe, name, workspace), labeller=get_directory(stage.labeller)),
        Variant(stage.preset, recipe.without),
        runner.TrainingConfig(
            stage.steps, stage.batch_size, minutes, stage.seed, recipe.pretrained, stage.echoes, stage.rate
        ),
        device_config,
        get_directory(stage.start_from),
        get_directory(stage.teacher),
    )
