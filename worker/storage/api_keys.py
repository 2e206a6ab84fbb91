"""API keys. They have 192 random bits, so an unsalted SHA-256 is safe to store."""

import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row, insert, select, update
from sqlalchemy.exc import IntegrityError

from models.bundle.loader import compute_sha256
from models.errors import SmearscopeError
from worker.errors import ConflictError, NotFoundError
from worker.storage.database import Database
from worker.storage.tables import api_keys

_SELECT_ALL_KEYS = select(api_keys).order_by(api_keys.c.created_at)


class ApiKeyRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_key(self, name: str) -> str:
        if not re.fullmatch(r"[\w.@-]{1,60}", name):
            raise SmearscopeError(f"invalid key name {name!r}: use 1 to 60 letters, digits and . @ _ -")
        key = f"ssk_{secrets.token_hex(24)}"
        try:
            with self._database.begin_write() as connection:
                connection.execute(
                    insert(api_keys).values(name=name, sha256=_hash_key(key), created_at=datetime.now(UTC))
                )
        except IntegrityError:
            raise ConflictError(f"an active or revoked key is already named {name}; choose another name") from None
        return key

    def revoke_key(self, name: str) -> None:
        """Keep the row, so that revoking the last key does not disable authentication."""
        active_key = update(api_keys).filter_by(name=name, revoked_at=None)
        with self._database.begin_write() as connection:
            if not connection.execute(active_key.values(revoked_at=datetime.now(UTC))).rowcount:
                raise NotFoundError(f"no active key is named {name}")

    def list_keys(self) -> Sequence[Row[Any]]:
        with self._database.begin_read() as connection:
            return connection.execute(_SELECT_ALL_KEYS).all()

    def authenticate_key(self, key: str) -> tuple[bool, str | None]:
        """Return whether any key was ever created, and the name of `key` if it is active."""
        rows, digest = self.list_keys(), _hash_key(key)
        return bool(rows), next((row.name for row in rows if row.sha256 == digest and not row.revoked_at), None)


def _hash_key(key: str) -> str:
    return compute_sha256(key.encode())
