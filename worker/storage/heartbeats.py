"""Worker heartbeats, with each worker's device and model version."""

import socket

from pydantic import BaseModel, Field
from sqlalchemy import delete, select

from worker.storage.database import NOW, Database
from worker.storage.tables import workers


class WorkerInfo(BaseModel):
    device: str = Field(examples=["cpu"])
    model_version: str = Field(examples=["20270102-1a2b3c4d"])


class HeartbeatRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record_heartbeat(self, worker_id: str, worker: WorkerInfo, ttl_seconds: float) -> None:
        expiry = {"alive_until": NOW + ttl_seconds}
        upsert = self._database.build_upsert(workers).values(
            id=worker_id, host=socket.gethostname(), **worker.model_dump(), **expiry
        )
        with self._database.begin_write() as connection:
            connection.execute(upsert.on_conflict_do_update(index_elements=["id"], set_=expiry))

    def delete_heartbeat(self, worker_id: str) -> None:
        """Delete the row for `worker_id`, and rows whose `alive_until` has passed."""
        with self._database.begin_write() as connection:
            connection.execute(delete(workers).where((workers.c.id == worker_id) | (workers.c.alive_until < NOW)))

    def list_live_workers(self, local_only: bool = False) -> list[WorkerInfo]:
        query = select(workers).where(workers.c.alive_until >= NOW)
        with self._database.begin_read() as connection:
            rows = connection.execute(query.filter_by(host=socket.gethostname()) if local_only else query)
            return [WorkerInfo.model_validate(row, from_attributes=True) for row in rows]
