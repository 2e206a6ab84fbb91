from sqlalchemy import update

from reporting.review import ReviewRequest
from tests.reporting.factories import make_cell, make_field
from tests.worker.support import add_specimen
from worker.storage.tables import fields


def test_signed_revision_is_read_from_its_snapshot_and_not_rebuilt(storage):
    report_id = add_specimen(storage, b"a")
    storage.queue.complete_job(storage.queue.claim_job("test", 60), make_field(100, [make_cell()]).findings, {})
    signed = storage.reports.add_review(report_id, ReviewRequest(revision=0, reviewer="A", sign_off=True), None, [])
    # This stands for a later release that builds a different report from the same rows.
    with storage.database.begin_write() as connection:
        connection.execute(update(fields).values(findings=make_field(200).findings.model_dump(mode="json")))
    assert storage.reports.get_report(report_id, revision=0).malaria.red_cells == 200
    assert storage.reports.get_report(report_id) == storage.reports.get_report(report_id, revision=1) == signed
