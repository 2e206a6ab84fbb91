"""The page, in a real browser."""

import json
import os
import re
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from playwright.sync_api import expect, sync_playwright

from harness.environment import SAMPLE, find_program
from harness.images import encode_image, get_simulated_field, get_small_fields
from reporting.schema import Report
from tests.app.receivers import MllpHandler, MockReceiver
from tests.reporting.examples import EXAMPLE_REPORTS, generate_reports
from tests.reporting.extra_organism import declare_babesia
from tests.reporting.factories import make_cell, make_field, make_report
from tests.reporting.readers import extract_json_values, extract_prose_values, render_bytes
from tests.reporting.signed_reports import load_golden_cases
from tests.support import allow_one_claim, read_doc_example
from worker.executors.task import FieldWorker
from worker.settings import Settings

MARKUP = '<img src=x onerror="document.title=1">'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_program("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def open_page(browser):
    """Fails the test on any script error, CSP violation or request to another origin."""
    errors, contexts = [], []

    def open_new_page(harness, path="", width=1360, height=900):
        contexts.append(browser.new_context(viewport={"width": width, "height": height}))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: harness.url in request.url or errors.append(request.url))
        page.goto(f"{harness.url}/{path}")
        return page

    yield open_new_page
    for context in contexts:
        context.close()
    assert errors == []


def save_screenshot(page, name):
    if output_directory := os.environ.get("SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(output_directory) / f"{name}.png", full_page=name != "review")


def submit_dialog(page, button_name, **fields):
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label.replace("_", " ")).fill(value)
    dialog.get_by_role("button", name=button_name, exact=True).click()
    expect(dialog).to_have_count(0)


def list_detections(report):
    return [detection for image in report["images"] for detection in image["detections"]]


def render_results_text(page, report):
    """Return the visible text of the page's header and result cards for `report`."""
    script = """async (report) => {
        const { createReportHeader } = await import("./page/summary.js");
        const { createResultCards } = await import("./page/results.js");
        const choices = await (await fetch("choices")).json();
        const view = document.getElementById("view");
        view.replaceChildren(createReportHeader(report), createResultCards(report, choices));
        return view.innerText;
    }"""
    return page.evaluate(script, json.loads(render_bytes(report, "json")))


def test_upload_review_sign_off_and_correction_reach_the_lims(harness, open_page):
    lims = MockReceiver(MllpHandler)
    (harness.directory / "lims.toml").write_text(read_doc_example("lims.md", "toml").replace("2575", str(lims.port)))
    harness.use_api_key(key := harness.open_storage().api_keys.create_key("bench"))
    harness.start_api("--lims", "lims.toml")
    page = open_page(harness)
    submit_dialog(page, "Continue", Key=key)
    files = [SAMPLE.read_bytes(), *(encode_image(get_simulated_field(seed, infected_cells=2)[0]) for seed in (1, 2))]
    page.locator("input[multiple]").set_input_files(
        [
            {"name": f"field-{number}.jpg", "mimeType": "image/jpeg", "buffer": data}
            for number, data in enumerate(files, 1)
        ]
    )
    page.get_by_label("Specimen id").fill("2027-00412")
    page.get_by_role("button", name="Analyse").click()
    expect(page.locator("#malaria")).to_contain_text("Detected")
    expect(page.locator(".inspector img")).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator("#malaria .suggestion")).to_contain_text("not a result: the model ranks P. ")
    path = page.url.partition("#")[2]
    original = harness.http.get(path).json()
    infected_count = original["malaria"]["infected_cells"]
    cell_ids = [detection["id"] for detection in list_detections(original) if detection["organism"] == "plasmodium"]

    page.locator(f'.cell[data-id="{cell_ids[0]}"]').click()
    page.keyboard.press("r")
    submit_dialog(page, "Continue", Your_name="Reviewer A")
    expect(page.locator("#malaria")).to_contain_text(f"Found {infected_count - 1} infected")
    page.locator(f'.cell[data-id="{cell_ids[1]}"]').click()
    page.locator(".inspector").get_by_label("Species").select_option("vivax")
    expect(page.locator("#malaria")).to_contain_text("Vivax")
    page.locator(".cell", has_text="T. brucei").first.click()
    page.get_by_label("Dot count").select_option("3")
    expect(page.locator(".inspector")).to_contain_text("three or more chromatin dots")
    page.get_by_label("Dot count").press("r")
    expect(page.locator(".cell.rejected", has_text="T. brucei")).to_be_visible()
    page.get_by_role("button", name="Add a parasite").click()
    page.keyboard.press("+")
    page.keyboard.press("Enter")
    page.get_by_role("dialog").get_by_label("Organism").select_option("leishmania")
    submit_dialog(page, "Add")
    expect(page.locator("#leishmania")).to_contain_text("1 confirmed on review")
    page.locator(f'.cell[data-id="{cell_ids[1]}"]').click()
    save_screenshot(page, "review")

    page.get_by_role("button", name="Sign off").click()
    submit_dialog(page, "Sign", Comment="Repeat in 12 hours")
    expect(page.get_by_text("still trying")).to_be_visible()
    with lims.run_server():
        page.get_by_role("button", name="Resend").click()
        expect(page.get_by_text("✓ delivered")).to_be_visible()
        page.locator(".cell", has_text="Added").click()
        page.get_by_role("button", name="Reject", exact=True).click()
        expect(page.get_by_text("only when they are signed")).to_be_visible()
        assert harness.http.get(path).json()["leishmania"]["count"] == original["leishmania"]["count"] + 1
        page.get_by_role("button", name="Sign correction").click()
        submit_dialog(page, "Sign")
        expect(page.get_by_text("✓ delivered")).to_have_count(2)
    assert [message["OBR.F25"] for message in lims.received] == ["F", "C"]
    assert harness.http.get(path).json()["leishmania"]["count"] == original["leishmania"]["count"]

    page.get_by_text("Who changed what").click()
    expect(page.get_by_text(f"{cell_ids[0]} rejected", exact=False).last).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="PDF").click()
    assert download.value.path().read_bytes().startswith(b"%PDF")


def test_fifty_detections_take_one_keystroke_each(api, open_page):
    report = api.post_specimen(
        *(encode_image(get_simulated_field(seed, infected_cells=30)[0]) for seed in (1, 2)), wait=60
    ).json()
    page = open_page(api, f"#/reports/{report['id']}")
    cards = page.locator("#flagged .cell")
    expect(cards.nth(49)).to_be_attached()
    ordered_ids = cards.evaluate_all("cards => cards.map(card => card.dataset.id)")
    confidences = {detection["id"]: detection["confidence"] for detection in list_detections(report)}
    assert [confidences[detection_id] for detection_id in ordered_ids] == sorted(confidences.values())
    page.keyboard.press("a")
    submit_dialog(page, "Continue", Your_name="Reviewer A")
    expect(cards.nth(1)).to_have_attribute("aria-current", "true")
    page.keyboard.type("aaaaaar" * 7)
    page.get_by_role("button", name="Sign off").click()
    submit_dialog(page, "Sign")
    expect(page.get_by_text("✓ Final")).to_be_visible()
    signed = api.http.get(f"/reports/{report['id']}", params={"min_confidence": 0}).json()
    verdicts = {detection["id"]: detection["review"] for detection in list_detections(signed)}
    assert "".join(verdicts[detection_id][0] for detection_id in ordered_ids[:50]) == "a" + "aaaaaar" * 7


def test_a_revision_conflict_is_shown_and_overwrites_nothing(api, open_page):
    report = api.post_specimen(SAMPLE.read_bytes(), wait=60).json()
    page = open_page(api, f"#/reports/{report['id']}")
    page.locator('.cell[data-id="1-1"]').click()
    api.post_review(report, {"detection": "1-1"}, reviewer="Reviewer B").raise_for_status()
    page.keyboard.press("r")
    submit_dialog(page, "Continue", Your_name="Reviewer A")
    expect(page.get_by_role("alert")).to_contain_text("someone else has changed")
    expect(page.locator('.cell[data-id="1-1"]')).to_contain_text("Accepted")


def test_a_phone_viewport_escapes_markup_and_shows_upload_errors(api, open_page):
    api.post_specimen((MARKUP, SAMPLE.read_bytes()), *get_small_fields(2), specimen_id=MARKUP, wait=60)
    page = open_page(api, width=375, height=740)
    page.locator("input[capture]").set_input_files(
        {"name": "notes.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.7"}
    )
    page.get_by_role("button", name="Analyse").click()
    expect(page.get_by_role("alert")).to_contain_text("notes.pdf: not a JPEG")
    page.get_by_role("button", name="Dismiss").click()
    page.get_by_label("Review status").select_option("preliminary")
    page.get_by_label("Search").fill("ONERROR")
    expect(page.locator(".worklist li")).to_have_text([re.compile("Awaiting review")])
    for name in ("phone-home", "phone-report"):
        save_screenshot(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        if name == "phone-home":
            page.get_by_role("link", name=MARKUP).click()
            expect(page.locator(".cell").first).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert page.locator('img[src="x"]').count() == 0


def test_progress_updates_after_each_field(harness, open_page):
    # The broker is not running, so the test claims each field itself.
    harness.use_broker()
    harness.start_api()
    page = open_page(harness, f"#/reports/{harness.post_specimen(*get_small_fields(2)).json()['id']}")
    with closing(FieldWorker(Settings(**harness.settings))) as worker:
        for finished_count in range(2):
            expect(page.get_by_text(f"{finished_count} of 2 fields examined")).to_be_visible()
            worker.process_queued_fields(allow_one_claim())
    expect(page.locator("#malaria")).to_contain_text("Inconclusive")


def test_the_page_shows_the_outcomes_and_figures_of_the_json(api, open_page):
    page = open_page(api)

    def check_report(report):
        assert extract_prose_values(render_results_text(page, report)) == extract_json_values(report)

    for report in EXAMPLE_REPORTS.values():
        check_report(report)
    settings(max_examples=40)(given(generate_reports())(check_report))()


@pytest.mark.parametrize(("infected_count", "red_cell_count"), [(9, 800), (7, 465), (23, 2000)])
def test_the_highlighted_parasitaemia_is_rounded_as_in_the_text(api, open_page, infected_count, red_cell_count):
    report = make_report(make_field(red_cell_count, [make_cell(0.999)] * infected_count))
    percentages = re.findall(r"Parasitaemia:?\s([\d.]+)%", render_results_text(open_page(api), report))
    assert percentages == [f"{report.malaria.parasitaemia_percent:.3g}"] * 2


def test_the_page_shows_a_version_1_report_as_its_text_did(api, open_page):
    page = open_page(api)
    for case in load_golden_cases(1).values():
        page_text = render_results_text(page, Report.model_validate(case["stored"]))
        assert extract_prose_values(page_text) == extract_prose_values(case["outputs"]["text"])


def test_a_newly_declared_organism_can_be_added_by_dragging_a_box(harness, open_page, monkeypatch):
    declare_babesia(harness.directory, monkeypatch)
    harness.start_api()
    report = harness.post_specimen(SAMPLE.read_bytes(), wait=60).json()
    page = open_page(harness, f"#/reports/{report['id']}")
    expect(page.locator("#babesia")).to_contain_text("Not assessable")
    page.get_by_role("button", name="Add a parasite").click()
    canvas = page.get_by_role("application")
    canvas.drag_to(canvas, source_position={"x": 400, "y": 200}, target_position={"x": 460, "y": 230})
    page.get_by_role("dialog").get_by_label("Organism").select_option(label="Babesia")
    page.get_by_role("button", name="Add", exact=True).click()
    submit_dialog(page, "Continue", Your_name="Reviewer A")
    expect(page.locator("#babesia")).to_contain_text("Found 1 piroplasm")
    expect(page.locator(".inspector").get_by_label("Organism")).to_have_value("babesia")
    x0, y0, x1, y1 = list_detections(harness.http.get(f"/reports/{report['id']}").json())[-1]["box"]
    assert (x1 - x0) / (y1 - y0) == pytest.approx(2, rel=0.1)
