"""The `smearscope` command. Subcommands import heavy dependencies lazily, to keep startup fast."""

import sys

import typer
from pydantic import ValidationError

from app.cli import analysis, api_keys, service, storage
from app.validation import format_validation_errors
from models.errors import SmearscopeError
from reporting.text import to_single_line

commands = typer.Typer(
    help="Finds malaria, Leishmania and trypanosomes in photos of a stained smear.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (analysis, service, storage):
    commands.add_typer(module.commands)
commands.add_typer(api_keys.commands, name="keys")


def cli() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        commands()
    except (SmearscopeError, OSError) as error:
        sys.exit(f"error: {to_single_line(str(error))}")
    except ValidationError as error:
        sys.exit(f"error: {format_validation_errors(error.errors())}")
