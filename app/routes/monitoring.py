"""Health, readiness and metrics routes."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from app.context import Context
from app.error_responses import document_errors
from app.metrics import MetricsCollector
from worker.errors import StorageError

router = APIRouter()


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    workers: int = Field(examples=[1])
    device: str = Field(description="The devices that the live workers use.", examples=["cpu"])
    model_version: str = Field(examples=["20270102-1a2b3c4d"])


@router.get("/healthz")
async def get_health() -> Health:
    """Succeeds if the API process is running."""
    return Health()


@router.get("/readyz", responses=document_errors(503))
def get_readiness(context: Context) -> Readiness:
    """Succeeds if the database and the broker, if any, are reachable and a worker is alive.

    Uploads need only the storage.
    """
    try:
        workers = context.storage.heartbeats.list_live_workers()
    except StorageError:
        raise StorageError("the database cannot be used") from None
    if not context.dispatcher.is_ready:
        raise StorageError("fields cannot be dispatched to workers; see the log")
    if not workers:
        raise StorageError("no worker is alive")
    devices, versions = (
        ", ".join(sorted({getattr(worker, name) for worker in workers})) for name in ("device", "model_version")
    )
    return Readiness(workers=len(workers), device=devices, model_version=versions)


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}} | document_errors(401, 403, 503),
)
def get_metrics(context: Context) -> Response:
    """Metrics in the Prometheus text format."""
    return Response(
        generate_latest(MetricsCollector(context.storage, list(context.lims.destinations))),
        media_type=CONTENT_TYPE_PLAIN_0_0_4,
    )
