"""The long-running commands."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import options
from models.errors import SmearscopeError
from worker.settings import Settings

commands = typer.Typer()


@commands.command("serve")
def run_service(
    host: Annotated[str, typer.Option(help="Any but a loopback address needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: options.DataDirectory = None,
    models: options.BundleDirectory = None,
    lims: options.LimsFile = None,
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM chain.")] = None,
    private_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Unless the chain's file holds it.")] = None,
) -> None:
    """Run the page and the HTTP API, with an embedded worker unless SMEARSCOPE_BROKER_URL is set."""
    from app import server

    settings = Settings(data_dir=data_dir, models=models, lims=lims, certificate=certificate, private_key=private_key)
    server.run_server(settings, host, port)


@commands.command("worker")
def run_celery_worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Processes. Each analyzes several fields at once.")] = 1,
    data_dir: options.DataDirectory = None,
    models: options.BundleDirectory = None,
    check: Annotated[bool, typer.Option("--check", help="Only check that a worker is alive on this host.")] = False,
) -> None:
    """Run a Celery worker for the API that has the same broker and storage."""
    from worker.executors.celery import run_worker
    from worker.storage.repositories import Storage

    settings = Settings(data_dir=data_dir, models=models)
    if check:
        if not Storage(settings).heartbeats.list_live_workers(local_only=True):
            raise SmearscopeError("no worker is alive on this host")
    elif settings.broker_url is None:
        raise SmearscopeError("set SMEARSCOPE_BROKER_URL; without a broker, `smearscope serve` does the work itself")
    else:
        run_worker(settings, concurrency)
