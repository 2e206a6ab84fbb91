"""Latency of each interface, the page and the report formats, and the CPU use of an idle service."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import simplejpeg
from playwright.sync_api import sync_playwright

from benchmarks import services
from benchmarks.pipeline_loader import SMEARSCOPE, load_pipeline
from benchmarks.timings import time_call
from harness.environment import SCRIPTS, find_program
from models.images.decoding import decode_image
from reporting.formats.registry import MEDIA_TYPES

_LARGE_SCAN = "A stitched scan of 44 MP"
_LARGE_SPECIMEN = "200 fields of 1280x960"
_IDLE_SECONDS = 20
_FIRST_THUMBNAIL_SCRIPT = """new Promise((done) => document.addEventListener(
  "load", ({ target }) => target.matches(".cell img") && requestAnimationFrame(() => done(performance.now())), true))"""


def build_specimens(data, inputs):
    """The large specimens are built from iml's other fields."""
    other_fields = [decode_image(file.read_bytes(), "") for file in sorted((data / "iml").rglob("*.webp"))[:200]]
    scan = np.vstack([np.hstack(other_fields[row : row + 6]) for row in range(0, 36, 6)])
    return {
        "A 300 px photo": [next((data / "kinetoplastids").rglob("Tcruzi_thin_giemsa.jpg")).read_bytes()],
        "A 1280x960 field": inputs["1280x960"][:1],
        "A 16 MP photo": inputs["16 MP"][:1],
        _LARGE_SCAN: [simplejpeg.encode_jpeg(scan, 90)],
        _LARGE_SPECIMEN: [simplejpeg.encode_jpeg(rgb, 90) for rgb in other_fields],
    }


def compare_interfaces(specimens, device):
    """For a single photo, the HTTP columns give the time beyond the pipeline's own, with a sign."""
    yield "Median ms", "Command, from cold", "Embedded HTTP", "Celery"
    analyze_image, _ = load_pipeline(SMEARSCOPE, device, None)
    pipeline_ms = {
        name: _measure_median_ms(analyze_image, images[0])
        for name, images in specimens.items()
        if name not in (_LARGE_SCAN, _LARGE_SPECIMEN)
    }
    rows = {name: [name, f"{_measure_cli_ms(images, device):,.0f}"] for name, images in specimens.items()}
    for celery in (False, True):
        with services.start_smearscope(device, celery) as harness, services.open_client(harness) as post_form:
            for name, images in specimens.items():
                http_ms = _measure_median_ms(post_form, services.encode_form(*images))
                rows[name].append(f"{http_ms - pipeline_ms[name]:+,.0f}" if name in pipeline_ms else f"{http_ms:,.0f}")
    yield from rows.values()


def measure_report_latency(specimens, device):
    yield "With a report of 200 fields", "Median ms"
    with services.start_smearscope(device) as harness, sync_playwright() as playwright:
        report_id = harness.post_specimen(*specimens[_LARGE_SPECIMEN], wait=600).json()["id"]
        for output_format in MEDIA_TYPES:
            url = f"/reports/{report_id}?format={output_format}"
            median_ms = _measure_median_ms(lambda url: harness.http.get(url).raise_for_status(), url)
            yield output_format, f"{median_ms:,.0f}"
        browser = playwright.chromium.launch(
            executable_path=find_program("chromium"), args=["--disable-background-networking"]
        )
        load_times = [_measure_page_load_ms(browser, f"{harness.url}/#/reports/{report_id}") for _ in range(5)]
        yield "The page, until a cell's picture shows", f"{median(load_times):,.0f}"


def measure_idle_cpu(device):
    yield "Idle", "% of a core"
    for name, celery in (("Embedded", False), ("API, Celery worker and Redis", True)):
        with services.start_smearscope(device, celery):
            time.sleep(3)
            initial_seconds = _get_children_cpu_seconds()
            time.sleep(_IDLE_SECONDS)
            yield name, f"{100 * (_get_children_cpu_seconds() - initial_seconds) / _IDLE_SECONDS:.2f}"


def _measure_cli_ms(images, device):
    with tempfile.TemporaryDirectory() as directory:
        for index, image_bytes in enumerate(images):
            (Path(directory) / f"{index}.jpg").write_bytes(image_bytes)
        # Allow bytecode caching, as in an installed package.
        command = [
            "env",
            "-u",
            "PYTHONDONTWRITEBYTECODE",
            f"SMEARSCOPE_DEVICE={device}",
            SCRIPTS / "smearscope",
            "analyze",
            "--json",
            directory,
        ]
        return _measure_median_ms(subprocess.check_output, command)


def _measure_page_load_ms(browser, url):
    """Measure with the page's clock and an empty cache."""
    with browser.new_page() as page:
        page.goto(url, wait_until="commit")
        return page.evaluate(_FIRST_THUMBNAIL_SCRIPT)


def _get_children_cpu_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def _measure_median_ms(function, argument):
    repeat_count = 3 if time_call(function, argument) > 0.5 else 15
    return 1000 * median(time_call(function, argument) for _ in range(repeat_count))
