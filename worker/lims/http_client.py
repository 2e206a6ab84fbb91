"""FHIR transactions, and webhooks signed to the Standard Webhooks scheme."""

import base64
import hmac
import json
import ssl
import time

import httpx

from reporting.schema import Report
from worker.lims.config import FhirDestination, WebhookDestination, decode_signing_key
from worker.lims.errors import PermanentDeliveryError, TransientDeliveryError

_RETRYABLE_STATUSES = (408, 409, 425, 429)


def send_fhir(destination: FhirDestination, bundle: str) -> None:
    _post_message(
        destination, bundle.encode(), {"Content-Type": "application/fhir+json", "Accept": "application/fhir+json"}
    )


def send_webhook(destination: WebhookDestination, message_id: str, report: Report) -> None:
    """Omit `images` and `text` to limit the payload's size."""
    data = report.model_dump(mode="json", exclude={"images", "text"})
    event = {
        "type": f"report.{report.review_status}",
        "timestamp": data["signed_at"] or data["received_at"],
        "data": data,
    }
    body, timestamp = json.dumps(event).encode(), str(int(time.time()))
    signature = hmac.digest(
        decode_signing_key(destination.secret), f"{message_id}.{timestamp}.".encode() + body, "sha256"
    )
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    _post_message(destination, body, headers | {"Content-Type": "application/json"})


def _post_message(destination: FhirDestination | WebhookDestination, body: bytes, headers: dict[str, str]) -> None:
    """Ignore redirects and proxy variables, so that patient data goes only to `destination.url`."""
    try:
        with httpx.stream(
            "POST",
            str(destination.url),
            content=body,
            headers=destination.headers | headers,
            timeout=destination.timeout_seconds,
            verify=ssl.create_default_context(cafile=destination.ca_certificate),
            trust_env=False,
        ) as response:
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    except (httpx.HTTPError, OSError) as error:
        raise TransientDeliveryError(f"the receiver cannot be reached: {type(error).__name__}: {error}") from None
    if status >= 500 or status in _RETRYABLE_STATUSES:
        raise TransientDeliveryError(
            f"the receiver answered {status}", int(retry_after) if retry_after.isdecimal() else 0
        )
    if not 200 <= status < 300:
        raise PermanentDeliveryError(f"the receiver answered {status} {httpx.codes.get_reason_phrase(status)}")
