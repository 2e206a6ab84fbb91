"""Relays the outbox, with one thread per destination so that a slow receiver does not block the others."""

import logging
import threading

from reporting.formats.fhir import render_fhir
from reporting.formats.hl7 import render_hl7
from worker.errors import NotFoundError, StorageError
from worker.lims import http_client
from worker.lims.config import Destination, FhirDestination, LimsConfig, MllpDestination
from worker.lims.errors import PermanentDeliveryError, TransientDeliveryError
from worker.lims.mllp import send_mllp
from worker.storage.outbox import Delivery
from worker.storage.repositories import Storage

_POLL_INTERVAL_SECONDS = 1
_MAX_BACKOFF_SECONDS = 600
_SHUTDOWN_TIMEOUT_SECONDS = 5

logger = logging.getLogger(__name__)


class OutboxRelay:
    def __init__(self, lims: LimsConfig, storage: Storage) -> None:
        self._lims, self._storage, self._closing = lims, storage, threading.Event()
        storage.outbox.flag_unknown_destinations(list(lims.destinations))
        self._threads = [
            threading.Thread(target=self._run_loop, args=entry, daemon=True) for entry in lims.destinations.items()
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """An interrupted delivery is retried later, with the same message id."""
        self._closing.set()
        for thread in self._threads:
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)

    def _run_loop(self, name: str, destination: Destination) -> None:
        while not self._closing.is_set():
            try:
                if delivery := self._storage.outbox.claim_delivery(name, 3 * destination.timeout_seconds):
                    self._attempt_delivery(delivery, destination)
                    continue
            except (StorageError, NotFoundError) as error:
                logger.error("Delivery is paused by a storage error: %s", error)
            self._closing.wait(_POLL_INTERVAL_SECONDS)

    def _attempt_delivery(self, delivery: Delivery, destination: Destination) -> None:
        outbox = self._storage.outbox
        # Do not log the receiver's error text: it can contain patient data.
        log_context = {"job_id": delivery.report_id, "message_id": delivery.id, "destination": delivery.destination}
        try:
            self._send_message(delivery, destination)
        except TransientDeliveryError as error:
            backoff_seconds = max(
                destination.first_retry_seconds * 2 ** min(delivery.attempts - 1, 20), error.retry_after
            )
            outbox.schedule_retry(delivery, _sanitize_error(error), min(backoff_seconds, _MAX_BACKOFF_SECONDS))
            logger.warning("Delivery failed; a retry is scheduled", extra=log_context)
        except PermanentDeliveryError as error:
            outbox.mark_rejected(delivery, _sanitize_error(error))
            logger.error("Delivery was rejected by the receiver", extra=log_context)
        except (StorageError, NotFoundError):
            raise
        except Exception as error:
            outbox.mark_rejected(delivery, f"the message could not be sent ({type(error).__name__}); see the log")
            logger.exception("Delivery raised an unexpected error", extra=log_context)
        else:
            outbox.mark_delivered(delivery)
            logger.info("Delivery succeeded", extra=log_context)

    def _send_message(self, delivery: Delivery, destination: Destination) -> None:
        report = self._storage.reports.get_report(delivery.report_id, delivery.revision)
        render_arguments = report, self._lims, delivery.id, destination.preliminary and delivery.revision > 0
        if isinstance(destination, MllpDestination):
            send_mllp(destination, delivery.id, render_hl7(*render_arguments))
        elif isinstance(destination, FhirDestination):
            http_client.send_fhir(destination, render_fhir(*render_arguments))
        else:
            http_client.send_webhook(destination, delivery.id, report)


def _sanitize_error(error: Exception) -> str:
    return "".join(filter(str.isprintable, str(error)))[:500]
