"""The transactional outbox for LIMS messages: each is inserted in the transaction that stores its report's revision."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, Select, exists, func, insert, select, update

from worker.errors import ConflictError, NotFoundError
from worker.storage.database import NOW, Database
from worker.storage.tables import deliveries, specimens

_MAX_LISTED_DELIVERIES = 500
_other_deliveries = deliveries.alias("others")
_same_route = (_other_deliveries.c.specimen == deliveries.c.specimen) & (
    _other_deliveries.c.destination == deliveries.c.destination
)
_is_failing = deliveries.c.status.in_(("pending", "rejected")) & deliveries.c.error.is_not(None)


class Delivery(BaseModel):
    id: str = Field(description="The message's id, the same on every attempt.", examples=["5b1f0c7e9a2d4c6b8e30"])
    report_id: str
    specimen_id: str | None
    revision: int = Field(description="The report's revision that it carries.")
    destination: str = Field(examples=["lims"])
    status: Literal["pending", "delivered", "rejected", "superseded"]
    attempts: int
    error: str | None = Field(description="Why the last attempt failed.", examples=[None])
    created_at: datetime


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def enqueue_deliveries(
        self, connection: Connection, report_id: str, revision: int, destinations: Sequence[str]
    ) -> None:
        for destination in destinations:
            route = {"specimen": report_id, "destination": destination}
            connection.execute(update(deliveries).filter_by(**route, status="rejected").values(status="superseded"))
            # HL7's MSH-10 control id holds at most 20 characters.
            new_values = {"id": secrets.token_hex(10), "revision": revision, "created_at": datetime.now(UTC)}
            connection.execute(insert(deliveries).values(**route, **new_values, status="pending", attempts=0, due=0))

    def claim_delivery(self, destination: str, lease_seconds: float) -> Delivery | None:
        """Lease the next due delivery. A report's revisions are delivered in order."""
        has_pending_predecessor = exists().where(
            _same_route, _other_deliveries.c.revision < deliveries.c.revision, _other_deliveries.c.status == "pending"
        )
        is_due = (deliveries.c.status == "pending") & (deliveries.c.due <= NOW)
        query = _select_deliveries(
            is_due,
            deliveries.c.destination == destination,
            specimens.c.unfinished_fields == 0,
            ~has_pending_predecessor,
        )
        with self._database.begin_read() as connection:
            row = connection.execute(query.order_by(deliveries.c.due, deliveries.c.created_at).limit(1)).first()
        if row is None:
            return None
        lease = update(deliveries).where(deliveries.c.id == row.id, deliveries.c.attempts == row.attempts, is_due)
        with self._database.begin_write() as connection:
            result = connection.execute(lease.values(attempts=row.attempts + 1, due=NOW + lease_seconds))
        return Delivery(**row._asdict() | {"attempts": row.attempts + 1}) if result.rowcount else None

    def mark_delivered(self, delivery: Delivery) -> None:
        self._update_delivery(delivery, status="delivered", error=None)

    def schedule_retry(self, delivery: Delivery, error: str, delay_seconds: float) -> None:
        self._update_delivery(delivery, error=error, due=NOW + delay_seconds)

    def mark_rejected(self, delivery: Delivery, error: str) -> None:
        with self._database.begin_read() as connection:
            has_successor = _has_successor(connection, delivery.id)
        self._update_delivery(delivery, status="superseded" if has_successor else "rejected", error=error)

    def resend_delivery(self, delivery_id: str) -> Delivery:
        with self._database.begin_write() as connection:
            status = connection.scalar(select(deliveries.c.status).filter_by(id=delivery_id).with_for_update())
            if status is None:
                raise NotFoundError(f"no delivery has the id {delivery_id}")
            if status != "pending" and _has_successor(connection, delivery_id):
                raise ConflictError("a later version of this report goes to the same destination; resend that one")
            connection.execute(update(deliveries).filter_by(id=delivery_id).values(status="pending", due=0))
            return Delivery(**connection.execute(_select_deliveries(deliveries.c.id == delivery_id)).one()._asdict())

    def list_deliveries(self, report_id: str | None) -> list[Delivery]:
        """List the deliveries of `report_id`, or all failing deliveries if it is None."""
        query = _select_deliveries(_is_failing if report_id is None else deliveries.c.specimen == report_id)
        with self._database.begin_read() as connection:
            rows = connection.execute(query.order_by(deliveries.c.created_at).limit(_MAX_LISTED_DELIVERIES))
            return [Delivery(**row._asdict()) for row in rows]

    def count_undelivered(self) -> dict[tuple[str, str], int]:
        """Count by destination and state: `pending`, `retrying` or `rejected`."""
        group_columns = deliveries.c.destination, deliveries.c.status, deliveries.c.error.is_not(None)
        undelivered = (
            select(*group_columns, func.count())
            .where(deliveries.c.status.in_(("pending", "rejected")))
            .group_by(*group_columns)
        )
        with self._database.begin_read() as connection:
            return {
                (destination, "retrying" if status == "pending" and has_failed else status): count
                for destination, status, has_failed, count in connection.execute(undelivered)
            }

    def flag_unknown_destinations(self, destinations: Sequence[str]) -> None:
        """Set an error on pending deliveries whose destination is not in `destinations`, so that they are listed."""
        statement = update(deliveries).where(
            deliveries.c.status == "pending", deliveries.c.destination.not_in(destinations)
        )
        with self._database.begin_write() as connection:
            connection.execute(statement.values(error="the settings name no such destination"))

    def _update_delivery(self, delivery: Delivery, **values: object) -> None:
        with self._database.begin_write() as connection:
            connection.execute(update(deliveries).filter_by(id=delivery.id, attempts=delivery.attempts).values(values))


def _select_deliveries(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    columns = deliveries, deliveries.c.specimen.label("report_id"), specimens.c.specimen_id
    return select(*columns).join_from(deliveries, specimens).where(*conditions)


def _has_successor(connection: Connection, delivery_id: str) -> bool:
    has_later_revision = exists().where(_same_route, _other_deliveries.c.revision > deliveries.c.revision)
    return bool(connection.scalar(select(deliveries.c.id).where(deliveries.c.id == delivery_id, has_later_revision)))
