"""Pins unfinished specimens to a model version, stores exported splits, and updates the listed outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("specimens", sa.Column("model_version", sa.String))
    op.create_table(
        "split_buckets",
        sa.Column("bucket", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("split", sa.String, nullable=False),
    )
    _pin_unfinished_specimens()
    _update_listed_outcomes()


def _pin_unfinished_specimens() -> None:
    """A specimen that already mixes versions gets a pin that matches no worker, so it is analyzed again."""
    specimens = sa.table("specimens", sa.column("id"), sa.column("unfinished_fields"), sa.column("model_version"))
    fields = sa.table("fields", sa.column("specimen"), sa.column("status"), sa.column("findings", sa.JSON))
    query = (
        sa.select(fields.c.specimen, fields.c.findings["model_version"].as_string())
        .join_from(fields, specimens, fields.c.specimen == specimens.c.id)
        .where(specimens.c.unfinished_fields > 0, fields.c.status == "done")
    )
    versions_by_report: dict[str, set[str]] = {}
    for report_id, version in op.get_bind().execute(query):
        versions_by_report.setdefault(report_id, set()).add(version)
    for report_id, versions in versions_by_report.items():
        op.execute(specimens.update().filter_by(id=report_id).values(model_version=", ".join(sorted(versions))))


def _update_listed_outcomes() -> None:
    """An unsigned report with no specimen type and no malaria search is now inconclusive, where it was not_seen."""
    specimens = sa.table("specimens", *map(sa.column, ("id", "outcome", "review_status", "specimen_type")))
    fields = sa.table("fields", sa.column("specimen"), sa.column("findings", sa.JSON))
    has_red_cells = sa.exists().where(
        fields.c.specimen == specimens.c.id, fields.c.findings["red_cells"].as_integer() > 0
    )
    update = specimens.update().filter_by(outcome="not_seen", review_status="preliminary", specimen_type=None)
    op.execute(update.where(~has_red_cells).values(outcome="inconclusive"))
