"""Reads and writes checkpoints, and rebuilds networks from their weights."""

from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from models.errors import SmearscopeError
from training.stored_networks import StoredNetwork
from training.tasks.base import Task, Variant
from training.tasks.registry import TASKS
from training.workspace import Workspace


def read_checkpoint(workspace: Workspace, name: str) -> dict[str, Any]:
    path = workspace.get_checkpoint_path(name)
    if not path.exists():
        raise SmearscopeError(f"{path} does not exist: run `smearscope-train train {name}` first")
    return torch.load(path, map_location="cpu", weights_only=True)


def write_checkpoint(workspace: Workspace, name: str, state: dict[str, Any]) -> None:
    path = workspace.get_checkpoint_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    torch.save(state, temporary_path)
    temporary_path.replace(path)


def load_trained_network(workspace: Workspace, name: str) -> tuple[Task, nn.Module]:
    checkpoint = read_checkpoint(workspace, name)
    task = TASKS[name](Variant(**checkpoint["variant"]))
    return task, _load_network(task, checkpoint["average"])


def build_network(name: str, stored: StoredNetwork) -> nn.Module:
    return _load_network(TASKS[name](Variant(stored["preset"])), stored["weights"])


def _load_network(task: Task, weights: dict[str, Tensor]) -> nn.Module:
    network = task.build_network(pretrained=False)
    network.load_state_dict(weights)
    return network.eval()


def to_safetensors(network: nn.Module) -> bytes:
    """Kernels are stored in float16, which suffices to initialize another training."""
    state = {
        name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in network.state_dict().items()
    }
    return safetensors.torch.save(state)
