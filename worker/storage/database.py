"""Connects to SQLite or PostgreSQL, migrates the schema, and abstracts the differences between the dialects."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Float,
    FunctionElement,
    Table,
    create_engine,
    event,
    make_url,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles

from models.errors import SmearscopeError
from worker.errors import StorageError

SQLITE_FILE = "smearscope.db"
_BUSY_TIMEOUT_SECONDS = 30
_MIGRATION_LOCK_ID = 7_365_271
_SQLITE_PRAGMAS = """
    -- A rollback journal with full sync is durable. WAL can corrupt the database before SQLite 3.51.3.
    PRAGMA journal_mode = TRUNCATE;
    -- Otherwise a deleted report stays readable in the file's free pages.
    PRAGMA secure_delete = ON;
"""
_POSTGRESQL_OPTIONS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 20_000,
    # Release the locks of a client that disconnects in mid-transaction.
    "options": "-c idle_in_transaction_session_timeout=120s",
}


class _Now(FunctionElement[float]):
    type = Float()
    inherit_cache = True


@compiles(_Now)
def _compile_now(_: _Now, compiler: Any, **__: Any) -> str:
    is_sqlite = compiler.dialect.name == "sqlite"
    return "((julianday('now') - 2440587.5) * 86400)" if is_sqlite else "date_part('epoch', statement_timestamp())"


NOW = _Now()
"""The database's Unix time. Leases use it because the hosts' clocks may be skewed."""


class Database:
    def __init__(self, data_dir: Path, url: str | None = None) -> None:
        self.is_sqlite = url is None
        self.engine = _create_sqlite_engine(data_dir / SQLITE_FILE) if url is None else _create_postgresql_engine(url)
        self._run_migrations()

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        with _translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        with _translate_errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                # The busy timeout does not apply when SQLite upgrades a read lock to a write lock.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def build_upsert(self, table: Table) -> Any:
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def _run_migrations(self) -> None:
        """A database lock serializes processes that start concurrently."""
        config = Config()
        config.set_main_option("script_location", "worker.storage:migrations")
        with self.begin_write() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise SmearscopeError(
                    f"the database has an unknown schema revision, probably from a later release ({error})"
                ) from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except IntegrityError:
        raise
    except DBAPIError as error:
        # Keep only the first line: the others can contain row values.
        raise StorageError(f"the database cannot be used: {str(error.orig).splitlines()[0]}") from error
    except PoolTimeoutError as error:
        raise StorageError("the database cannot be used: the connection pool timed out") from error


def _create_sqlite_engine(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_SECONDS}, hide_parameters=True)
    event.listen(engine, "connect", lambda connection, _: connection.executescript(_SQLITE_PRAGMAS))
    return engine


def _create_postgresql_engine(url: str) -> Engine:
    try:
        parsed_url = make_url(url).set(drivername="postgresql+psycopg")
        options = {name: value for name, value in _POSTGRESQL_OPTIONS.items() if name not in parsed_url.query}
        return create_engine(parsed_url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
    except ModuleNotFoundError:
        raise SmearscopeError("PostgreSQL needs its driver: install smearscope[cluster]") from None
    except ValueError:
        raise SmearscopeError("SMEARSCOPE_DATABASE_URL must match postgresql://user:password@host:port/name") from None
