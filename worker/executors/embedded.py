"""Runs the field task in a supervised child process, so that a crash on an image does not stop the API."""

import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from models.errors import SmearscopeError
from worker.executors.task import FieldWorker
from worker.logging_config import configure_logging
from worker.settings import Settings

_SHUTDOWN_TIMEOUT_SECONDS = 10


class EmbeddedExecutor:
    def __init__(self, settings: Settings, on_specimen_finished: Callable[[], None]) -> None:
        self._settings, self._on_specimen_finished = settings, on_specimen_finished
        self._spawn_child()

    def signal_workers(self, queued_count: int) -> None:
        if not self._child.is_alive():
            self._pipe.close()
            self._spawn_child()
        if queued_count:
            self._pipe.send(None)

    def close(self) -> None:
        self._pipe.close()
        self._child.join(_SHUTDOWN_TIMEOUT_SECONDS)
        self._child.kill()

    def _spawn_child(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        notification_pipe, child_notification_pipe = context.Pipe(duplex=False)
        self._child = context.Process(
            target=_run_child, args=(self._settings, child_pipe, child_notification_pipe), daemon=True
        )
        self._child.start()
        child_pipe.close()
        child_notification_pipe.close()
        threading.Thread(target=self._receive_notifications, args=(notification_pipe,), daemon=True).start()
        try:
            startup_error = self._pipe.recv()
        except EOFError:
            startup_error = "the worker process died while loading the models"
        if startup_error:
            raise SmearscopeError(startup_error)

    def _receive_notifications(self, notification_pipe: Connection) -> None:
        with notification_pipe, contextlib.suppress(EOFError, ConnectionError):
            while notification_pipe.recv_bytes():
                self._on_specimen_finished()


def _run_child(settings: Settings, pipe: Connection, notification_pipe: Connection) -> None:
    """Process fields until `pipe` closes, which happens when the parent exits or is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    configure_logging()
    try:
        worker = FieldWorker(settings, partial(_send_notification, notification_pipe))
    except SmearscopeError as error:
        pipe.send(str(error))
        return
    with contextlib.closing(worker), contextlib.suppress(EOFError, ConnectionError):
        pipe.send(None)
        while True:
            worker.process_queued_fields(partial(_drain_and_check_open, pipe))
            pipe.recv()


def _send_notification(notification_pipe: Connection) -> None:
    # A one-byte message is written atomically, so concurrent threads cannot interleave.
    with contextlib.suppress(ConnectionError):
        notification_pipe.send_bytes(b"!")


def _drain_and_check_open(pipe: Connection) -> bool:
    """Discard pending signals, since a claim follows, and return False if `pipe` is closed."""
    try:
        while pipe.poll():
            pipe.recv()
    except (EOFError, ConnectionError):
        return False
    return True
