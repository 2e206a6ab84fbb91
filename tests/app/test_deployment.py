"""Multi-host storage, backups and the Compose files. No image is built: the containers' commands run natively."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
import yaml

from harness.environment import ROOT, SAMPLE, SCRIPTS, find_program
from harness.images import get_small_fields
from harness.polling import wait_until
from harness.postgres import PostgresServer
from harness.processes import find_free_port, is_listening, kill_process_group
from harness.service import ServiceHarness
from reporting.specimen import Specimen
from tests.support import MODEL_VERSION, allow_one_claim
from worker.errors import NotFoundError, StorageError
from worker.executors.task import FieldWorker
from worker.settings import Settings
from worker.storage.repositories import Storage


def load_compose_services(*options):
    command = [find_program("docker-compose"), "-f", "docker-compose.yml", *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_only_the_api_publishes_a_port_and_no_service_runs_as_root():
    services = load_compose_services()
    published = {
        name: [port["host_ip"] for port in service["ports"]] for name, service in services.items() if "ports" in service
    }
    assert published == {"api": ["127.0.0.1"]}
    assert all(
        service.get("user") in ([None] if "build" in service else ["redis", "postgres"])
        for service in services.values()
    )
    assert "\nUSER 10001\n" in (ROOT / "docker" / "Dockerfile").read_text()
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["make-secrets"]


def test_each_gpu_has_one_worker_that_requires_cuda():
    services = load_compose_services("-f", "docker-compose.gpu.yml", "--profile", "second-gpu")
    for device, worker in enumerate((services["worker"], services["worker-1"])):
        assert [
            reservation["device_ids"] for reservation in worker["deploy"]["resources"]["reservations"]["devices"]
        ] == [[str(device)]]
        assert (worker["environment"]["SMEARSCOPE_DEVICE"], worker["build"]["args"]) == ("cuda", {"RUNTIME": "gpu"})
        assert worker["volumes"] == services["api"]["volumes"]


def test_compose_commands_start_a_working_service(harness, monkeypatch):
    services, postgres_port = load_compose_services(), find_free_port()
    (harness.directory / "secrets").mkdir()
    substitutions = {
        "/opt/smearscope": ROOT / "docker",
        "/secrets": harness.directory / "secrets",
        "/data": harness.directory / "data",
        "postgres:": "127.0.0.1:",
        "redis:": "127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        "$$": "$",
        "5432": postgres_port,
        "6379": harness.redis_port,
        "8000": harness.port,
        "pg_isready": find_program("pg_isready"),
    }

    def to_native_command(arguments):
        return [
            re.sub("|".join(map(re.escape, substitutions)), lambda match: str(substitutions[match[0]]), argument)
            for argument in arguments
        ]

    def is_healthy(name):
        kind, *command = to_native_command(services[name]["healthcheck"]["test"])
        return (
            subprocess.run(command, shell=kind == "CMD-SHELL", env=harness.environment, capture_output=True).returncode
            == 0
        )

    monkeypatch.setenv("PATH", str(SCRIPTS), prepend=":")
    environment = services["api"]["environment"]
    harness.settings = dict(
        zip(
            (name.removeprefix("SMEARSCOPE_") for name in environment),
            to_native_command(environment.values()),
            strict=True,
        )
    )
    for _ in range(2):
        subprocess.run(to_native_command(services["make-secrets"]["command"]), check=True)
    assert not any(map(is_healthy, ("postgres", "redis", "api")))
    postgres = harness.enter_context(
        PostgresServer((harness.directory / "secrets" / "postgres_password").read_text(), postgres_port)
    )
    for name in ("redis", "worker", "api"):
        harness.start_process(*to_native_command(services[name]["command"]))
    wait_until(lambda: all(map(is_healthy, ("postgres", "redis", "api", "worker"))))

    assert harness.post_specimen(*get_small_fields(1)).status_code == 401
    harness.use_api_key((harness.directory / "data" / "first-api-key").read_text().strip())
    report = harness.post_specimen(SAMPLE.read_bytes(), wait=60).json()
    assert report["outcome"] == "detected"
    assert harness.http.get("/readyz").json()["model_version"] == report["model_version"]
    rules = yaml.safe_load((ROOT / "docker" / "alerts.yml").read_text())["groups"][0]["rules"]
    metrics_text = harness.http.get("/metrics").text
    assert all(
        f"# TYPE {name} " in metrics_text for rule in rules for name in re.findall(r"smearscope_\w+", rule["expr"])
    )

    # A backup, as the manual gives it, restored into another server.
    dump_path = postgres.directory / "smearscope.dump"
    dump_path.write_bytes(postgres.run_tool("pg_dump", "--format=custom", postgres.url))
    restored = ServiceHarness(harness.directory / "restored")
    restored.settings["database_url"] = postgres.create_database("restored")
    postgres.run_tool("pg_restore", "--dbname", restored.settings["database_url"], dump_path)
    shutil.copytree(harness.directory / "data" / "images", restored.settings["data_dir"] / "images")
    assert restored.run_cli("report", report["id"]).decode() == report["text"]
    assert restored.open_storage().images.read_image(report["id"], 0) == SAMPLE.read_bytes()


def test_backup_under_load_restores_and_resumes_queued_fields(harness, tmp_path_factory):
    # The broker is unreachable, so only the field that this test's worker claims is analyzed before the backup.
    harness.use_broker()
    harness.start_api()
    first_upload = harness.post_specimen(SAMPLE.read_bytes())
    with closing(FieldWorker(Settings(**harness.settings))) as worker:
        worker.process_queued_fields()
    signed = harness.post_review(harness.get_report(first_upload), sign_off=True).json()
    pending_upload = harness.post_specimen(*get_small_fields(2))
    with ServiceHarness(tmp_path_factory.mktemp("restored")) as restored, ThreadPoolExecutor(1) as pool:
        backup = pool.submit(harness.run_cli, "backup", restored.directory / "data")
        wait_until(lambda: harness.post_specimen(*get_small_fields(1)).raise_for_status() and backup.done())
        storage = restored.open_storage()
        queued_count = storage.queue.count_unfinished_fields()["queued"]
        assert queued_count > 2
        assert f"{queued_count + 1} images".encode() in backup.result()
        harness.close()
        restored.start_api()
        assert restored.http.get(f"/reports/{signed['id']}").json() == signed
        assert restored.get_report(pending_upload, wait=100)["complete"]


def test_hosts_without_a_shared_disk_share_images_through_s3(harness, tmp_path_factory, caplog):
    ports = {name: find_free_port() for name in ("master", "volume", "filer", "s3")}
    options = [
        f"-{name}.port{kind}={find_free_port() if kind else port}"
        for name, port in ports.items()
        for kind in ("", ".grpc")
    ]
    identity = {"name": "lab", "credentials": [{"accessKey": "lab", "secretKey": "test"}], "actions": ["Admin"]}
    (harness.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-volume.preStopSeconds=0",
    ]
    server = [
        find_program("weed"),
        "server",
        "-dir=.",
        "-s3",
        "-s3.config=s3.json",
        "-master.volumeSizeLimitMB=16",
        "-volume.minFreeSpace=0.01",
        *options,
    ]
    s3_process = harness.start_process(*server)
    wait_until(lambda: is_listening(ports["s3"]))
    httpx.post(f"http://127.0.0.1:{ports['filer']}/buckets/smears/").raise_for_status()
    harness.use_postgres()
    harness.settings |= {
        "s3_endpoint": f"http://127.0.0.1:{ports['s3']}",
        "s3_bucket": "smears",
        "s3_access_key": "lab",
    }
    for invalid_settings in ({"s3_secret_key": "wrong"}, {"s3_secret_key": "test", "s3_bucket": "absent"}):
        with pytest.raises(StorageError, match="S3 store"):
            Storage(Settings(**harness.settings | invalid_settings))
    harness.settings["s3_secret_key"] = "test"

    storage = harness.open_storage()
    deleted_id, kept_id = (
        storage.specimens.add_specimen(Specimen(), [("a.jpg", SAMPLE.read_bytes())]) for _ in range(2)
    )
    worker = harness.enter_context(
        closing(FieldWorker(Settings(**harness.settings | {"data_dir": tmp_path_factory.mktemp("host")})))
    )
    worker.process_queued_fields(allow_one_claim())
    assert storage.reports.get_report(deleted_id).outcome == "detected"
    storage.specimens.delete_specimen(deleted_id)
    with pytest.raises(NotFoundError):
        storage.images.read_image(deleted_id, 0)
    assert storage.images.read_image(kept_id, 0) == SAMPLE.read_bytes()

    kill_process_group(s3_process)
    worker.process_queued_fields(allow_one_claim())
    assert "the S3 store cannot be used" in caplog.text
    assert storage.queue.claim_job(MODEL_VERSION, 20).attempt == 1
