import time


def wait_until(condition, timeout=90):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after the {timeout} s timeout"
        time.sleep(0.05)
    return result
