import uuid

import pytest

from harness.postgres import PostgresServer
from worker.settings import Settings
from worker.storage.repositories import Storage


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def settings(request, tmp_path):
    """Settings for an empty database of each dialect."""
    if request.param == "SQLite":
        return Settings(data_dir=tmp_path)
    server, name = request.getfixturevalue("postgres"), uuid.uuid4().hex
    database_url = server.create_database(name)
    return Settings(data_dir=tmp_path, database_url=database_url)


@pytest.fixture
def storage(settings):
    storage = Storage(settings)
    yield storage
    storage.database.engine.dispose()
