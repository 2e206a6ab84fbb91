"""Long polling for reports. One query covers all waiters, so the database load does not grow with their number."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool

from worker.errors import StorageError
from worker.storage.reports import ReportRepository

_POLL_INTERVAL_SECONDS = 0.25
"""The fallback for a lost completion notification."""


class ReportWaiter:
    def __init__(self, reports: ReportRepository, is_stopping: Callable[[], bool]) -> None:
        self._reports, self._is_stopping = reports, is_stopping
        self._report_id_by_waiter: dict[asyncio.Event, str] = {}
        self._poll_requested = asyncio.Event()
        self._poll_task: asyncio.Task[None] | None = None

    async def wait_until_finished(self, report_id: str, timeout: float) -> None:
        """Also return at shutdown, so that the client still receives its report's id."""
        if not timeout:
            return
        self._report_id_by_waiter[waiter := asyncio.Event()] = report_id
        self._poll_requested.set()
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = asyncio.create_task(self._poll_reports())
        try:
            await _wait_for_event(timeout, waiter)
        finally:
            del self._report_id_by_waiter[waiter]

    def notify_waiters(self) -> None:
        """Thread-safe."""
        if self._poll_task and not self._poll_task.done():
            self._poll_task.get_loop().call_soon_threadsafe(self._poll_requested.set)

    async def _poll_reports(self) -> None:
        while waiters := dict(self._report_id_by_waiter):
            self._poll_requested.clear()
            unfinished_ids = set(waiters.values())
            with suppress(StorageError):
                unfinished_ids = (
                    set()
                    if self._is_stopping()
                    else await run_in_threadpool(self._reports.filter_unfinished_ids, unfinished_ids)
                )
            for waiter, report_id in waiters.items():
                if report_id not in unfinished_ids:
                    waiter.set()
            await _wait_for_event(_POLL_INTERVAL_SECONDS, self._poll_requested)


async def _wait_for_event(timeout: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
