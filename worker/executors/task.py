"""The field task, which every executor runs."""

import faulthandler
import logging
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from models.bundle.loader import compute_sha256
from models.errors import UnreadableImageError
from models.timings import StageTimer
from worker.errors import NotFoundError, StorageError
from worker.queue import Job
from worker.settings import Settings
from worker.storage.heartbeats import WorkerInfo
from worker.storage.repositories import Storage

_STDERR_DESCRIPTOR = 2
_RETRY_DELAY_SECONDS = 1
_POLL_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)
_retry_on_storage_error = Retrying(
    retry=retry_if_exception_type(StorageError),
    wait=wait_fixed(_RETRY_DELAY_SECONDS),
    stop=stop_after_delay(60),
    reraise=True,
)


class _ActiveJob(NamedTuple):
    start_time: float
    job: Job


class FieldWorker:
    def __init__(self, settings: Settings, on_specimen_finished: Callable[[], object] = lambda: None) -> None:
        self._on_specimen_finished = on_specimen_finished
        self._settings, self._analyzer, self._storage = settings, settings.create_analyzer(), Storage(settings)
        self._model_version = self._analyzer.manifest.version
        self._id, self._closed = uuid.uuid4().hex, threading.Event()
        self._thread_pool = ThreadPoolExecutor(self._analyzer.max_concurrency)
        self._active_jobs: dict[Future[None], _ActiveJob] = {}
        self._watchdog_start_time: float | None = None
        self._storage.heartbeats.delete_heartbeat(self._id)
        self._send_heartbeat()
        self._heartbeat_thread = threading.Thread(target=self._run_heartbeat_loop, daemon=True)
        self._heartbeat_thread.start()

    def process_queued_fields(self, can_claim: Callable[[], bool] = lambda: True) -> None:
        """Analyze fields concurrently, until none is active and either the queue is empty or `can_claim` is false."""
        is_healthy = True
        while True:
            while is_healthy and self._has_capacity and can_claim() and self._claim_job():
                pass
            self._update_watchdog()
            if not self._active_jobs:
                break
            for future in wait(
                self._active_jobs, _POLL_INTERVAL_SECONDS if self._has_capacity else None, FIRST_COMPLETED
            ).done:
                job = self._active_jobs.pop(future).job
                if error := future.exception():
                    # The cause may be memory, disk or CUDA state, so retry the field in a new process.
                    logger.error(
                        "Field analysis failed; the worker will exit", exc_info=error, extra=_get_log_context(job)
                    )
                    is_healthy = False
                    with suppress(StorageError):
                        self._storage.queue.renew_lease(job, 0)
        if not is_healthy:
            raise SystemExit(1)

    def close(self) -> None:
        self._closed.set()
        self._heartbeat_thread.join()
        with suppress(StorageError):
            self._storage.heartbeats.delete_heartbeat(self._id)

    @property
    def _has_capacity(self) -> bool:
        """A retry runs alone, so that if it crashes the process no other field loses an attempt."""
        attempts = [active.job.attempt for active in self._active_jobs.values()]
        return len(attempts) < self._analyzer.max_concurrency and max(attempts, default=1) == 1

    def _claim_job(self) -> bool:
        try:
            job = self._storage.queue.claim_job(
                self._model_version, self._settings.lease_seconds, first_attempt_only=bool(self._active_jobs)
            )
        except StorageError as error:
            _log_and_back_off(error)
            return False
        if job:
            self._active_jobs[self._thread_pool.submit(self._process_or_requeue_job, job)] = _ActiveJob(
                time.monotonic(), job
            )
        return job is not None

    def _update_watchdog(self) -> None:
        """Exit the process when a field exceeds its timeout, because native code cannot be interrupted."""
        oldest_start_time = min((active.start_time for active in self._active_jobs.values()), default=None)
        if oldest_start_time is None:
            faulthandler.cancel_dump_traceback_later()
        elif oldest_start_time != self._watchdog_start_time:
            remaining_seconds = max(oldest_start_time + self._settings.field_timeout_seconds - time.monotonic(), 1e-3)
            faulthandler.dump_traceback_later(remaining_seconds, exit=True, file=_STDERR_DESCRIPTOR)
        self._watchdog_start_time = oldest_start_time

    def _process_or_requeue_job(self, job: Job) -> None:
        try:
            if self._process_job(job):
                self._on_specimen_finished()
        except StorageError as error:
            with suppress(StorageError):
                self._storage.queue.requeue_job(job)
            _log_and_back_off(error, job)

    def _process_job(self, job: Job) -> bool:
        queue, specimen, timer = self._storage.queue, job.specimen, StageTimer()
        try:
            data = self._storage.images.read_image(specimen.id, job.position)
            if compute_sha256(data) != job.sha256:
                raise UnreadableImageError(job.filename, "the stored image is corrupt: its SHA-256 has changed")
            timer.record_stage("fetch")
            result = self._analyzer.analyze(
                data, job.filename, specimen.microns_per_pixel, specimen.specimen_type, timer
            )
        except (UnreadableImageError, NotFoundError) as error:
            logger.warning("Field image is unreadable", extra=_get_log_context(job))
            return _retry_on_storage_error(
                queue.fail_job, job, error.cause if isinstance(error, UnreadableImageError) else str(error)
            )
        is_specimen_finished = _retry_on_storage_error(queue.complete_job, job, result, timer.seconds)
        logger.info("Field analyzed", extra=_get_log_context(job) | {"seconds": round(sum(timer.seconds.values()), 3)})
        return is_specimen_finished

    def _run_heartbeat_loop(self) -> None:
        while not self._closed.wait(self._settings.lease_seconds / 3):
            with suppress(StorageError):
                self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        for active in list(self._active_jobs.values()):
            self._storage.queue.renew_lease(active.job, self._settings.lease_seconds)
        worker_info = WorkerInfo(device=self._analyzer.device, model_version=self._model_version)
        self._storage.heartbeats.record_heartbeat(self._id, worker_info, self._settings.lease_seconds)


def _log_and_back_off(error: StorageError, job: Job | None = None) -> None:
    logger.error("Storage is unavailable; retrying: %s", error, extra=_get_log_context(job) if job else {})
    time.sleep(_RETRY_DELAY_SECONDS)


def _get_log_context(job: Job) -> dict[str, Any]:
    return {"job_id": job.specimen.id, "field": job.position + 1, "attempt": job.attempt}
