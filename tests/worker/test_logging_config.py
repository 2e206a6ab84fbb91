import json
import subprocess
import sys

SCRIPT = """
import logging, sys
from worker.logging_config import configure_logging
configure_logging()
try:
    raise ValueError(sys.argv[1])
except ValueError:
    logging.exception("failed")
"""


def test_logged_exception_has_its_type_but_not_its_message():
    output = subprocess.run([sys.executable, "-c", SCRIPT, "patient-7"], capture_output=True, text=True).stderr
    assert json.loads(output)["exc_info"].endswith("ValueError")
    assert "patient-7" not in output
