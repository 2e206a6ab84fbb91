"""Allocates a process's threads: one field alone uses all of them, and concurrent fields divide them."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")
_HYSTERESIS_SECONDS = 0.1
"""Under load, a slot that was just released is about to be acquired again."""
_MAX_BUSY_THREADS = 4
"""Part of a field's time is spent in Python, which holds the GIL."""


def count_usable_cores() -> int:
    """Apply the cgroup quota as well: a container's affinity mask lists all of its host's cores."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _CPU_QUOTA_PATH.read_text().split() if _CPU_QUOTA_PATH.exists() else ("max", "")
    return core_count if quota == "max" else min(core_count, math.ceil(int(quota) / int(period)))


class ThreadBudget:
    def __init__(self, thread_count: int | None = None, fields_per_thread: int = 1) -> None:
        self.thread_count = thread_count or count_usable_cores()
        self.max_concurrency = min(self.thread_count, _MAX_BUSY_THREADS) * fields_per_thread
        """The number of fields or tiles to process at once."""
        self._active_count, self._lock = 0, threading.Lock()
        self._last_contention_time = -math.inf

    @property
    def threads_per_session(self) -> int:
        """The intra-op thread count for an inference that starts now."""
        is_idle = self._active_count <= 1 and time.monotonic() - self._last_contention_time > _HYSTERESIS_SECONDS
        return self.thread_count if is_idle else max(1, self.thread_count // self.max_concurrency)

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Count the caller as active. It never blocks."""
        with self._lock:
            self._active_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._active_count -= 1
                if self._active_count:
                    self._last_contention_time = time.monotonic()

    def map(self, function: Callable[[T], U], items: list[T]) -> Iterator[U]:
        """Apply `function` on as many threads as there are free slots, counting the caller's slot as free."""
        thread_count = min(len(items), self.max_concurrency - max(0, self._active_count - 1))
        if thread_count > 1:
            return map_in_order(self.acquire_slot()(function), items, thread_count)
        # The built-in map would end silently on a StopIteration from `function`. A generator raises RuntimeError.
        return (function(item) for item in items)


def map_in_order(function: Callable[[T], U], items: Iterable[T], thread_count: int) -> Iterator[U]:
    """Like `Executor.map`, but with at most 2 * `thread_count` + 1 pending results, which bounds memory use."""
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[U]] = deque()
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)
