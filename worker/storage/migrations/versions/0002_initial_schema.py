"""The schema of the first release."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "specimens",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("specimen_id", sa.String),
        sa.Column("specimen_type", sa.String),
        sa.Column("microns_per_pixel", sa.Float),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("patient_id", sa.String),
        sa.Column("order_id", sa.String),
        sa.Column("urgent", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("idempotency_key", sa.String, index=True, unique=True),
        sa.Column("field_count", sa.Integer, nullable=False, server_default="0"),
        sa.Column("unfinished_fields", sa.Integer, nullable=False, server_default="0"),
        sa.Column("status", sa.String, nullable=False, server_default="queued"),
        sa.Column("outcome", sa.String),
        sa.Column("complete", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("review_status", sa.String, nullable=False, server_default="preliminary"),
        sa.Index("ix_specimens_received", "received_at", "id", "specimen_id", "patient_id", "order_id"),
        sa.Index("ix_specimens_specimen_id", "specimen_id", "received_at", "id"),
        sa.Index("ix_specimens_outcome", "outcome", "received_at", "id"),
        sa.Index("ix_specimens_review_status", "review_status", "received_at", "id"),
        sa.Index("ix_specimens_review_outcome", "review_status", "outcome", "received_at", "id"),
    )
    op.create_table(
        "fields",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("specimen", sa.String, sa.ForeignKey("specimens.id"), nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("filename", sa.String, nullable=False),
        sa.Column("sha256", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("lease_until", sa.Float),
        sa.Column("findings", sa.JSON),
        sa.Column("error", sa.String),
        sa.Column("due", sa.Float, nullable=False, server_default="0"),
        sa.UniqueConstraint("specimen", "position", name="uq_fields_position"),
        sa.Index("ix_fields_queue", "status", "due", "id"),
    )
    op.create_table(
        "loose_images",
        sa.Column("specimen", sa.String, primary_key=True),
        sa.Column("discard_after", sa.Float, nullable=False),
    )
    op.create_table(
        "reviews",
        sa.Column("specimen", sa.String, sa.ForeignKey("specimens.id"), primary_key=True),
        sa.Column("revision", sa.Integer, primary_key=True),
        sa.Column("review", sa.JSON, nullable=False),
        sa.Column("signed_report", sa.JSON),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("specimen", sa.String, sa.ForeignKey("specimens.id"), nullable=False, index=True),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("destination", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due", sa.Float, nullable=False),
        sa.Column("error", sa.String),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Index("ix_deliveries_queue", "status", "destination", "due"),
    )
    op.create_table(
        "api_keys",
        sa.Column("sha256", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("host", sa.String, nullable=False),
        sa.Column("device", sa.String, nullable=False),
        sa.Column("model_version", sa.String, nullable=False),
        sa.Column("alive_until", sa.Float, nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("label", sa.String, primary_key=True),
        sa.Column("value", sa.Float, nullable=False),
    )
