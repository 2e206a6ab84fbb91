"""Fault injection: uploads specimens while components are killed, and asserts that each finishes exactly once."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import redis

from harness.images import get_small_fields
from harness.polling import wait_until
from harness.processes import kill_process_group, kill_worker_children

FIELDS_PER_SPECIMEN = 2


def start_embedded_stack(harness):
    processes = {"api": harness.start_api()}

    def restart_api():
        kill_process_group(processes["api"])
        processes["api"] = harness.start_api()

    return {"the service": restart_api, "its worker": lambda: kill_worker_children(processes["api"])}


def start_cluster_stack(harness):
    """Start only one worker, so that no other masks its recovery time. Return the faults by name."""
    postgres = harness.use_postgres()
    harness.use_broker()
    start_functions = {
        "Redis": harness.start_redis,
        "a whole worker": harness.start_worker,
        "the API": harness.start_api,
    }
    processes = {name: start() for name, start in start_functions.items()}

    def make_restart_fault(name):
        def inject_fault():
            kill_process_group(processes[name])
            processes[name] = start_functions[name]()

        return inject_fault

    def restart_postgres():
        postgres.stop_server()
        postgres.start_server()

    return {name: make_restart_fault(name) for name in start_functions} | {
        "a worker's child": lambda: kill_worker_children(processes["a whole worker"]),
        "Redis, flushed": redis.Redis("127.0.0.1", harness.redis_port).flushall,
        "PostgreSQL": restart_postgres,
    }


def run_with_faults(harness, faults, specimen_count, fault_count):
    """Return, by fault name, the seconds from each injection until a later upload was analyzed."""
    images, specimen_numbers = get_small_fields(FIELDS_PER_SPECIMEN), iter(range(specimen_count))
    report_ids, recovery_seconds = {}, {name: [] for name in faults}

    def upload_with_retries(number, **options):
        def attempt_upload():
            with contextlib.suppress(httpx.TransportError):
                response = harness.post_specimen(
                    *images, specimen_id=number, headers={"Idempotency-Key": str(number)}, **options
                )
                assert response.status_code in (200, 202, 503), response.text
                return response.json().get("id")

        report_ids[number] = wait_until(attempt_upload)

    with ThreadPoolExecutor(3) as clients:
        for fault_index, (name, inject_fault) in zip(range(fault_count), itertools.cycle(faults.items())):
            probe_number, *background_numbers = itertools.islice(
                specimen_numbers,
                specimen_count * (fault_index + 1) // fault_count - specimen_count * fault_index // fault_count,
            )
            initial_count = harness.get_metric("fields_total")
            uploads = clients.map(upload_with_retries, background_numbers)
            wait_until(lambda initial_count=initial_count: harness.get_metric("fields_total") > initial_count)
            start_time = time.monotonic()
            inject_fault()
            upload_with_retries(probe_number, wait=100, urgent="true")
            recovery_seconds[name].append(time.monotonic() - start_time)
            list(uploads)

    while queued_count := harness.get_metric("queue_fields"):
        wait_until(lambda queued_count=queued_count: harness.get_metric("queue_fields") <= max(0, queued_count - 100))
    summaries = list_all_reports(harness)
    assert {int(report["specimen_id"]): report["id"] for report in summaries} == report_ids
    assert len(summaries) == harness.get_metric("outcomes_total") == specimen_count
    assert harness.get_metric("fields_total", status="done") == specimen_count * FIELDS_PER_SPECIMEN
    assert all(report["complete"] for report in summaries)
    return recovery_seconds


def list_all_reports(harness, **filters):
    reports, page = [], {"next": None}
    while not reports or page["next"]:
        page = harness.http.get("/reports", params=filters | ({"cursor": page["next"]} if page["next"] else {})).json()
        if not page["reports"]:
            break
        reports += page["reports"]
    return reports
