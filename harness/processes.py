"""Loopback ports and child processes."""

import contextlib
import os
import signal
import socket

import psutil

from harness.polling import wait_until

_PORTS = iter(range(20_000 + os.getpid() % 40 * 300, 32_768))


def find_free_port():
    """Stay below the ephemeral range, so that no outgoing connection takes the port while a server restarts."""
    return next(port for port in _PORTS if not is_listening(port))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_process_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def list_worker_children(process):
    """Exclude multiprocessing's resource tracker."""
    children = psutil.Process(process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.as_dict(["cmdline"])["cmdline"] or ())]


def kill_worker_children(process):
    for child in wait_until(lambda: list_worker_children(process)):
        child.kill()
