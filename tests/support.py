"""Helpers that only tests use. Those that benchmarks share are in `harness`."""

import functools
import subprocess

from harness.environment import ROOT, SCRIPTS
from models.bundle.loader import Bundle

MODEL_VERSION = Bundle.read().manifest.version


def run_command(command, *arguments, **options):
    return subprocess.run([SCRIPTS / command, *map(str, arguments)], capture_output=True, text=True, **options)


def allow_one_claim():
    """Return a `can_claim` callback that is true only on its first call."""
    return functools.partial(next, iter([True]), False)


def read_doc_example(page, language):
    """Return the page's first code block in `language`, so that a test runs what the manual shows."""
    return (ROOT / "docs" / page).read_text().split(f"```{language}\n")[1].split("```")[0]
