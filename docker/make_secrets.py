"""Writes the passwords on the first start, into a volume that only these containers mount."""

import secrets
import sys
from pathlib import Path


def _read_or_create_file(path: Path, content: str) -> str:
    if not path.exists():
        partial_path = path.with_suffix(".partial")
        partial_path.write_text(content)
        partial_path.replace(path)
    return path.read_text()


if __name__ == "__main__":
    directory, postgres_address, redis_address = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    password = _read_or_create_file(directory / "postgres_password", secrets.token_hex(24))
    _read_or_create_file(
        directory / "smearscope_database_url", f"postgresql://smearscope:{password}@{postgres_address}/smearscope"
    )
    password = _read_or_create_file(directory / "redis_password", secrets.token_hex(24))
    _read_or_create_file(directory / "smearscope_broker_url", f"redis://:{password}@{redis_address}")
    _read_or_create_file(directory / "redis.conf", f"requirepass {password}\n")
