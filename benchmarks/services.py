"""Starts the benchmarked services, and provides an HTTP client with low CPU overhead."""

import contextlib
import http.client
import sys
import tempfile
from pathlib import Path

import httpx

from harness.environment import ROOT
from harness.polling import wait_until
from harness.service import ServiceHarness


@contextlib.contextmanager
def _create_harness():
    with tempfile.TemporaryDirectory() as directory, ServiceHarness(Path(directory)) as harness:
        harness.settings = {"data_dir": harness.directory / "data"}
        yield harness


@contextlib.contextmanager
def start_smearscope(device, celery=False):
    """Start the service with its default settings."""
    with _create_harness() as harness:
        harness.settings["device"] = device
        if celery:
            harness.use_broker()
            harness.start_redis()
            harness.start_worker()
        harness.start_api()
        _wait_until_ready(harness, "/readyz")
        yield harness


@contextlib.contextmanager
def start_litserve(name, device, workers):
    with _create_harness() as harness:
        harness.start_process(
            "env",
            f"PYTHONPATH={ROOT}",
            sys.executable,
            "-m",
            "benchmarks.peers.litserve_server",
            name,
            device,
            harness.port,
            workers,
        )
        _wait_until_ready(harness, "/health")
        yield harness


def encode_form(*images):
    request = httpx.Request(
        "POST", "http://127.0.0.1", files=[("files", ("field.jpg", image_bytes)) for image_bytes in images]
    )
    return request.read(), {"Content-Type": request.headers["Content-Type"]}


@contextlib.contextmanager
def open_client(harness):
    """Yield a function that posts an encoded form and waits for the report."""

    def post_form(form):
        connection.request("POST", "/analyze?wait=600", *form)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return body

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", harness.port)) as connection:
        yield post_form


def _wait_until_ready(harness, path):
    def is_ready():
        with contextlib.suppress(httpx.TransportError):
            return harness.http.get(path).is_success

    wait_until(is_ready)
