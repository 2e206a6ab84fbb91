"""Reads one network's weights from a bundle or from a run's checkpoint."""

import hashlib
from pathlib import Path
from typing import TypedDict

import safetensors.torch
import torch
from torch import Tensor

from models.bundle.loader import Bundle
from models.errors import SmearscopeError


class StoredNetwork(TypedDict):
    version: str
    """The bundle's version, or the name of the checkpoint or its directory."""
    preset: str
    weights: dict[str, Tensor]


def read_stored_network(source: Path | Bundle, name: str) -> StoredNetwork:
    """`source` is a bundle, a bundle's directory, a checkpoint, or a directory with the checkpoint `name`.pt."""
    if isinstance(source, Path) and (path := source if source.suffix == ".pt" else source / f"{name}.pt").exists():
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return {"version": source.name, "preset": checkpoint["variant"]["preset"], "weights": checkpoint["average"]}
    bundle = source if isinstance(source, Bundle) else Bundle.read(source)
    if name not in bundle.trainable:
        raise SmearscopeError(f"bundle {bundle.manifest.version} has no trainable weights for {name}")
    return {
        "version": bundle.manifest.version,
        "preset": bundle.manifest.training["networks"][name]["preset"],
        "weights": safetensors.torch.load(bundle.trainable[name]),
    }


def hash_weights(weights: dict[str, Tensor]) -> str:
    """Return a cache key for data that these weights labelled."""
    return hashlib.sha256(b"".join(weights[name].cpu().numpy().tobytes() for name in sorted(weights))).hexdigest()[:10]
