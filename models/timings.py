import threading
import time
from collections import defaultdict


class StageTimer:
    """Thread-safe. The stages' durations sum to the elapsed wall-clock time."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._last_time, self._lock = time.perf_counter(), threading.Lock()

    def record_stage(self, stage: str) -> None:
        """Add the time since the previous call to `stage`."""
        with self._lock:
            previous_time, self._last_time = self._last_time, time.perf_counter()
            self.seconds[stage] += self._last_time - previous_time
