import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from harness.environment import SAMPLE
from tests.support import run_command

REJECTION = {"detection": "1-1", "verdict": "rejected"}


@pytest.fixture
def report(api):
    return api.post_specimen(SAMPLE.read_bytes(), specimen_id="Ж-1", wait=60).json()


def get_resource(api, report, path="", **parameters):
    return api.http.get(f"/reports/{report['id']}{path}", params=parameters)


def extract_pdf_text(data):
    return "".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data)).encode()


def test_every_revision_and_its_author_are_stored(api, report):
    amended = api.post_review(report, REJECTION).json()
    final = api.post_review(amended, sign_off=True, reviewer="Reviewer B").json()
    assert (amended["review_status"], final["review_status"], final["signed_by"]) == (
        "preliminary",
        "final",
        "Reviewer B",
    )
    assert len(final["images"][0]["detections"]) == len(report["images"][0]["detections"]) - 1
    assert [get_resource(api, report, revision=revision).json() for revision in range(3)] == [report, amended, final]
    history = [
        (entry["reviewer"], len(entry["changes"]), entry["sign_off"])
        for entry in get_resource(api, report, "/reviews").json()
    ]
    assert history == [("Reviewer A", 1, False), ("Reviewer B", 0, True)]
    assert report["id"] in [entry["id"] for entry in api.http.get("/reports?review_status=final").json()["reports"]]


def test_only_one_concurrent_review_of_a_revision_succeeds(api, report):
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda name: api.post_review(report, REJECTION, reviewer=name), "ABCD"))
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]


def test_signed_report_changes_only_by_a_signed_correction(api, report):
    final = api.post_review(report, sign_off=True).json()
    assert [api.post_review(final, REJECTION).status_code, api.post_review(final, sign_off=True).status_code] == [
        409,
        409,
    ]
    body = {"revision": 1, "reviewer": "B", "changes": [REJECTION]}
    assert api.http.post(f"/reports/{report['id']}/reviews?preview=true", json=body).json()["images"] != final["images"]
    assert api.post_review(final, REJECTION, {"detection": "7-7"}, sign_off=True).status_code == 422
    assert get_resource(api, report).json() == final
    assert api.post_review(final, REJECTION, sign_off=True).json()["review_status"] == "corrected"


@pytest.mark.parametrize("output_format", ["text", "hl7", "fhir", "csv", "pdf"])
def test_cli_and_api_render_the_same_output(api, report, output_format):
    api_output, cli_output = (
        get_resource(api, report, format=output_format).content,
        api.run_cli("report", report["id"], "--format", output_format),
    )
    if output_format == "pdf":
        # The files differ in their creation time.
        api_output, cli_output = extract_pdf_text(api_output), extract_pdf_text(cli_output)
    assert "Ж-1".encode() in api_output
    assert cli_output == api_output


def test_annotated_fields_have_their_boxes_drawn(api, report, tmp_path):
    original, annotated = (
        np.asarray(Image.open(io.BytesIO(get_resource(api, report, "/fields/1/image", annotated=is_annotated).content)))
        for is_annotated in (False, True)
    )
    changed = np.abs(original.astype(int) - annotated).max(axis=2) > 40
    detections = report["images"][0]["detections"]
    assert detections
    for x0, y0, x1, y1 in (map(round, detection["box"]) for detection in detections):
        assert changed[(y0 + y1) // 2, x0 - 1 : x0 + 2].any()
        assert changed[y1 - 1 : y1 + 2, (x0 + x1) // 2].any()
    assert changed.mean() < 0.05
    cli_output = run_command("smearscope", "analyze", SAMPLE, "--json", "--annotated", tmp_path).stdout
    (file,) = tmp_path.glob(f"{json.loads(cli_output)['id'][:8]}-field-001.jpg")
    assert np.array_equal(np.asarray(Image.open(file)), annotated)
