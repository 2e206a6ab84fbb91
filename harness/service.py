"""Runs the real API, workers and broker, each in its own process group, with an HTTP client for them."""

import contextlib
import os
import subprocess

import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness.environment import SCRIPTS, find_program
from harness.polling import wait_until
from harness.postgres import PostgresServer
from harness.processes import find_free_port, is_listening, kill_process_group
from worker.settings import Settings
from worker.storage.repositories import Storage


class ServiceHarness(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, self.port, self.redis_port = directory, find_free_port(), find_free_port()
        self.settings = {"data_dir": directory / "data", "lease_seconds": 3, "threads": 1}
        self.url, self.log_path = f"http://127.0.0.1:{self.port}", directory / "log"
        self.http = self.enter_context(httpx.Client(base_url=self.url, timeout=120, trust_env=False))

    def __exit__(self, *exc_info):
        if self.log_path.exists() and "PYTEST_CURRENT_TEST" in os.environ:
            print(self.log_path.read_text()[-4000:], end="")
        return super().__exit__(*exc_info)

    @property
    def environment(self):
        return os.environ | {f"SMEARSCOPE_{name.upper()}": str(value) for name, value in self.settings.items()}

    def start_process(self, *command):
        with self.log_path.open("a") as log_file:
            options = {"env": self.environment, "cwd": self.directory, "stdout": log_file, "stderr": log_file}
            process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        self.callback(kill_process_group, process)
        return process

    def run_cli(self, *arguments):
        command = [SCRIPTS / "smearscope", *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, capture_output=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def open_storage(self):
        return Storage(Settings(**self.settings))

    def start_api(self, *options):
        process = self.start_process(SCRIPTS / "smearscope", "serve", "--port", self.port, *options)
        wait_until(lambda: process.poll() is not None or is_listening(self.port))
        assert process.poll() is None, self.log_path.read_text()
        return process

    def start_redis(self):
        options = "--bind", "127.0.0.1", "--port", self.redis_port, "--save", ""
        process = self.start_process(find_program("redis-server"), *options)
        wait_until(lambda: is_listening(self.redis_port))
        return process

    def start_worker(self, *options):
        return self.start_process(SCRIPTS / "smearscope", "worker", *options)

    def use_broker(self):
        self.settings["broker_url"] = f"redis://127.0.0.1:{self.redis_port}"

    def use_postgres(self):
        postgres = self.enter_context(PostgresServer())
        self.settings["database_url"] = postgres.url
        return postgres

    def use_api_key(self, key):
        self.http.headers["Authorization"] = f"Bearer {key}"

    def post_specimen(self, *images, wait=0, headers=None, **form):
        """Each image is bytes, or a (filename, bytes) pair."""
        files = [("files", image if isinstance(image, tuple) else ("field.jpg", image)) for image in images]
        return self.http.post("/analyze", files=files, data=form, params={"wait": wait}, headers=headers)

    def get_report(self, upload_response, **params):
        return self.http.get(upload_response.headers["Location"], params=params).json()

    def post_review(self, report, *changes, reviewer="Reviewer A", **body):
        body |= {"revision": report["revision"], "reviewer": reviewer, "changes": changes}
        return self.http.post(f"/reports/{report['id']}/reviews", json=body)

    def get_metric(self, name, **labels):
        """Return the sum of the samples that match `labels`."""
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"smearscope_{name}"]
        assert samples, f"/metrics has no sample named smearscope_{name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
