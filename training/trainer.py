"""The resumable training loop that all networks share."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from models.errors import SmearscopeError
from training.checkpoints import build_network, write_checkpoint
from training.stored_networks import StoredNetwork
from training.tasks.base import Batch, Monitor, Task
from training.workspace import Workspace

_CHECKPOINT_INTERVAL_SECONDS = 60
_WARMUP_STEPS = 150
_WARMUP_FRACTION = 0.05
_CONSTANT_RATE_FRACTION = 0.5
_EMA_DECAY = 0.998
_CURVE_POINT_COUNT = 12
_ECHO_BUFFER_BYTES = 6 * 10**9


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    seed: int = 0
    minutes: float | None = None
    """A time limit. The schedule is compressed to fit it."""
    rate_scale: float = 1.0
    echoes: int = 0
    """The number of earlier batches to replay with each new one, for a GPU that outruns the sampler."""

    def get_progress(self, step: int, seconds: float) -> float:
        return max(step / self.steps, self._get_time_fraction(seconds))

    def _get_time_fraction(self, seconds: float) -> float:
        return seconds / 60 / self.minutes if self.minutes else 0

    def get_rate_factor(self, step: int, seconds: float) -> float:
        """Constant for the first half, so that a resumed run can change its length; then cosine decay."""
        decay = max(0.0, self.get_progress(step, seconds) - _CONSTANT_RATE_FRACTION) / (1 - _CONSTANT_RATE_FRACTION)
        warmup = min(1.0, max((step + 1) / _WARMUP_STEPS, self._get_time_fraction(seconds) / _WARMUP_FRACTION))
        return self.rate_scale * warmup * (0.01 + 0.99 * (1 + math.cos(math.pi * min(decay, 1))) / 2)


@dataclass(frozen=True)
class DeviceConfig:
    device: str = "auto"
    threads: int | None = None
    workers: int = 0

    def activate(self) -> str:
        """Apply the thread limit, and return the name of the torch device."""
        if self.threads:
            torch.set_num_threads(self.threads)
        if self.threads or self.workers:
            cv2.setNumThreads(0)
        # Weight decay produces denormal floats, which slow a CPU several times over.
        torch.set_flush_denormal(True)
        if self.device == "cuda" and not torch.cuda.is_available():
            raise SmearscopeError("device is cuda, but torch finds no GPU")
        if self.device == "cpu" or not torch.cuda.is_available():
            return "cpu"
        torch.set_float32_matmul_precision("high")
        return "cuda"


class _BatchDataset(Dataset[Batch]):
    """A batch depends only on the seed and the step, so a resumed run equals an uninterrupted one."""

    def __init__(self, sample_batch: Callable[[np.random.Generator, int], Batch], schedule: Schedule) -> None:
        self._sample_batch, self._schedule = sample_batch, schedule

    def __getitem__(self, step: int) -> Batch:
        return self._sample_batch(np.random.default_rng([self._schedule.seed, step]), self._schedule.batch_size)


class Trainer:
    def __init__(
        self,
        task: Task,
        workspace: Workspace,
        schedule: Schedule,
        device_config: DeviceConfig,
        pretrained: bool = False,
    ) -> None:
        self.device, self._worker_count = device_config.activate(), device_config.workers
        self.task, self.workspace, self.schedule = task, replace(workspace, device=self.device), schedule
        torch.manual_seed(schedule.seed)
        self.network = task.build_network(pretrained)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = _build_optimizer(task, self.network)
        self.average = {name: value.clone() for name, value in self.network.state_dict().items()}
        self.step, self.seconds = 0, 0.0
        self.curve: list[dict[str, float]] = []
        self.started_from: str | None = None
        self._stored_teacher: StoredNetwork | None = None
        self._echo_buffer: deque[Batch] = deque()

    def load_initial_weights(self, weights: dict[str, Tensor], origin: str) -> None:
        """Parameters that `weights` lacks, such as a newly declared attribute's head, keep their initialization."""
        self.network.load_state_dict(self.network.state_dict() | weights)
        self.started_from = origin
        if self.task.teacher_name:
            self.task.initial_network = copy.deepcopy(self.network).eval()

    def set_teacher(self, teacher: StoredNetwork) -> None:
        assert self.task.teacher_name
        self._stored_teacher = teacher
        self.task.teacher = build_network(self.task.teacher_name, teacher)
        self.task.teacher.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if initial_weights := checkpoint.get("initial"):
            self.load_initial_weights(initial_weights, checkpoint["started_from"])
        self.network.load_state_dict(checkpoint["network"])
        self.optimizer.load_state_dict(checkpoint["optimiser"])
        for name, value in self.average.items():
            value.copy_(checkpoint["average"][name])
        self.step, self.seconds, self.curve = checkpoint["step"], checkpoint["seconds"], checkpoint["curve"]
        self.started_from = checkpoint["started_from"]
        if teacher := checkpoint.get("teacher"):
            self.set_teacher(teacher)

    @property
    def progress(self) -> float:
        return self.schedule.get_progress(self.step, self.seconds)

    def train(self) -> None:
        batches = DataLoader(
            _BatchDataset(self.task.build_sampler(self.workspace), self.schedule),
            batch_size=None,
            sampler=range(self.step, self.schedule.steps),
            num_workers=self._worker_count,
            # Samplers are closures, which the other start methods cannot pickle.
            multiprocessing_context="fork" if self._worker_count else None,
            pin_memory=self.device == "cuda",
        )
        monitor = self.task.build_monitor(self.workspace)
        # Only now: labelling the data runs networks on inputs of many shapes.
        torch.backends.cudnn.benchmark = True
        self._enter_training_mode()
        parameters = {name: value for name, value in self.network.state_dict().items() if value.is_floating_point()}
        averages = [self.average[name] for name in parameters]
        recent_losses: list[Tensor] = []
        saved_at, started_at = self.seconds, time.monotonic() - self.seconds
        with tqdm(batches, self.task.name, self.schedule.steps, initial=self.step, mininterval=2) as progress_bar:
            for batch in progress_bar:
                losses = self._run_step(batch)
                update_average = get_ema_multi_avg_fn(min(_EMA_DECAY, self.step / (self.step + 10)))
                update_average(averages, list(parameters.values()), self.step)
                self.step, self.seconds = self.step + 1, time.monotonic() - started_at
                # Reading a loss synchronizes with the GPU, so losses are read only at the curve's points.
                recent_losses.append(torch.stack(list(losses.values())).detach())
                if self.progress >= min(1, (len(self.curve) + 1) / _CURVE_POINT_COUNT):
                    mean_losses = torch.stack(recent_losses).mean(dim=0).tolist()
                    self._extend_curve(dict(zip(losses, mean_losses, strict=True)), monitor)
                    progress_bar.set_postfix(self.curve[-1], refresh=False)
                    recent_losses.clear()
                    # Exclude the monitor's time from the schedule.
                    started_at = time.monotonic() - self.seconds
                if self.progress >= 1 or self.seconds - saved_at > _CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()
                    saved_at = self.seconds
                if self.progress >= 1:
                    break

    def _run_step(self, batch: Batch) -> dict[str, Tensor]:
        torch.manual_seed(self.schedule.seed * 10**9 + self.step)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.schedule.get_rate_factor(self.step, self.seconds)
        batch = {name: value.to(self.device, non_blocking=True) for name, value in batch.items()}
        with self._autocast():
            if self.task.teacher:
                with torch.no_grad():
                    batch |= self.task.compute_teacher_targets(self.task.teacher, batch)
            losses = self.task.compute_losses(self.network, self._add_echoes(batch) if self.schedule.echoes else batch)
        self.optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        return losses

    def _add_echoes(self, batch: Batch) -> Batch:
        self._echo_buffer.append(batch)
        if len(self._echo_buffer) * sum(value.nbytes for value in batch.values()) > _ECHO_BUFFER_BYTES:
            self._echo_buffer.popleft()
        indices = torch.randint(len(self._echo_buffer), (self.schedule.echoes,))
        echoes = _concatenate_batches([self._echo_buffer[index] for index in indices])
        return _concatenate_batches([batch, self.task.flip_batch(echoes, *(torch.rand(2) < 0.5).tolist())])

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda" and self.task.half_precision)

    def _extend_curve(self, losses: dict[str, float], monitor: Monitor) -> None:
        with torch.no_grad(), self._autocast():
            self.curve.append({"step": self.step} | losses | monitor(self.network.eval()))
        self._enter_training_mode()

    def _enter_training_mode(self) -> None:
        self.network.train()
        for layer in self.task.get_frozen_layers(self.network) if self.started_from and self.device == "cpu" else ():
            layer.requires_grad_(False).eval()

    def _save_checkpoint(self) -> None:
        if not all(value.isfinite().all() for value in self.average.values()):
            raise SmearscopeError(f"training {self.task.name} diverged by step {self.step}; the checkpoint was kept")
        checkpoint = {
            "network": self.network.state_dict(),
            "average": self.average,
            "optimiser": self.optimizer.state_dict(),
            "step": self.step,
            "seconds": self.seconds,
            "curve": self.curve,
            "schedule": asdict(self.schedule),
            "variant": asdict(self.task.variant),
            "started_from": self.started_from,
            "initial": self.task.initial_network and self.task.initial_network.state_dict(),
            "teacher": self._stored_teacher,
            "labeller": str(self.workspace.get_labeller().resolve()) if self.task.uses_labeller else None,
            "device": torch.cuda.get_device_name() if self.device == "cuda" else "cpu",
        }
        write_checkpoint(self.workspace, self.task.name, checkpoint)


def _concatenate_batches(batches: list[Batch]) -> Batch:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _build_optimizer(task: Task, network: nn.Module) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        rate = task.learning_rate * task.get_learning_rate_factor(name)
        groups.setdefault((rate, task.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "peak_lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        fused=True,
    )
