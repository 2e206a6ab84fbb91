"""Each revision is delivered in order, under one message id, to receivers that are down, slow or rejecting."""

import base64
import json
import subprocess
import sys

import pytest
from fhir.resources.R4B.bundle import Bundle
from standardwebhooks import Webhook

from harness.environment import ROOT, SAMPLE
from harness.polling import wait_until
from harness.processes import find_free_port, kill_process_group
from reporting.specimen import Specimen
from tests.app.receivers import HttpHandler, MllpHandler, MockReceiver
from tests.support import read_doc_example

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
SHORT_TIMEOUTS = "timeout_seconds = 0.5\nfirst_retry_seconds = 0.05\n"
REJECTION = {"detection": "1-1", "verdict": "rejected"}


def start_with_lims_config(harness, config):
    (harness.directory / "lims.toml").write_text(config)
    harness.settings["lims"] = harness.directory / "lims.toml"
    return harness.start_api()


def analyze_sample(harness):
    return harness.post_specimen(SAMPLE.read_bytes(), specimen_id="S-1", patient_id="P-1", wait=60).json()


def list_deliveries(harness, report):
    return harness.http.get("/deliveries", params={"report_id": report["id"]}).json()


def wait_for_statuses(harness, report, *statuses):
    wait_until(lambda: [delivery["status"] for delivery in list_deliveries(harness, report)] == list(statuses))


@pytest.mark.parametrize("database", ["SQLite", "PostgreSQL"])
def test_hl7_delivery_survives_outages_in_revision_order(harness, database):
    if database == "PostgreSQL":
        harness.use_postgres()
    lims = MockReceiver(MllpHandler)
    api_process = start_with_lims_config(
        harness, read_doc_example("lims.md", "toml").replace("2575", str(lims.port)) + SHORT_TIMEOUTS
    )
    report = analyze_sample(harness)
    assert list_deliveries(harness, report) == []
    final = harness.post_review(report, sign_off=True).json()
    harness.post_review(final, REJECTION, sign_off=True).raise_for_status()
    wait_until(lambda: harness.get_metric("deliveries", state="retrying"))
    assert "cannot be reached" in harness.http.get("/deliveries").json()[0]["error"]
    kill_process_group(api_process)

    with lims.run_server("timeout", "disconnect", "wrong id", "AR"):
        harness.start_api()
        wait_for_statuses(harness, report, "delivered", "delivered")
    first, second = (delivery["id"] for delivery in list_deliveries(harness, report))
    assert [(message["MSH.F10"], message["OBR.F25"]) for message in lims.received] == [(first, "F")] * 5 + [
        (second, "C")
    ]
    assert (str(lims.received[0]) == str(lims.received[4]), harness.get_metric("deliveries")) == (True, 0)

    # An old version must never overwrite a newer one.
    assert harness.http.post(f"/deliveries/{first}/resend").status_code == 409
    with lims.run_server("AE"):
        harness.http.post(f"/deliveries/{second}/resend").raise_for_status()
        wait_for_statuses(harness, report, "delivered", "rejected")
        assert harness.get_metric("deliveries", state="rejected") == 1
        harness.http.post(f"/deliveries/{second}/resend").raise_for_status()
        wait_for_statuses(harness, report, "delivered", "delivered")


def test_fhir_and_webhook_delivery_with_opt_in_preliminary_results(harness, monkeypatch):
    fhir, webhook = MockReceiver(HttpHandler), MockReceiver(HttpHandler)
    # If the proxy variables were obeyed, the webhook's messages would reach the FHIR receiver.
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{fhir.port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    config = f"""
[destinations.fhir]
kind = "fhir"
url = "http://127.0.0.1:{fhir.port}/r4"
headers = {{ Authorization = "Bearer token" }}
{SHORT_TIMEOUTS}
[destinations.hook]
kind = "webhook"
url = "http://127.0.0.1:{webhook.port}/hook"
secret = "{SECRET}"
preliminary = true
{SHORT_TIMEOUTS}"""
    with fhir.run_server(307), webhook.run_server(503, "timeout", 429):
        start_with_lims_config(harness, config)
        report = analyze_sample(harness)
        wait_for_statuses(harness, report, "delivered")
        assert fhir.received == []
        final = harness.post_review(report, REJECTION, sign_off=True).json()
        wait_for_statuses(harness, report, "delivered", "rejected", "delivered")
        harness.post_review(final, comment="Checked again", sign_off=True).raise_for_status()
        wait_for_statuses(harness, report, "delivered", "superseded", "delivered", "delivered", "delivered")

    events = [Webhook(SECRET).verify(body, headers) for _, headers, body in webhook.received]
    assert [event["type"] for event in events] == ["report.preliminary"] * 4 + ["report.final", "report.corrected"]
    assert len({headers["webhook-id"] for _, headers, _ in webhook.received}) == 3
    assert events[4]["data"]["malaria"] == final["malaria"] != report["malaria"]
    assert [(path, headers["Authorization"]) for path, headers, _ in fhir.received] == [("/r4", "Bearer token")] * 2
    before, after = (Bundle.model_validate(json.loads(body)).entry for *_, body in fhir.received)
    assert {entry.request.url for entry in before} <= {entry.request.url for entry in after}
    assert (before[0].resource.status, after[0].resource.status) == ("final", "corrected")


def test_documented_steps_deliver_a_message(harness):
    port = str(find_free_port())
    harness.start_process(sys.executable, "-c", read_doc_example("lims.md", "python").replace("2575", port))
    start_with_lims_config(harness, read_doc_example("lims.md", "toml").replace("2575", port))
    subprocess.run(
        ["sh", "-ec", read_doc_example("lims.md", "sh").replace("8000", str(harness.port))], cwd=ROOT, check=True
    )
    wait_for_statuses(harness, harness.http.get("/reports").json()["reports"][0], "delivered")
    assert "OBR|1||S-1|17784-0" in harness.log_path.read_text()


def test_deliveries_to_a_removed_destination_are_listed_as_failing(harness):
    storage = harness.open_storage()
    storage.specimens.add_specimen(Specimen(), [("a.jpg", SAMPLE.read_bytes())], preliminary_destinations=["old-name"])
    harness.start_api()
    assert "no such destination" in harness.http.get("/deliveries").json()[0]["error"]
