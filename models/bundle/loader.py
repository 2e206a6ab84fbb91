"""Reads and writes a bundle: a directory of ONNX files and a manifest. Any invalid file fails the whole read."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from models.bundle.manifest import Manifest
from models.bundle.migration import get_added_networks, migrate_manifest
from models.errors import BundleError

DEFAULT_BUNDLE = Path(__file__).parent.parent / "weights"
MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    onnx: dict[str, bytes]
    trainable: dict[str, bytes] = field(default_factory=dict)
    """The networks' torch weights as safetensors, for fine-tuning. Serving does not use them."""
    int8: dict[str, bytes] = field(default_factory=dict)
    """Quantized copies of some networks, which replace them on a CPU."""

    @classmethod
    def read(cls, directory: Path | None = None) -> Self:
        directory = directory or DEFAULT_BUNDLE
        manifest, added_networks = _read_manifest(directory / MANIFEST_FILE)

        def read_files(suffix: str, hashes: dict[str, str]) -> dict[str, bytes]:
            return {
                name: _read_verified_file(
                    (DEFAULT_BUNDLE if name in added_networks else directory) / f"{name}.{suffix}", sha256
                )
                for name, sha256 in hashes.items()
            }

        return cls(
            manifest,
            read_files("onnx", manifest.sha256),
            read_files("safetensors", manifest.trainable_sha256),
            read_files("int8.onnx", manifest.int8_sha256),
        )

    def write(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for suffix, files in (("onnx", self.onnx), ("safetensors", self.trainable), ("int8.onnx", self.int8)):
            for name, data in files.items():
                (directory / f"{name}.{suffix}").write_bytes(data)
        (directory / MANIFEST_FILE).write_text(self.manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _read_manifest(path: Path) -> tuple[Manifest, list[str]]:
    """Return the manifest in the current format, and the networks that its migration took from the shipped bundle."""
    try:
        stored = json.loads(_read_file(path))
        if stored["format"] != 2:
            return Manifest.model_validate(stored), []
        shipped = json.loads(_read_file(DEFAULT_BUNDLE / MANIFEST_FILE))
        return Manifest.model_validate(migrate_manifest(stored, shipped)), get_added_networks()
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise BundleError(f"{path} is damaged: {location}: {first_error['msg']}") from None
    except KeyError as error:
        raise BundleError(f"{path} is damaged: the key {error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise BundleError(f"{path} is damaged: {error}") from None


def _read_verified_file(path: Path, expected_sha256: str) -> bytes:
    if compute_sha256(data := _read_file(path)) != expected_sha256:
        raise BundleError(f"{path} is damaged: its SHA-256 differs from the manifest's")
    return data


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"the model bundle cannot be read: {path}: {error.strerror}") from None
