"""The commands for API keys."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from app.cli import options
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.storage.api_keys import ApiKeyRepository

commands = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@commands.command("create")
def create_key(name: str, data_dir: options.DataDirectory = None) -> None:
    """Print a new key, which cannot be shown again. From then on, every request needs one."""
    print(_open_repository(data_dir).create_key(name))


@commands.command("list")
def list_keys(data_dir: options.DataDirectory = None) -> None:
    """List every key's name, creation date and status."""
    for key in _open_repository(data_dir).list_keys():
        print(
            f"{key.name}\tcreated {key.created_at:%Y-%m-%d}\t"
            + (f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else "active")
        )


@commands.command("revoke")
def revoke_key(name: str, data_dir: options.DataDirectory = None) -> None:
    """Revoke a key, with immediate effect."""
    _open_repository(data_dir).revoke_key(name)


def _open_repository(data_dir: Path | None) -> "ApiKeyRepository":
    from worker.storage.repositories import Storage

    return Storage(Settings(data_dir=data_dir)).api_keys
