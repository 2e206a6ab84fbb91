"""A run's directories, and its cache of prepared data."""

import mmap
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import cv2
from filelock import FileLock
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

from models.bundle.loader import DEFAULT_BUNDLE
from models.runtime.threads import count_usable_cores

T = TypeVar("T")
U = TypeVar("U")
_CACHE_VERSION = 3
"""Increment when a cached type changes, so that an older run's entries are rebuilt."""
_BUFFER_ALIGNMENT = 64
_MIN_ITEMS_PER_PROCESS = 16
_MAX_THREAD_COUNT = 4


@dataclass(frozen=True)
class Workspace:
    data: Path
    """The labelled data."""
    run: Path
    """Checkpoints and the cache."""
    trial: str = ""
    """A subdirectory for the checkpoints of one stage or experiment. All trials share the run's cache."""
    labeller: Path | None = None
    """The bundle or checkpoint directory whose detector labels the training fields."""
    device: str = "cpu"
    """The torch device that runs the labeller."""

    def get_labeller(self) -> Path:
        """Default to the run's own detector, and to the shipped one if the run has none."""
        own_detector = self.get_checkpoint_path("detector")
        return self.labeller or (own_detector.parent if own_detector.exists() else DEFAULT_BUNDLE)

    def get_checkpoint_path(self, network: str) -> Path:
        return self.run / self.trial / f"{network}.pt"

    def load_or_build(self, name: str, build: Callable[[], T]) -> T:
        """Cache the result of `build`. Its arrays are memory-mapped, so concurrent trainings share one copy."""
        path = self.run / "cache" / f"{name.replace('/', '-')}-{_CACHE_VERSION}.pickle"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _write_cache_entry(path, build())
        return _read_cache_entry(path)


def _write_cache_entry(path: Path, value: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    payload, spans = pickle.dumps(value, protocol=5, buffer_callback=buffers.append), []
    with path.with_suffix(".buffers").open("wb") as file:
        for buffer in buffers:
            spans.append((file.tell(), file.write(buffer.raw())))
            file.write(bytes(-file.tell() % _BUFFER_ALIGNMENT))
        # An empty file cannot be mapped.
        file.write(bytes(1))
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_bytes(pickle.dumps((payload, spans)))
    temporary_path.replace(path)


def _read_cache_entry(path: Path) -> Any:
    payload, spans = pickle.loads(path.read_bytes())
    with path.with_suffix(".buffers").open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(payload, buffers=[memory[offset : offset + length] for offset, length in spans])


def map_in_threads(function: Callable[[T], U], items: Sequence[T], description: str) -> list[U]:
    return thread_map(function, items, max_workers=min(count_usable_cores(), _MAX_THREAD_COUNT), desc=description)


def map_in_processes(function: Callable[[T], U], items: Sequence[T], description: str) -> list[U]:
    """`function` must be importable."""
    process_count = min(count_usable_cores(), len(items) // _MIN_ITEMS_PER_PROCESS)
    if process_count < 2:
        return [function(item) for item in tqdm(items, description)]
    # A forked child would inherit OpenCV's thread pool without its threads.
    # Pool.imap would end silently on a StopIteration from `function`, and hang if a process died.
    with ProcessPoolExecutor(process_count, get_context("spawn"), cv2.setNumThreads, (0,)) as executor:
        chunk_size = 1 + len(items) // (20 * process_count)
        return list(tqdm(executor.map(function, items, chunksize=chunk_size), description, len(items)))
