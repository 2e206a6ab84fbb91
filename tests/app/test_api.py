import json
import resource
import socket

import numpy as np
import pytest

from harness.environment import SAMPLE
from harness.images import encode_image, get_simulated_field
from reporting.specimen import Specimen
from tests.support import run_command
from training.simulator.dataset import simulate_cutout

SAMPLE_BYTES = SAMPLE.read_bytes()


def list_image_directories(api):
    return sorted((api.directory / "data" / "images").iterdir())


def test_upload_returns_202_and_then_a_report(api):
    upload_response = api.post_specimen(
        SAMPLE_BYTES, encode_image(get_simulated_field(3)[0], "PNG"), specimen_id=" 0042/ж "
    )
    assert upload_response.status_code == 202
    report = api.get_report(upload_response, wait=60)
    assert (report["id"], report["specimen_id"]) == (upload_response.json()["id"], "0042/ж")
    assert (report["status"], report["complete"], report["outcome"]) == ("done", True, "detected")
    assert report["malaria"]["red_cells"] == sum(image["red_cells"] for image in report["images"])
    low, high = report["malaria"]["parasitaemia_interval"]
    assert 0 < low < report["malaria"]["parasitaemia_percent"] < high

    text = api.http.get(upload_response.headers["Location"], params={"format": "text"})
    assert (text.headers["content-type"], text.text) == ("text/plain; charset=utf-8", report["text"])


def test_cli_and_api_return_the_same_report(api):
    response = api.post_specimen((SAMPLE.name, SAMPLE_BYTES), wait=60)
    assert response.status_code == 200
    api_report, cli_report = response.json(), json.loads(run_command("smearscope", "analyze", "--json", SAMPLE).stdout)
    assert {key for key in api_report if api_report[key] != cli_report[key]} <= {"id", "received_at", "text"}


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [(b"", "empty"), (b"%PDF-1.7", "not a JPEG"), (SAMPLE_BYTES[:9000], "truncated")],
    ids=["empty", "pdf", "truncated"],
)
def test_non_image_file_rejects_the_whole_upload(api, data, expected_message):
    initial_directories = list_image_directories(api)
    response = api.post_specimen(SAMPLE_BYTES, ("second.jpg", data))
    assert response.status_code == 422
    assert response.json()["detail"].startswith("second.jpg: ")
    assert expected_message in response.json()["detail"]
    assert list_image_directories(api) == initial_directories


@pytest.mark.parametrize(
    "form",
    [
        {"microns_per_pixel": "0"},
        {"microns_per_pixel": "nan"},
        {"specimen_type": "urine"},
        {"specimen_id": "7\nResult: NOT SEEN"},
        {"specimenid": "7"},
    ],
)
def test_validation_error_names_the_form_field(api, form):
    response = api.post_specimen(SAMPLE_BYTES, **form)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(f"{next(iter(form))}: ")


def test_specimen_details_in_the_query_string_are_rejected(api):
    response = api.http.post("/analyze?specimen_id=7", files={"files": ("a.jpg", SAMPLE_BYTES)})
    assert response.json()["detail"].startswith("specimen_id: ")


def test_truncated_multipart_body_is_rejected(api):
    request = api.http.build_request(
        "POST", "/analyze", files=[("files", ("a.jpg", SAMPLE_BYTES)), ("files", ("b.jpg", SAMPLE_BYTES))]
    )
    headers = {"Content-Type": request.headers["Content-Type"]}
    assert api.http.post("/analyze", content=request.read()[:-20], headers=headers).status_code == 400


@pytest.mark.parametrize(
    ("limit", "expected_message"),
    [({"min_free_megabytes": 10**9}, "disk is full"), ({"max_queued_fields": 1}, "queue is full"), ({}, "cannot be")],
)
def test_upload_over_capacity_returns_503_and_stores_nothing(harness, limit, expected_message):
    # The broker is unreachable, so the queue does not drain.
    harness.use_broker()
    harness.settings |= limit
    queued_id = harness.open_storage().specimens.add_specimen(Specimen(), [("a.jpg", SAMPLE_BYTES)], ":first")
    api_process = harness.start_api()
    # Writes past this size fail as they would on a full disk.
    resource.prlimit(api_process.pid, resource.RLIMIT_FSIZE, (400_000, 400_000))
    response = harness.post_specimen(SAMPLE_BYTES, SAMPLE_BYTES + bytes(500_000))
    assert (response.status_code, response.headers["Retry-After"], expected_message in response.json()["detail"]) == (
        503,
        "30",
        True,
    )
    assert (
        [directory.name for directory in list_image_directories(harness)]
        == [summary["id"] for summary in harness.http.get("/reports").json()["reports"]]
        == [queued_id]
    )
    assert harness.post_specimen(SAMPLE_BYTES, headers={"Idempotency-Key": "first"}).json()["id"] == queued_id
    assert harness.http.get(f"/reports/{queued_id}", params={"format": "hl7"}).status_code == 409


def test_blank_form_fields_are_null(api):
    report = api.post_specimen(SAMPLE_BYTES, specimen_id="", specimen_type="", microns_per_pixel="").json()
    assert (report["specimen_id"], report["specimen_type"]) == (None, None)


def test_upload_requires_a_file(api):
    assert api.http.post("/analyze", data={"specimen_id": "7"}).json()["detail"].startswith("files: ")


def test_filename_is_never_used_as_a_path(api):
    report = api.post_specimen(("../../поле 1.jpg", SAMPLE_BYTES), wait=60).json()
    assert report["images"][0]["filename"] == "../../поле 1.jpg"
    assert [path.name for path in (api.directory / "data" / "images" / report["id"]).iterdir()] == ["0"]


def test_unknown_report_returns_404_without_waiting(api):
    assert api.http.get("/reports/unknown", params={"wait": 3600}).status_code == 404


def test_repeated_idempotency_key_returns_the_first_report(api):
    first, repeated = (
        api.post_specimen(SAMPLE_BYTES, specimen_id="9", headers={"Idempotency-Key": "try-9"}) for _ in range(2)
    )
    assert first.headers["Location"] == repeated.headers["Location"]
    assert api.post_specimen(SAMPLE_BYTES, specimen_id="10", headers={"Idempotency-Key": "try-9"}).status_code == 409


def test_delete_removes_rows_images_and_free_page_contents(api):
    report = api.post_specimen(SAMPLE_BYTES, specimen_id="to-be-forgotten", wait=60).json()
    api.post_review(report, sign_off=True).raise_for_status()
    path = f"/reports/{report['id']}"
    assert api.http.get(f"{path}/fields/1/image").is_success
    assert b"to-be-forgotten" in (api.directory / "data" / "smearscope.db").read_bytes()
    assert [api.http.delete(path).status_code for _ in range(2)] == [204, 404]
    assert {api.http.get(url).status_code for url in (path, f"{path}/fields/1/image", f"{path}/reviews")} == {404}
    assert report["id"] not in [directory.name for directory in list_image_directories(api)]
    assert b"to-be-forgotten" not in (api.directory / "data" / "smearscope.db").read_bytes()


def test_readiness_and_metrics_match_the_report(api):
    report = api.post_specimen(SAMPLE_BYTES, wait=60).json()
    assert api.http.get("/readyz").json() == {"status": "ok", "workers": 1} | {
        key: report[key] for key in ("device", "model_version")
    }
    assert all(
        api.get_metric("stage_seconds_sum", stage=stage) > 0
        for stage in ("fetch", "decode", "survey", "detect", "classify")
    )
    assert api.get_metric("outcomes_total", outcome="detected") >= 1


def test_cutouts_are_classified_but_rejected_as_fields(api):
    cells = [encode_image(simulate_cutout(np.random.default_rng(1), infected), "PNG") for infected in (True, False)]
    response = api.http.post(
        "/classify", files=[("files", (f"{number}.png", cell)) for number, cell in enumerate(cells)]
    )
    assert [(cell["file"], cell["infected_probability"] > 0.5) for cell in response.json()] == [
        ("0.png", True),
        ("1.png", False),
    ]
    assert "not one cell" in api.http.post("/classify", files={"files": SAMPLE_BYTES}).json()["detail"]
    report = api.post_specimen(cells[0], wait=60).json()
    assert (report["outcome"], "POST /classify" in report["images"][0]["reason"]) == ("not_assessable", True)


def test_form_values_are_normalized(api):
    report = api.post_specimen(
        SAMPLE_BYTES,
        specimen_id="\u00a0007 ",
        microns_per_pixel=" 0,117",
        specimen_type="Blood ",
        order_id=" ",
        wait=60,
    ).json()
    assert (report["specimen_id"], report["specimen_type"], report["order_id"]) == ("007", "blood", None)
    assert (report["images"][0]["microns_per_pixel"], report["images"][0]["scale_source"]) == (0.117, "given")


def test_oversized_request_is_rejected_before_its_body_is_read(api):
    with socket.create_connection(("127.0.0.1", api.port)) as connection:
        head = "POST /analyze HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\n"
        connection.sendall(f"{head}Content-Length: 4000000001\r\nConnection: close\r\n\r\n".encode())
        assert b"limit of 4,000 MB" in connection.makefile("rb").read()
    assert "1000" in api.post_specimen(*[b"x"] * 1001).json()["detail"]


def test_schema_fuzzing_causes_no_server_error(api):
    """Real ids let the fuzzer reach the code behind the 404 checks."""
    report = api.post_specimen(SAMPLE_BYTES, wait=60).json()
    config = f"""
[parameters]
"path.id" = "{report["id"]}"
"path.detection_id" = "1-1"
[[operations]]
include-method = "DELETE"
parameters = {{ "path.id" = "absent" }}
"""
    (api.directory / "schemathesis.toml").write_text(config)
    options = [
        "--checks",
        "not_a_server_error",
        "--max-examples",
        15,
        "--generation-deterministic",
        "--phases",
        "examples,coverage,fuzzing",
    ]
    result = run_command("schemathesis", "run", f"{api.url}/openapi.json", *options, cwd=api.directory)
    assert result.returncode == 0, result.stdout


def test_openapi_docs_have_schemas_and_examples_and_work_offline(api):
    spec = api.http.get("/openapi.json").json()
    operation = spec["paths"]["/analyze"]["post"]
    assert list(operation["requestBody"]["content"]) == ["multipart/form-data"]
    assert operation["responses"]["202"]["content"]["application/json"]["schema"]["$ref"].endswith("/Report")
    assert spec["components"]["schemas"]["Detection"]["properties"]["morphology_vector"]["examples"]
    page = api.http.get("/docs").text
    assert "swagger-ui" in page
    assert "https://" not in page
