"""Reconciles an executor with the job queue, so that lost messages and expired leases are recovered."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from models.bundle.loader import Bundle
from worker.errors import StorageError
from worker.executors.embedded import EmbeddedExecutor
from worker.settings import Settings
from worker.storage.repositories import Storage
from worker.version_pins import release_stale_pins

_SWEEP_INTERVAL_SECONDS = 2

logger = logging.getLogger(__name__)


class Executor(Protocol):
    def signal_workers(self, queued_count: int) -> None:
        """Ensure that workers will claim `queued_count` fields."""

    def close(self) -> None: ...


class Dispatcher:
    """Runs on its own thread, so that an upload never blocks on the broker."""

    def __init__(self, settings: Settings, storage: Storage) -> None:
        self.is_ready = True
        self.on_specimen_finished: Callable[[], None] = lambda: None
        """Called from any thread when a worker has finished a specimen."""
        self._storage, self._executor = storage, _create_executor(settings, lambda: self.on_specimen_finished())
        self._dispatch_requested, self._is_closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def request_dispatch(self) -> None:
        self._dispatch_requested.set()

    def close(self) -> None:
        self._is_closing = True
        self.request_dispatch()
        self._thread.join()
        self._executor.close()

    def _run_loop(self) -> None:
        last_sweep_time = -math.inf
        while not self._is_closing:
            self._dispatch_requested.clear()
            try:
                if is_sweep_due := time.monotonic() - last_sweep_time >= _SWEEP_INTERVAL_SECONDS:
                    last_sweep_time = time.monotonic()
                    self._storage.queue.release_expired_leases()
                    for report_id in release_stale_pins(self._storage.database):
                        logger.warning("Restarting a specimen with another model version", extra={"job_id": report_id})
                self._executor.signal_workers(self._storage.queue.count_unfinished_fields()["queued"])
                self.is_ready = True
                if is_sweep_due:
                    with suppress(StorageError):
                        self._storage.specimens.delete_orphaned_images()
            except Exception as error:
                if self.is_ready:
                    logger.error("Dispatch failed; fields stay queued until it succeeds: %s", error)
                self.is_ready = False
            self._dispatch_requested.wait(_SWEEP_INTERVAL_SECONDS)


def _create_executor(settings: Settings, on_specimen_finished: Callable[[], None]) -> Executor:
    if settings.broker_url is None:
        return EmbeddedExecutor(settings, on_specimen_finished)
    from worker.executors.celery import CeleryExecutor

    Bundle.read(settings.models)
    return CeleryExecutor(settings, on_specimen_finished)
