"""The `smearscope-train` command. It installs with serving too, so its modules import the training stack late."""

import sys

import typer

from models.errors import SmearscopeError
from training.cli import bundles, datasets, recipes, studies

commands = typer.Typer(
    help="Trains, exports and evaluates smearscope's models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (bundles, recipes, datasets, studies):
    commands.add_typer(module.commands)


def cli() -> None:
    try:
        commands()
    except SmearscopeError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} is not installed: install smearscope[train]")
