"""A temporary PostgreSQL server on loopback."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.environment import find_program
from harness.processes import find_free_port


class PostgresServer(contextlib.ExitStack):
    def __init__(self, password="test", port=None):
        super().__init__()
        self.port, self.directory = port or find_free_port(), Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._server_url = f"postgresql://smearscope:{password}@127.0.0.1:{self.port}"
        # PostgreSQL does not run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.directory, self._user)
        (self.directory / "password").write_text(password)
        self.run_tool("initdb", "--no-sync", "-U", "smearscope", "-A", "scram-sha-256", "--pwfile", "password", "data")
        self.start_server()
        self.callback(self.stop_server)
        self.url = self.create_database("smearscope")

    def create_database(self, name):
        """Return the new database's URL."""
        self.run_tool("createdb", "--maintenance-db", f"{self._server_url}/postgres", name)
        return f"{self._server_url}/{name}"

    def run_tool(self, name, *arguments):
        command = [find_program(name), *map(str, arguments)]
        return subprocess.run(command, cwd=self.directory, user=self._user, check=True, capture_output=True).stdout

    def start_server(self):
        self.run_tool("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k ''")

    def stop_server(self):
        """Use immediate mode, so that the next start runs crash recovery."""
        self.run_tool("pg_ctl", "stop", "-D", "data", "-m", "immediate")
