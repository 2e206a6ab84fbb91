"""Paths in the checkout, and the external programs that are installed."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "samples" / "simulated-field.jpg"
SCRIPTS = Path(sysconfig.get_path("scripts"))


def skip_unless(is_available, reason):
    """Skip the calling test if a prerequisite is missing. With CI set, fail it instead."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_program(name):
    """Search PATH, Debian's PostgreSQL directory, and .tools, where `.ci/run` installs what Debian lacks."""
    directories = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:],
        ROOT / ".tools" / "bin",
        "/usr/sbin",
        os.environ["PATH"],
    ]
    path = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    skip_unless(path, f"{name} is not installed")
    return path
