"""Routes that list and resend outbox messages."""

from fastapi import APIRouter

from app.context import Context, SanitizedId
from app.error_responses import document_errors
from worker.storage.outbox import Delivery

router = APIRouter()


@router.get("/deliveries")
def list_deliveries(context: Context, report_id: SanitizedId | None = None) -> list[Delivery]:
    """The deliveries of `report_id`, or without it the oldest 500 that are failing."""
    return context.storage.outbox.list_deliveries(report_id)


@router.post("/deliveries/{id}/resend", status_code=202, responses=document_errors(404, 409))
def resend_delivery(id: SanitizedId, context: Context) -> Delivery:
    """Queues the message for immediate redelivery, with the same id."""
    return context.storage.outbox.resend_delivery(id)
