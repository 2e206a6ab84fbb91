"""Every request needs an API key, except local requests while no key exists."""

import json
import socket
import ssl

import httpx
import pytest
import trustme

from harness.environment import find_program
from harness.images import get_small_fields
from harness.polling import wait_until
from harness.processes import find_free_port, is_listening
from harness.service import ServiceHarness
from tests.support import read_doc_example, run_command

NGINX_CONFIG = """daemon off; pid proxy.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_temp_path .;
proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
{server} }}"""


@pytest.fixture(scope="module")
def secured_api(tmp_path_factory):
    """A service whose first API key is created after startup."""
    with ServiceHarness(tmp_path_factory.mktemp("locked")) as harness:
        harness.start_api()
        assert harness.http.get("/reports").is_success
        harness.key = harness.run_cli("keys", "create", "bench-1").decode().strip()
        yield harness


@pytest.fixture
def certificate(tmp_path):
    authority, path = trustme.CA(), tmp_path / "lab.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    authority.configure_trust(ssl_context := ssl.create_default_context())
    return path, ssl_context


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "a{b.example:8000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_cross_origin_and_proxied_requests_are_forbidden_without_keys(api, headers, expected_status):
    assert [api.http.get(path, headers=headers).status_code for path in ("/", "/reports")] == [expected_status] * 2


def test_every_data_route_requires_a_key(secured_api):
    paths = secured_api.http.get("/openapi.json").json()["paths"]
    statuses_by_path = {
        path: {secured_api.http.request(method, path).status_code for method in methods}
        for path, methods in paths.items()
    }
    assert [path for path, statuses in statuses_by_path.items() if statuses != {401}] == ["/healthz", "/readyz"]


def test_key_is_checked_before_the_body_is_read(secured_api):
    with socket.create_connection(("127.0.0.1", secured_api.port)) as connection:
        connection.sendall(
            b"POST /analyze HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\nExpect: 100-continue\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_key_is_stored_hashed_and_valid_until_revoked(secured_api):
    key = secured_api.open_storage().api_keys.create_key("lims")
    for headers in ({"Authorization": f"bearer {key}"}, {"X-API-Key": key, "Host": "smear.lab.example"}):
        assert secured_api.http.get("/reports", headers=headers).is_success
    assert secured_api.http.get("/reports", headers={"X-API-Key": key[:-1]}).status_code == 401
    assert key[4:].encode() not in (secured_api.directory / "data" / "smearscope.db").read_bytes()
    secured_api.run_cli("keys", "revoke", "lims")
    assert secured_api.http.get("/reports", headers={"X-API-Key": key}).status_code == 401
    assert [line.split()[::3] for line in secured_api.run_cli("keys", "list").decode().splitlines()] == [
        ["bench-1", "active"],
        ["lims", "revoked"],
    ]


def test_logs_and_metrics_contain_the_job_id_but_no_patient_data(secured_api):
    headers = {"X-API-Key": secured_api.key}
    report = secured_api.post_specimen(
        ("private.jpg", get_small_fields(1)[0]), specimen_id="private", patient_id="private", wait=60, headers=headers
    ).json()
    secured_api.post_specimen(("private.jpg", b"broken"), specimen_id="private", headers=headers)
    secured_api.http.get("/reports", params={"search": "private"}, headers=headers)
    wait_until(lambda: report["id"] in secured_api.log_path.read_text())
    assert (
        "private"
        not in secured_api.log_path.read_text()
        + secured_api.http.get("/metrics", headers=headers).raise_for_status().text
    )
    assert report["id"] in [json.loads(line).get("job_id") for line in secured_api.log_path.read_text().splitlines()]


def test_revoking_the_last_key_keeps_authentication_on_over_https(harness, certificate):
    path, ssl_context = certificate
    keys = harness.open_storage().api_keys
    keys.create_key("only")
    keys.revoke_key("only")
    assert (
        "with no API key"
        in run_command("smearscope", "serve", "--host", "0.0.0.0", env=harness.environment, timeout=60).stderr
    )
    harness.start_api("--certificate", path)
    assert httpx.get(f"https://127.0.0.1:{harness.port}/reports", verify=ssl_context).status_code == 401


def test_documented_nginx_config_proxies_uploads(secured_api, certificate):
    (path, ssl_context), port = certificate, find_free_port()
    server = (
        read_doc_example("deployment.md", "nginx")
        .replace("443", f"127.0.0.1:{port}")
        .replace("8000", str(secured_api.port))
    )
    server = server.replace("/etc/ssl/smear.crt", str(path)).replace("/etc/ssl/smear.key", str(path))
    (secured_api.directory / "proxy.conf").write_text(NGINX_CONFIG.format(server=server))
    secured_api.start_process(find_program("nginx"), "-p", secured_api.directory, "-c", "proxy.conf", "-e", "stderr")
    wait_until(lambda: is_listening(port))
    with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=ssl_context) as proxy:
        assert proxy.get("/reports").status_code == 401
        proxy.headers.update({"X-API-Key": secured_api.key, "Origin": f"https://127.0.0.1:{port}"})
        accepted = proxy.post("/analyze", files={"files": get_small_fields(1)[0] + bytes(2_000_000)})
        assert proxy.get(accepted.headers["Location"], params={"wait": 60}).json()["status"] == "done"
