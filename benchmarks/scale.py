"""Database latency with 100,000 reports: listing, uploading, and claiming and completing a job."""

import random
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import typer
from sqlalchemy import insert

from harness.environment import SAMPLE
from harness.service import ServiceHarness
from reporting.specimen import Specimen
from worker.settings import Settings
from worker.storage.tables import specimens

REPORT_COUNT = 100_000
START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
QUERIES = {
    "First page": {},
    "A page 90,000 deep": {"cursor": f"{int((START_TIME + timedelta(minutes=50_000)).timestamp() * 1e6)}-{'0' * 32}"},
    "By specimen": {"specimen_id": "2026-000007"},
    "By outcome and date": {"outcome": "detected", "since": "2026-02-01", "until": "2026-02-07"},
    "Awaiting review": {"review_status": "preliminary"},
    "Search that reads every id": {"search": "-000007"},
}


def print_median_ms(name, function, repeat_count=30):
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(1000 * (time.perf_counter() - start_time))
    print(f"| {name} | {median(durations):.1f} |")


def insert_reports(storage):
    rng, finished_state = (
        random.Random(0),
        {"urgent": False, "field_count": 5, "unfinished_fields": 0, "status": "done", "complete": True},
    )
    rows = [
        finished_state
        | {"id": uuid.uuid4().hex, "specimen_id": f"2026-{index:06}", "patient_id": f"P{index}"}
        | {
            "received_at": START_TIME + timedelta(minutes=5 * index),
            "outcome": "detected" if rng.random() < 0.1 else "not_seen",
        }
        | {"review_status": "preliminary" if rng.random() < 0.01 else "final"}
        for index in range(REPORT_COUNT)
    ]
    with storage.database.begin_write() as connection:
        connection.execute(insert(specimens), rows)
        connection.exec_driver_sql("ANALYZE" if not storage.database.is_sqlite else "SELECT 1")


def main(postgresql: bool = False) -> None:
    with tempfile.TemporaryDirectory() as directory, ServiceHarness(Path(directory)) as harness:
        if postgresql:
            harness.use_postgres()
        insert_reports(storage := harness.open_storage())
        image_bytes = SAMPLE.read_bytes()
        result = Settings().create_analyzer().analyze(image_bytes, "")
        print_median_ms(
            "Storing a one-field upload", lambda: storage.specimens.add_specimen(Specimen(), [("", image_bytes)])
        )
        storage.specimens.add_specimen(Specimen(urgent=True), [("", image_bytes)] * 31)
        queue = storage.queue
        print_median_ms(
            "Claiming and finishing a field",
            lambda: queue.complete_job(queue.claim_job(result.model_version, 20), result, {"all": 1}),
        )
        # The broker is unreachable, so no worker competes for the cores.
        harness.use_broker()
        harness.start_api()
        for name, query in QUERIES.items():
            print_median_ms(name, lambda query=query: harness.http.get("/reports", params=query).raise_for_status())


if __name__ == "__main__":
    typer.run(main)
