"""Runs the field task on Celery workers.

A message has no payload: it only tells a worker to claim queued fields. So a lost message can be replaced without
identifying it, and a duplicate is harmless.
"""

import functools
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from celery import Celery, shared_task, signals
from kombu.exceptions import ChannelError, OperationalError
from redis import RedisError

from models.runtime.threads import count_usable_cores
from worker.executors.task import FieldWorker
from worker.logging_config import configure_logging
from worker.settings import Settings
from worker.storage.repositories import Storage

_QUEUE_NAME = "smearscope"
_TASK_NAME = "smearscope.work_on_next_field"
_NOTIFICATION_CHANNEL = "smearscope.finished"
_BROKER_ERRORS = RedisError, OperationalError, OSError
_SOCKET_TIMEOUT_SECONDS = 2
_MAX_MESSAGES = 1000
_CLAIM_WINDOW_SECONDS = 1


class CeleryExecutor:
    def __init__(self, settings: Settings, on_specimen_finished: Callable[[], None]) -> None:
        self._app = _create_producer_app(settings)
        threading.Thread(target=_receive_notifications, args=(self._app, on_specimen_finished), daemon=True).start()

    def signal_workers(self, queued_count: int) -> None:
        """Publish messages until the broker holds one for each queued field."""
        with self._app.producer_or_acquire() as producer:
            try:
                message_count = producer.channel.queue_declare(_QUEUE_NAME, passive=True).message_count
            except ChannelError:
                # Redis deletes an empty list, so the queue does not exist.
                message_count = 0
            for _ in range(min(queued_count, _MAX_MESSAGES) - message_count):
                self._app.send_task(_TASK_NAME, producer=producer, retry=False)

    def close(self) -> None:
        self._app.close()


def run_worker(settings: Settings, concurrency: int) -> None:
    # Fail here on an invalid bundle or device; Celery would respawn failing children indefinitely.
    settings.create_analyzer()
    Storage(settings).database.engine.dispose()
    # The children are spawned, and read their settings from the environment.
    for name, value in settings.model_dump(mode="json", exclude_none=True).items():
        os.environ[f"SMEARSCOPE_{name.upper()}"] = str(value)
    os.environ.setdefault("SMEARSCOPE_THREADS", str(max(1, count_usable_cores() // concurrency)))
    options = [f"--concurrency={concurrency}", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    _create_celery_app(settings).worker_main(["--quiet", "worker", *options])


def _create_celery_app(settings: Settings) -> Celery:
    app = Celery("smearscope", broker=settings.broker_url, include=[__name__])
    app.conf.update(
        task_default_queue=_QUEUE_NAME,
        task_ignore_result=True,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
        # Neither CUDA nor ONNX Runtime's thread pool survives a fork.
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=120,
    )
    return app


def _create_producer_app(settings: Settings) -> Celery:
    app = _create_celery_app(settings)
    app.conf.broker_transport_options = {
        "socket_timeout": _SOCKET_TIMEOUT_SECONDS,
        "socket_connect_timeout": _SOCKET_TIMEOUT_SECONDS,
        "max_retries": 0,
    }
    return app


@functools.cache
def _get_field_worker() -> FieldWorker:
    return FieldWorker(settings := Settings(), functools.partial(_publish_notification, _create_producer_app(settings)))


def _publish_notification(app: Celery) -> None:
    """Ignore broker errors: the API also polls, so a lost notification only adds latency."""
    with suppress(*_BROKER_ERRORS), app.producer_or_acquire() as producer:
        producer.channel.client.publish(_NOTIFICATION_CHANNEL, "")


def _receive_notifications(app: Celery, on_specimen_finished: Callable[[], None]) -> None:
    while True:
        with (
            suppress(*_BROKER_ERRORS),
            app.connection_for_read() as broker,
            broker.channel().client.pubsub() as subscription,
        ):
            subscription.subscribe(_NOTIFICATION_CHANNEL)
            while True:
                if subscription.get_message(timeout=None):
                    on_specimen_finished()
        time.sleep(_SOCKET_TIMEOUT_SECONDS)


@signals.setup_logging.connect
def _configure_celery_logging(**_: object) -> None:
    configure_logging()


@signals.worker_process_init.connect
def _load_models(**_: object) -> None:
    configure_logging()
    _get_field_worker()


@signals.worker_process_shutdown.connect
def _close_field_worker(**_: object) -> None:
    if _get_field_worker.cache_info().currsize:
        _get_field_worker().close()


@shared_task(name=_TASK_NAME)
def process_queued_fields() -> None:
    """Claim only for `_CLAIM_WINDOW_SECONDS`, because a warm shutdown waits for the task to return."""
    deadline = time.monotonic() + _CLAIM_WINDOW_SECONDS
    _get_field_worker().process_queued_fields(lambda: time.monotonic() < deadline)
