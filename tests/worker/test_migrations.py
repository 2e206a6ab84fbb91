"""A data directory of every released schema revision opens without loss. All its images are the sample."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from harness.environment import SAMPLE, SCRIPTS
from models.bundle.loader import compute_sha256
from models.errors import SmearscopeError
from tests.reporting.factories import make_field
from tests.support import MODEL_VERSION
from tests.worker.support import add_specimen
from worker.executors.task import FieldWorker
from worker.settings import Settings
from worker.storage.listing import ReportFilter, list_reports
from worker.storage.repositories import Storage
from worker.storage.tables import metadata, specimens
from worker.version_pins import release_stale_pins

REVISIONS = sorted(
    path.name[:4] for path in (Path(__file__).parents[2] / "worker/storage/migrations/versions").glob("0*.py")
)
UNFINISH_SQL = """
DELETE FROM deliveries; DELETE FROM reviews;
UPDATE specimens SET status = 'running', outcome = NULL, review_status = 'preliminary', unfinished_fields = 1;
"""


def restore_data_directory(directory, revision, extra_sql=""):
    with closing(sqlite3.connect(directory / "smearscope.db")) as database:
        database.executescript((Path(__file__).parent / f"database-{revision}.sql").read_text() + extra_sql)
        for specimen, position in database.execute("SELECT specimen, position FROM fields"):
            (directory / "images" / specimen).mkdir(parents=True, exist_ok=True)
            (directory / "images" / specimen / str(position)).write_bytes(SAMPLE.read_bytes())
    return Storage(Settings(data_dir=directory))


def test_migrations_produce_the_declared_schema(storage):
    with storage.database.begin_read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_concurrent_startups_serialize_their_migrations(settings):
    environment = {
        "SMEARSCOPE_DATA_DIR": str(settings.data_dir),
        "SMEARSCOPE_DATABASE_URL": settings.database_url or "",
    }
    processes = [subprocess.Popen([SCRIPTS / "smearscope", "keys", "create", name], env=environment) for name in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(Storage(settings).api_keys.list_keys()) == 3


def test_database_from_a_later_release_is_rejected(storage, settings):
    with storage.database.begin_write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SmearscopeError, match="later release"):
        Storage(settings)


@pytest.mark.parametrize("revision", REVISIONS)
def test_data_directory_of_every_revision_opens_without_loss(tmp_path, revision):
    storage = restore_data_directory(tmp_path, revision)
    (summary,) = list_reports(storage.database, ReportFilter(outcome="detected")).reports
    report = storage.reports.get_report(summary.id)
    assert (report.specimen_id, report.trypanosoma.count, summary.field_count) == ("0042", 2, 2)
    assert [image.status for image in report.images] == ["done", "failed"]
    assert storage.load_image(report.id, 1).shape == (report.images[0].height, report.images[0].width, 3)


def test_unfinished_fields_of_revision_0002_are_processed(tmp_path):
    assignments = (
        f"status = 'running', lease_until = 0, findings = NULL, sha256 = '{compute_sha256(SAMPLE.read_bytes())}'"
    )
    storage = restore_data_directory(
        tmp_path, "0002", f"{UNFINISH_SQL} UPDATE fields SET {assignments} WHERE position = 0;"
    )
    storage.queue.release_expired_leases()
    with closing(FieldWorker(Settings(data_dir=tmp_path))) as worker:
        worker.process_queued_fields()
    assert len(list_reports(storage.database, ReportFilter(outcome="detected")).reports) == 1


def test_reviews_keys_and_pending_deliveries_survive_migration(tmp_path):
    storage = restore_data_directory(tmp_path, "0002")
    delivery = storage.outbox.claim_delivery("lims", 20)
    report = storage.reports.get_report(delivery.report_id)
    assert (report.review_status, report.signed_by, report.images[0].detections[0].review) == (
        "final",
        "Reviewer A",
        "accepted",
    )
    assert storage.reports.get_record(report.id).build_report().malaria.infected_cells == report.malaria.infected_cells
    assert [key.name for key in storage.api_keys.list_keys()] == ["bench"]


@pytest.mark.parametrize("version_count", [1, 2])
def test_partial_results_of_revision_0002_are_replaced_by_the_current_bundles(tmp_path, version_count):
    sha256 = compute_sha256(SAMPLE.read_bytes())
    extra_sql = f"""{UNFINISH_SQL}
        UPDATE fields SET sha256 = '{sha256}';
        UPDATE fields SET status = 'queued', error = NULL, attempts = 0 WHERE position = 1;
        INSERT INTO fields SELECT 3, specimen, 2, filename, sha256, status, 1, 0, findings, NULL, 0
            FROM fields WHERE position = 0;
        UPDATE specimens SET field_count = 3;"""
    if version_count == 2:
        current = f"json_set(findings, '$.model_version', '{MODEL_VERSION}')"
        extra_sql += f"UPDATE fields SET findings = {current} WHERE position = 0;"
    storage = restore_data_directory(tmp_path, "0002", extra_sql)
    with closing(FieldWorker(Settings(data_dir=tmp_path))) as worker:
        assert storage.queue.claim_job(MODEL_VERSION, 20) is None
        (report_id,) = release_stale_pins(storage.database)
        worker.process_queued_fields()
    report = storage.reports.get_report(report_id)
    assert (report.model_version, report.complete, len(report.images)) == (MODEL_VERSION, True, 3)


def downgrade_to_0002(storage):
    with storage.database.begin_write() as connection:
        connection.exec_driver_sql("ALTER TABLE specimens DROP COLUMN model_version")
        connection.exec_driver_sql("DROP TABLE split_buckets")
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0002'")


def test_upgrade_from_0002_lists_the_outcomes_that_the_reports_now_have(storage, settings):
    blood_id, tissue_id = add_specimen(storage, b"a"), add_specimen(storage, b"b")
    for red_cell_count in (5000, None):
        storage.queue.complete_job(storage.queue.claim_job("test", 20), make_field(red_cell_count).findings, {})
    with storage.database.begin_write() as connection:
        connection.execute(specimens.update().values(outcome="not_seen"))
    downgrade_to_0002(storage)
    upgraded = Storage(settings)
    listed = {summary.id: summary.outcome for summary in list_reports(upgraded.database, ReportFilter()).reports}
    assert listed == {blood_id: "not_seen", tissue_id: "inconclusive"}
    assert listed == {report_id: upgraded.reports.get_report(report_id).outcome for report_id in listed}


def test_upgrade_from_0002_pins_only_unfinished_specimens(storage, settings):
    """Unlike the SQLite dumps, this also runs the migration's JSON query on PostgreSQL."""
    finished_id, unfinished_id = add_specimen(storage, b"a"), add_specimen(storage, b"b", b"c")
    for _ in range(2):
        storage.queue.complete_job(storage.queue.claim_job("test", 20), make_field(100).findings, {})
    downgrade_to_0002(storage)
    with Storage(settings).database.begin_read() as connection:
        pins = dict(connection.execute(select(specimens.c.id, specimens.c.model_version)).all())
    assert pins == {finished_id: None, unfinished_id: "test"}
