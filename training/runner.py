"""Starts and resumes trainings."""

from dataclasses import dataclass, replace
from pathlib import Path

from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from training.checkpoints import read_checkpoint
from training.networks.spcnn import widen_weights
from training.stored_networks import read_stored_network
from training.tasks.base import Task, Variant
from training.tasks.registry import TASKS
from training.trainer import DeviceConfig, Schedule, Trainer
from training.workspace import Workspace

_FINE_TUNING_RATE_SCALE = 0.2
_WIDENED_RATE_SCALE = 0.02


@dataclass(frozen=True)
class TrainingConfig:
    """None means the task's default."""

    steps: int | None = None
    batch_size: int | None = None
    minutes: float | None = None
    seed: int = 0
    pretrained: bool = True
    echoes: int = 0
    rate_scale: float | None = None


def start_training(
    name: str,
    workspace: Workspace,
    variant: Variant,
    config: TrainingConfig,
    device_config: DeviceConfig,
    base: Path | Bundle | None = None,
    teacher: Path | Bundle | None = None,
) -> None:
    """With `base`, start from its weights, at a lower learning rate."""
    initial = read_stored_network(base, name) if base else None
    if initial:
        if variant.preset not in (None, initial["preset"]):
            raise SmearscopeError(
                f"{name} in {initial['version']} has preset {initial['preset']}, not {variant.preset}"
            )
        variant = replace(variant, preset=initial["preset"])
    task = TASKS[name](variant)
    schedule = _build_schedule(task, config, _FINE_TUNING_RATE_SCALE if initial else 1)
    trainer = Trainer(task, workspace, schedule, device_config, config.pretrained and not initial)
    if initial:
        trainer.load_initial_weights(initial["weights"], initial["version"])
    if teacher and task.teacher_name:
        trainer.set_teacher(read_stored_network(teacher, task.teacher_name))
    trainer.train()


def train_narrow_then_wide(
    workspace: Workspace, variant: Variant, narrow_minutes: float, config: TrainingConfig, device_config: DeviceConfig
) -> None:
    """Train a narrow copy of an SPCNN paper network for `narrow_minutes`, then widen it and continue.

    On a CPU the full networks see too few cells a minute to leave their first plateau.
    """
    narrow = replace(workspace, trial=f"{workspace.trial}-narrow")
    start_or_resume_training(
        "cutouts", narrow, replace(variant, narrow=True), replace(config, minutes=narrow_minutes), device_config
    )
    if workspace.get_checkpoint_path("cutouts").exists():
        return resume_training("cutouts", workspace, device_config)
    task = TASKS["cutouts"](variant)
    trainer = Trainer(task, workspace, _build_schedule(task, config, _WIDENED_RATE_SCALE), device_config)
    trainer.load_initial_weights(
        widen_weights(read_checkpoint(narrow, "cutouts")["average"], trainer.network.state_dict()), narrow.trial
    )
    trainer.train()


def resume_training(name: str, workspace: Workspace, device_config: DeviceConfig, steps: int | None = None) -> None:
    checkpoint = read_checkpoint(workspace, name)
    schedule = Schedule(**checkpoint["schedule"] | ({"steps": steps, "minutes": None} if steps else {}))
    if schedule.get_progress(checkpoint["step"], checkpoint["seconds"]) < 1:
        workspace = replace(workspace, labeller=(labeller := checkpoint.get("labeller")) and Path(labeller))
        trainer = Trainer(TASKS[name](Variant(**checkpoint["variant"])), workspace, schedule, device_config)
        trainer.restore_checkpoint(checkpoint)
        trainer.train()


def start_or_resume_training(
    name: str,
    workspace: Workspace,
    variant: Variant,
    config: TrainingConfig,
    device_config: DeviceConfig,
    base: Path | Bundle | None = None,
    teacher: Path | Bundle | None = None,
) -> None:
    """Resume if a checkpoint exists."""
    if workspace.get_checkpoint_path(name).exists():
        resume_training(name, workspace, device_config)
    else:
        start_training(name, workspace, variant, config, device_config, base, teacher)


def _build_schedule(task: Task, config: TrainingConfig, rate_scale: float) -> Schedule:
    steps, batch_size = config.steps or task.steps, config.batch_size or task.batch_size
    return Schedule(steps, batch_size, config.seed, config.minutes, config.rate_scale or rate_scale, config.echoes)
