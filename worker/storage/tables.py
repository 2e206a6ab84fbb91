"""The current schema. Each change needs a revision in migrations/versions."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    TypeDecorator,
    UniqueConstraint,
)


class UtcDateTime(TypeDecorator[datetime]):
    """Converts to and from UTC, because SQLite does not store a time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


metadata = MetaData()

specimens = Table(
    "specimens",
    metadata,
    Column("id", String, primary_key=True),
    Column("specimen_id", String),
    Column("specimen_type", String),
    Column("microns_per_pixel", Float),
    Column("received_at", UtcDateTime, nullable=False),
    Column("patient_id", String),
    Column("order_id", String),
    Column("urgent", Boolean, nullable=False),
    Column("idempotency_key", String, index=True, unique=True),
    Column("field_count", Integer, nullable=False),
    Column("unfinished_fields", Integer, nullable=False),
    # Denormalized from the report, for listing.
    Column("status", String, nullable=False),
    Column("outcome", String),
    Column("complete", Boolean, nullable=False),
    Column("review_status", String, nullable=False),
    # Set by the first claim. Only workers with this version may claim the specimen's other fields.
    Column("model_version", String),
    # A covering index for `search`.
    Index("ix_specimens_received", "received_at", "id", "specimen_id", "patient_id", "order_id"),
    Index("ix_specimens_specimen_id", "specimen_id", "received_at", "id"),
    Index("ix_specimens_outcome", "outcome", "received_at", "id"),
    Index("ix_specimens_review_status", "review_status", "received_at", "id"),
    Index("ix_specimens_review_outcome", "review_status", "outcome", "received_at", "id"),
)

fields = Table(
    "fields",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("specimen", String, ForeignKey("specimens.id"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("filename", String, nullable=False),
    Column("sha256", String, nullable=False),
    Column("status", String, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease_until", Float),
    Column("findings", JSON(none_as_null=True)),
    Column("error", String),
    Column("due", Float, nullable=False),
    UniqueConstraint("specimen", "position", name="uq_fields_position"),
    Index("ix_fields_queue", "status", "due", "id"),
)

# Orphaned images: those of an upload in progress, or of a deleted report.
loose_images = Table(
    "loose_images",
    metadata,
    Column("specimen", String, primary_key=True),
    Column("discard_after", Float, nullable=False),
)

reviews = Table(
    "reviews",
    metadata,
    Column("specimen", String, ForeignKey("specimens.id"), primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("review", JSON, nullable=False),
    Column("signed_report", JSON(none_as_null=True)),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", String, primary_key=True),
    Column("specimen", String, ForeignKey("specimens.id"), nullable=False, index=True),
    Column("revision", Integer, nullable=False),
    Column("destination", String, nullable=False),
    Column("status", String, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due", Float, nullable=False),
    Column("error", String),
    Column("created_at", UtcDateTime, nullable=False),
    Index("ix_deliveries_queue", "status", "destination", "due"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("created_at", UtcDateTime, nullable=False),
    Column("revoked_at", UtcDateTime),
)

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("host", String, nullable=False),
    Column("device", String, nullable=False),
    Column("model_version", String, nullable=False),
    Column("alive_until", Float, nullable=False),
)

split_buckets = Table(
    "split_buckets",
    metadata,
    Column("bucket", Integer, primary_key=True, autoincrement=False),
    Column("split", String, nullable=False),
)

counters = Table(
    "counters",
    metadata,
    Column("name", String, primary_key=True),
    Column("label", String, primary_key=True),
    Column("value", Float, nullable=False),
)
