"""Metric counters. They are stored in the database, so that all processes share them."""

from sqlalchemy import Connection, select

from worker.storage.database import Database
from worker.storage.tables import counters

CounterValues = dict[tuple[str, str], float]
"""Keyed by (name, label)."""


class CounterRepository:
    def __init__(self, database: Database) -> None:
        self._database = database
        upsert = database.build_upsert(counters)
        self._increment = upsert.on_conflict_do_update(
            index_elements=["name", "label"], set_={"value": counters.c.value + upsert.excluded.value}
        )

    def increment_counters(self, connection: Connection, increments: CounterValues) -> None:
        """Rows are sorted so that concurrent transactions lock them in the same order."""
        rows = [{"name": name, "label": label, "value": value} for (name, label), value in sorted(increments.items())]
        connection.execute(self._increment, rows)

    def read_counters(self) -> CounterValues:
        with self._database.begin_read() as connection:
            return {(row.name, row.label): row.value for row in connection.execute(select(counters))}
