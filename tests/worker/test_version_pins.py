"""One model version produces all of a report, across restarts and with mixed workers."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from reporting.review import ReviewRequest
from tests.reporting.factories import make_field
from tests.worker.support import EXPIRED_LEASE, add_specimen, get_statuses
from worker.queue import MAX_ATTEMPTS
from worker.storage.heartbeats import WorkerInfo
from worker.storage.listing import ReportFilter, list_reports
from worker.storage.tables import fields
from worker.version_pins import STALL_TIMEOUT_SECONDS, release_stale_pins

VERSIONS = ("old", "new")


def set_live_versions(storage, *live_versions):
    for version in VERSIONS:
        worker = WorkerInfo(device="cpu", model_version=version)
        storage.heartbeats.record_heartbeat(version, worker, 600 if version in live_versions else EXPIRED_LEASE)


def complete_job(storage, job):
    result = make_field(100).findings.model_copy(update={"model_version": job.model_version})
    storage.queue.complete_job(job, result, {})


def process_next_job(storage, version):
    if job := storage.queue.claim_job(version, 60):
        complete_job(storage, job)
    return job


def drain_queue(storage, version):
    while process_next_job(storage, version):
        pass


def test_worker_skips_specimens_pinned_to_another_version(storage):
    pinned_id, other_id = add_specimen(storage, b"a", b"b"), add_specimen(storage, b"c", b"d")
    storage.queue.claim_job("old", 60)
    drain_queue(storage, "new")
    assert get_statuses(storage, pinned_id) == ["running", "queued"]
    assert get_statuses(storage, other_id) == ["done", "done"]


@pytest.mark.parametrize("live_versions", [(), ("old",), ("old", "new")])
def test_pin_is_kept_unless_only_another_version_is_alive(storage, live_versions):
    report_id = add_specimen(storage, b"a", b"b")
    process_next_job(storage, "old")
    set_live_versions(storage, *live_versions)
    assert release_stale_pins(storage.database) == []
    assert get_statuses(storage, report_id) == ["done", "queued"]


def test_released_specimen_is_analyzed_again_by_the_new_version(storage):
    report_id = add_specimen(storage, b"a", b"b", b"c")
    process_next_job(storage, "old")
    stale_job = storage.queue.claim_job("old", EXPIRED_LEASE)
    set_live_versions(storage, "new")
    assert release_stale_pins(storage.database) == []
    storage.queue.release_expired_leases()
    assert release_stale_pins(storage.database) == [report_id]

    (summary,) = list_reports(storage.database, ReportFilter()).reports
    assert (summary.status, summary.unfinished_fields) == ("queued", 3)
    assert storage.reports.get_report(report_id).model_version is None
    complete_job(storage, stale_job)
    drain_queue(storage, "new")
    report = storage.reports.get_report(report_id)
    assert (report.model_version, report.complete, report.malaria.red_cells) == ("new", True, 300)
    assert storage.counters.read_counters()["outcomes", report.outcome] == 1


def test_repeated_completion_by_the_old_version_is_ignored_after_release(storage):
    report_id = add_specimen(storage, b"a", b"b")
    old_job = process_next_job(storage, "old")
    set_live_versions(storage, "new")
    release_stale_pins(storage.database)
    new_job = storage.queue.claim_job("new", 60)
    assert (new_job.position, new_job.attempt) == (old_job.position, old_job.attempt)
    complete_job(storage, old_job)
    assert get_statuses(storage, report_id) == ["running", "queued"]


def test_pin_of_a_live_worker_that_claims_nothing_is_released_after_the_stall_timeout(storage):
    report_id = add_specimen(storage, b"a", b"b")
    process_next_job(storage, "old")
    set_live_versions(storage, "old", "new")
    with storage.database.begin_write() as connection:
        connection.execute(update(fields).values(lease_until=fields.c.lease_until - 61 - STALL_TIMEOUT_SECONDS))
    assert release_stale_pins(storage.database) == [report_id]


def test_finished_reviewed_and_signed_reports_are_never_released(storage):
    report_ids = [add_specimen(storage, b"a", b"b") for _ in range(3)]
    drain_queue(storage, "old")
    for report_id, sign_off in zip(report_ids[1:], (False, True), strict=True):
        storage.reports.add_review(report_id, ReviewRequest(revision=0, reviewer="A", sign_off=sign_off), None, [])
    expected_records = list(map(storage.reports.get_record, report_ids))
    set_live_versions(storage, "new")
    assert release_stale_pins(storage.database) == []
    assert list(map(storage.reports.get_record, report_ids)) == expected_records


def test_field_that_crashes_both_versions_still_fails_after_max_attempts(storage):
    report_id = add_specimen(storage, b"valid", b"crashes")
    for attempt in range(MAX_ATTEMPTS):
        set_live_versions(storage, version := VERSIONS[attempt % 2])
        release_stale_pins(storage.database)
        assert process_next_job(storage, version).position == 0
        storage.queue.claim_job(version, EXPIRED_LEASE)
        storage.queue.release_expired_leases()
    assert get_statuses(storage, report_id) == ["done", "failed"]


def test_concurrent_versions_never_share_a_specimen(storage):
    report_ids = [add_specimen(storage, *[b"x"] * 4) for _ in range(15)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda version: drain_queue(storage, version), VERSIONS * 2))
    reports = list(map(storage.reports.get_report, report_ids))
    assert all(report.complete and report.model_version in VERSIONS for report in reports)
    assert storage.counters.read_counters()["fields", "done"] == 60


def test_random_schedules_never_mix_versions_and_always_finish(storage):
    rng, jobs, release_count = random.Random(0), [], 0
    report_ids = [add_specimen(storage, *[b"x"] * 5) for _ in range(12)]
    for _ in range(60):
        set_live_versions(storage, *rng.sample(VERSIONS, rng.randint(0, 2)))
        release_count += len(release_stale_pins(storage.database))
        if job := storage.queue.claim_job(rng.choice(VERSIONS), EXPIRED_LEASE):
            jobs.append(job)
        # The random choice includes jobs that are already complete, or whose lease was released.
        for job in (jobs[-1], rng.choice(jobs)):
            if rng.random() < 0.8:
                complete_job(storage, job)
        storage.queue.release_expired_leases()
        assert storage.reports.get_report(jobs[-1].specimen.id).model_version in (None, *VERSIONS)
    assert release_count >= 5
    set_live_versions(storage, "new")
    release_stale_pins(storage.database)
    drain_queue(storage, "new")
    assert all(
        report.is_finished and report.model_version in VERSIONS
        for report in map(storage.reports.get_report, report_ids)
    )
