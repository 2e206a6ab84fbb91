import pytest

from harness.service import ServiceHarness


@pytest.fixture
def harness(tmp_path):
    with ServiceHarness(tmp_path) as harness:
        yield harness


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """One embedded service, shared by a module's tests that only send it requests."""
    with ServiceHarness(tmp_path_factory.mktemp("service")) as harness:
        harness.start_api()
        yield harness
