"""Accepted specimens finish, whichever process is killed."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from app.report_waiter import ReportWaiter
from harness.chaos import run_with_faults, start_cluster_stack, start_embedded_stack
from harness.images import get_small_fields
from harness.polling import wait_until
from harness.processes import kill_process_group
from models.bundle.loader import Bundle
from reporting.specimen import Specimen
from tests.support import MODEL_VERSION, allow_one_claim
from worker.executors.dispatcher import Dispatcher
from worker.executors.task import FieldWorker
from worker.queue import MAX_ATTEMPTS
from worker.settings import Settings


@pytest.mark.parametrize("start_stack", [start_embedded_stack, start_cluster_stack])
def test_every_accepted_specimen_finishes_exactly_once(harness, start_stack):
    faults = start_stack(harness)
    run_with_faults(harness, faults, specimen_count=10 * len(faults), fault_count=len(faults))


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_embedded_worker_exits_with_the_api(harness, stop_method):
    api_process = harness.start_api()
    children = psutil.Process(api_process.pid).children()
    assert children
    getattr(api_process, stop_method)()
    wait_until(
        lambda: all(
            child.as_dict(["status"])["status"] == "zombie" for child in filter(psutil.Process.is_running, children)
        )
    )
    assert harness.open_storage().heartbeats.list_live_workers() == []


def test_celery_worker_finishes_active_fields_on_sigterm(harness):
    harness.use_broker()
    harness.start_redis()
    worker = harness.start_worker()
    harness.start_api()
    wait_until(lambda: harness.get_metric("workers"))
    harness.run_cli("worker", "--check")
    harness.post_specimen(*get_small_fields(2) * 250)
    wait_until(lambda: harness.get_metric("fields_total"))
    worker.terminate()
    assert worker.wait(60) == 0
    assert harness.get_metric("queue_fields", status="queued") > 0, "the queue drained before the signal"
    assert (harness.get_metric("queue_fields", status="running"), harness.get_metric("workers")) == (0, 0)
    assert harness.http.get("/readyz").json() == {"detail": "no worker is alive"}
    log_records = [json.loads(line) for line in harness.log_path.read_text().splitlines() if "Field analyzed" in line]
    assert len({(line["job_id"], line["field"]) for line in log_records}) == harness.get_metric("fields_total")


def test_upload_is_accepted_without_a_broker_and_long_poll_returns_at_shutdown(harness):
    harness.use_broker()
    api_process = harness.start_api()
    wait_until(lambda: "cannot be dispatched" in harness.http.get("/readyz").json()["detail"])
    with ThreadPoolExecutor(1) as pool:
        pending_upload = pool.submit(harness.post_specimen, *get_small_fields(1), wait=100)
        wait_until(lambda: harness.get_metric("queue_fields"))
        api_process.terminate()
        assert pending_upload.result(30).status_code == 202


@pytest.mark.parametrize("use_celery", [False, True], ids=["embedded", "Celery"])
def test_completion_notification_ends_a_long_poll(harness, monkeypatch, use_celery):
    monkeypatch.setattr("app.report_waiter._POLL_INTERVAL_SECONDS", 3600)
    if use_celery:
        harness.use_broker()
        harness.start_redis()
    storage = harness.open_storage()

    async def upload_and_wait(dispatcher):
        waiter = ReportWaiter(storage.reports, lambda: False)
        dispatcher.on_specimen_finished = waiter.notify_waiters
        report_ids = [
            storage.specimens.add_specimen(Specimen(), [("a.jpg", image_bytes)]) for image_bytes in get_small_fields(2)
        ]
        dispatcher.request_dispatch()
        await asyncio.wait_for(
            asyncio.gather(*(waiter.wait_until_finished(report_id, 3600) for report_id in report_ids)), 100
        )
        return storage.reports.filter_unfinished_ids(report_ids)

    with closing(Dispatcher(Settings(**harness.settings), storage)) as dispatcher, ThreadPoolExecutor(1) as pool:
        if use_celery:
            harness.start_worker()
        # The browser's tests may have left an event loop running on this thread.
        assert pool.submit(asyncio.run, upload_and_wait(dispatcher)).result() == set()


def test_field_timeout_fails_only_that_field(harness):
    harness.settings |= {"field_timeout_seconds": 2, "lease_seconds": 1, "threads": 2}
    storage = harness.open_storage()
    report_id = storage.specimens.add_specimen(
        Specimen(), [("field.jpg", image_bytes) for image_bytes in get_small_fields(2)]
    )
    # Consume all attempts but the last, to avoid waiting for their timeouts.
    for _ in range(MAX_ATTEMPTS - 1):
        storage.queue.claim_job(MODEL_VERSION, -1)
        storage.queue.release_expired_leases()
    blocking_fifo = harness.directory / "data" / "images" / report_id / "0"
    blocking_fifo.unlink()
    os.mkfifo(blocking_fifo)
    harness.start_api()
    report = harness.http.get(f"/reports/{report_id}", params={"wait": 100}).json()
    assert ([image["status"] for image in report["images"]], report["complete"]) == (["failed", "done"], False)
    assert "INCOMPLETE" in report["text"]
    assert (harness.get_metric("fields_total", status="failed"), harness.get_metric("retries_total")) == (
        1,
        MAX_ATTEMPTS - 1,
    )


@pytest.fixture
def new_version(harness):
    """The version of a second bundle, which is written to `bundle` in the harness's directory."""
    shipped = Bundle.read()
    manifest = shipped.manifest.model_copy(update={"export_date": "20990101"})
    replace(shipped, manifest=manifest).write(harness.directory / "bundle")
    return manifest.version


def add_partial_specimen(harness):
    """Return the id of a specimen of which the shipped bundle has analyzed one field."""
    storage = harness.open_storage()
    files = [("field.jpg", image) for image in get_small_fields(3)]
    report_id = storage.specimens.add_specimen(Specimen(urgent=True), files)
    with closing(FieldWorker(Settings(**harness.settings))) as worker:
        worker.process_queued_fields(allow_one_claim())
    assert storage.reports.get_report(report_id).model_version == MODEL_VERSION
    return report_id


def wait_for_model_version(harness, report_id):
    report = harness.http.get(f"/reports/{report_id}", params={"wait": 100}).json()
    assert report["complete"]
    return report["model_version"]


def test_restart_with_another_bundle_reanalyzes_a_partial_specimen(harness, new_version):
    report_id = add_partial_specimen(harness)
    harness.start_api("--models", "bundle")
    assert wait_for_model_version(harness, report_id) == new_version != MODEL_VERSION


def test_rolling_bundle_change_on_celery_gives_each_specimen_one_version(harness, new_version):
    partial_id, storage = add_partial_specimen(harness), harness.open_storage()
    harness.use_broker()
    harness.start_redis()
    old_worker = harness.start_worker()
    harness.start_worker("--models", "bundle")
    wait_until(lambda: len(storage.heartbeats.list_live_workers()) == 2)
    harness.start_api()
    assert wait_for_model_version(harness, partial_id) == MODEL_VERSION

    report_ids = [harness.post_specimen(*get_small_fields(3) * 4).json()["id"] for _ in range(8)]
    kill_process_group(old_worker)
    versions = {wait_for_model_version(harness, report_id) for report_id in report_ids}
    assert {new_version} <= versions <= {new_version, MODEL_VERSION}
