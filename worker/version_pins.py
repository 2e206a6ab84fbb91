"""Releases a specimen from a model version that no worker will finish.

The first claim pins a specimen to its worker's model version, and only workers with that version claim its other
fields. Releasing the pin discards the partial results, so a report never mixes two bundles.
"""

from sqlalchemy import exists, select, update

from worker.storage.database import NOW, Database
from worker.storage.reports import load_record, lock_fields_and_specimen, update_summary
from worker.storage.tables import fields, specimens, workers

STALL_TIMEOUT_SECONDS = 300
"""For workers that send heartbeats but claim nothing, as when they cannot reach the broker."""


def release_stale_pins(database: Database) -> list[str]:
    """Requeue the analyzed fields of each unfinished specimen whose pin is stale, and return the report ids.

    A pin is released only if a worker with another version is alive, so a restart with the same bundle loses no
    work. It is never released while its own version makes progress, so two versions cannot livelock.
    """
    live_worker = exists().where(workers.c.alive_until >= NOW)
    own_field = exists().where(fields.c.specimen == specimens.c.id)
    query = select(specimens.c.id).where(
        specimens.c.outcome.is_(None),
        specimens.c.unfinished_fields > 0,
        live_worker.where(workers.c.model_version != specimens.c.model_version),
        ~own_field.where(fields.c.status == "running"),
        ~live_worker.where(workers.c.model_version == specimens.c.model_version)
        | ~own_field.where(fields.c.lease_until >= NOW - STALL_TIMEOUT_SECONDS),
    )
    with database.begin_read() as connection:
        candidate_ids = connection.scalars(query).all()
    released_ids = []
    for report_id in candidate_ids:
        with database.begin_write() as connection:
            lock_fields_and_specimen(connection, report_id)
            # A worker may have claimed or finished a field since the first query.
            if not connection.scalar(query.where(specimens.c.id == report_id)):
                continue
            # A successful attempt does not count towards MAX_ATTEMPTS. Failed fields have no result, and stay failed.
            requeued_count = connection.execute(
                update(fields)
                .filter_by(specimen=report_id, status="done")
                .values(status="queued", findings=None, attempts=fields.c.attempts - 1)
            ).rowcount
            connection.execute(
                update(specimens)
                .filter_by(id=report_id)
                .values(model_version=None, unfinished_fields=specimens.c.unfinished_fields + requeued_count)
            )
            update_summary(connection, load_record(connection, report_id).build_report())
        released_ids.append(report_id)
    return released_ids
