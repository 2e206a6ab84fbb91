import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from harness.images import get_small_fields
from harness.polling import wait_until
from reporting.specimen import Specimen
from tests.reporting.factories import make_field
from tests.support import MODEL_VERSION
from tests.worker.support import EXPIRED_LEASE, add_specimen, get_statuses
from worker.errors import ConflictError, NotFoundError, StorageError
from worker.executors.task import FieldWorker
from worker.queue import MAX_ATTEMPTS
from worker.storage.images import LocalImageStore
from worker.storage.listing import ReportFilter, list_reports
from worker.storage.repositories import Storage
from worker.storage.tables import loose_images


def list_image_directories(settings):
    return [directory.name for directory in (settings.data_dir / "images").iterdir()]


def test_empty_storage_has_no_jobs_or_reports(storage):
    assert (
        storage.queue.claim_job(MODEL_VERSION, 20),
        storage.queue.count_unfinished_fields(),
        storage.queue.get_oldest_unfinished_time(),
    ) == (None, {}, None)
    with pytest.raises(NotFoundError):
        storage.reports.get_report("nothing")


def test_specimen_round_trips_through_storage(storage, settings):
    specimen = Specimen(specimen_id="0042", patient_id="Ж 1", urgent=True)
    storage.specimens.add_specimen(specimen, [("a", b"first"), ("b", b"second")])
    reopened = Storage(settings)
    assert reopened.reports.get_record(specimen.id).specimen == specimen
    assert reopened.images.read_image(specimen.id, 1) == b"second"


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt], ids=["exception", "crash"])
def test_interrupted_upload_leaves_no_rows_or_images(storage, settings, error):
    def iter_files():
        yield "good.jpg", b"data"
        storage.specimens.delete_orphaned_images()
        assert len(list_image_directories(settings)) == 2
        raise error

    stored_id = add_specimen(storage, b"kept")
    with pytest.raises(error):
        storage.specimens.add_specimen(Specimen(), iter_files())
    with storage.database.begin_write() as connection:
        connection.execute(update(loose_images).values(discard_after=0))
    storage.specimens.delete_orphaned_images()
    assert (list_image_directories(settings), storage.queue.count_unfinished_fields()) == ([stored_id], {"queued": 1})


def test_unacknowledged_commit_keeps_its_images(storage, monkeypatch):
    insert_rows, specimen = storage.specimens._insert_rows, Specimen()

    def commit_and_raise(*arguments):
        insert_rows(*arguments)
        raise StorageError("the connection broke")

    monkeypatch.setattr(storage.specimens, "_insert_rows", commit_and_raise)
    with pytest.raises(StorageError):
        storage.specimens.add_specimen(specimen, [("a", b"data")])
    assert storage.images.read_image(specimen.id, 0) == b"data"


def test_concurrent_uploads_with_one_idempotency_key_create_one_report(storage, settings):
    with ThreadPoolExecutor(4) as pool:
        report_ids = set(pool.map(lambda _: add_specimen(storage, b"a", key="k", specimen_id="7"), range(8)))
    assert list_image_directories(settings) == list(report_ids)
    for content, specimen_id in ((b"other", "7"), (b"a", "8")):
        with pytest.raises(ConflictError, match="another upload"):
            add_specimen(storage, content, key="k", specimen_id=specimen_id)


def test_concurrent_workers_complete_each_field_and_specimen_once(storage):
    for _ in range(10):
        add_specimen(storage, *[b"x"] * 4)

    def process_jobs(_):
        while job := storage.queue.claim_job(MODEL_VERSION, 20):
            storage.queue.complete_job(job, make_field(100).findings, {})

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(process_jobs, range(5)))
    assert storage.counters.read_counters() == {("fields", "done"): 40, ("outcomes", "inconclusive"): 10}
    assert {summary.status for summary in list_reports(storage.database, ReportFilter()).reports} == {"done"}


def test_queue_prioritizes_urgent_and_small_specimens_without_starvation(storage):
    old = add_specimen(storage, *[b"x"] * 20, received_at=datetime.now(UTC) - timedelta(hours=1))
    large, small = add_specimen(storage, *[b"x"] * 20), add_specimen(storage, b"x")
    urgent = add_specimen(storage, *[b"x"] * 30, urgent=True)
    order = [job.specimen.id for job in iter(lambda: storage.queue.claim_job(MODEL_VERSION, 20), None)]
    assert list(dict.fromkeys(order)) == [urgent, old, small, large]


def test_only_an_expired_lease_is_released(storage):
    report_id, queue = add_specimen(storage, b"a", b"b", b"c"), storage.queue
    queue.claim_job(MODEL_VERSION, 60)
    queue.claim_job(MODEL_VERSION, EXPIRED_LEASE)
    queue.renew_lease(queue.claim_job(MODEL_VERSION, EXPIRED_LEASE), 60)
    queue.release_expired_leases()
    assert get_statuses(storage, report_id) == ["running", "queued", "running"]


def test_expired_lease_holder_cannot_update_the_field(storage):
    report_id = add_specimen(storage, b"a")
    stale = storage.queue.claim_job(MODEL_VERSION, EXPIRED_LEASE)
    storage.queue.release_expired_leases()
    storage.queue.claim_job(MODEL_VERSION, 60)
    storage.queue.fail_job(stale, "late")
    assert get_statuses(storage, report_id) == ["running"]


def test_deleted_specimens_result_is_not_stored_under_a_reused_row_id(storage, settings):
    storage.specimens.delete_specimen(
        (add_specimen(storage, b"a"), stale := storage.queue.claim_job(MODEL_VERSION, 60))[0]
    )
    report_id = add_specimen(storage, b"b")
    storage.queue.claim_job(MODEL_VERSION, 60)
    storage.queue.complete_job(stale, make_field(100).findings, {})
    assert (get_statuses(storage, report_id), list_image_directories(settings)) == (["running"], [report_id])


def test_field_fails_after_max_attempts_without_affecting_others(storage):
    report_id = add_specimen(storage, b"poison", b"fine")
    for _ in range(MAX_ATTEMPTS):
        assert storage.queue.claim_job(MODEL_VERSION, EXPIRED_LEASE).position == 0
        storage.queue.release_expired_leases()
    assert get_statuses(storage, report_id) == ["failed", "queued"]


def test_corrupt_or_missing_image_fails_only_its_field(storage, settings):
    image_bytes, other_image = get_small_fields(2)
    report_id = add_specimen(storage, b"not an image", image_bytes, image_bytes, image_bytes)
    (settings.data_dir / "images" / report_id / "1").unlink()
    storage.images.write_image(report_id, 2, other_image)
    with closing(FieldWorker(settings)) as worker:
        worker.process_queued_fields()
    assert get_statuses(storage, report_id) == ["failed", "failed", "failed", "done"]


def test_unexpected_error_exits_the_worker_and_requeues_the_field(storage, settings):
    report_id = add_specimen(storage, *get_small_fields(1))
    image = settings.data_dir / "images" / report_id / "0"
    image.unlink()
    image.mkdir()
    with closing(FieldWorker(settings)) as worker, pytest.raises(SystemExit):
        worker.process_queued_fields()
    wait_until(lambda: storage.queue.release_expired_leases() or get_statuses(storage, report_id) == ["queued"])
    assert storage.queue.claim_job(MODEL_VERSION, 20).attempt == 2


def test_first_attempts_run_concurrently_and_retries_run_alone(storage, settings, monkeypatch):
    add_specimen(storage, *get_small_fields(1) * 6)
    first, _, third = (storage.queue.claim_job(MODEL_VERSION, lease) for lease in (60, EXPIRED_LEASE, EXPIRED_LEASE))
    storage.queue.requeue_job(first)
    storage.queue.release_expired_leases()
    read_image, barrier, running_counts, notifications = (
        LocalImageStore.read_image,
        threading.Barrier(2, timeout=60),
        {},
        [],
    )

    def read_and_record_concurrency(images, specimen, position):
        if position > third.position or position == first.position:
            barrier.wait()
        running_counts[position] = storage.queue.count_unfinished_fields()["running"]
        return read_image(images, specimen, position)

    monkeypatch.setattr(LocalImageStore, "read_image", read_and_record_concurrency)
    with closing(FieldWorker(settings.model_copy(update={"threads": 2}), lambda: notifications.append(1))) as worker:
        worker.process_queued_fields()
    assert (running_counts[1], running_counts[2], max(running_counts.values()), len(running_counts)) == (1, 1, 2, 6)
    assert notifications == [1]


def test_first_attempt_only_does_not_claim_a_retry(storage):
    add_specimen(storage, b"a", b"b")
    storage.queue.claim_job(MODEL_VERSION, EXPIRED_LEASE)
    storage.queue.release_expired_leases()
    assert storage.queue.claim_job(MODEL_VERSION, 60, first_attempt_only=True) is None
    assert storage.queue.claim_job(MODEL_VERSION, 60).attempt == 2
    assert storage.queue.claim_job(MODEL_VERSION, 60, first_attempt_only=True).position == 1


def test_requeued_job_goes_last_and_keeps_its_attempt_count(storage):
    first, second = add_specimen(storage, b"a"), add_specimen(storage, b"b", b"c")
    storage.queue.requeue_job(storage.queue.claim_job(MODEL_VERSION, 20))
    jobs = list(iter(lambda: storage.queue.claim_job(MODEL_VERSION, 20), None))
    assert [(job.specimen.id, job.attempt) for job in jobs] == [(second, 1), (second, 1), (first, 1)]


def test_listing_is_paginated_and_filtered(storage):
    day = datetime(2027, 3, 1, 23, 59, tzinfo=UTC)
    for index in range(7):
        add_specimen(
            storage,
            b"x",
            specimen_id=f"S_{index}%",
            patient_id=f"pt{index % 2}",
            received_at=day + timedelta(days=index // 3),
        )
    storage.queue.fail_job(storage.queue.claim_job(MODEL_VERSION, 20), "broke")

    def list_ids(cursor=None, **filters):
        page = list_reports(storage.database, ReportFilter(limit=2, cursor=cursor, **filters))
        return [summary.specimen_id for summary in page.reports] + (list_ids(page.next, **filters) if page.next else [])

    assert (list_ids()[0], sorted(list_ids())) == ("S_6%", [f"S_{index}%" for index in range(7)])
    assert sorted(list_ids(since="2027-03-02", until="2027-03-02")) == ["S_3%", "S_4%", "S_5%"]
    assert list_ids(outcome="not_assessable") == list_ids(specimen_id=" S_0% ") == list_ids(search="_0%") == ["S_0%"]
    assert (len(list_ids(search="PT1")), list_ids(search="S%"), list_ids(review_status="final")) == (3, [], [])
