"""The command that trains every network from nothing."""

from pathlib import Path
from typing import Annotated

import typer

from training.cli import options

commands = typer.Typer()


@commands.command("run-recipe")
def run_recipe(
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    recipe: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A TOML file, in place of the default recipe.")
    ] = None,
    scale: Annotated[float, typer.Option(min=1e-6, help="Multiplies the length of every stage.")] = 1,
    without: options.Without = None,
    pretrained: options.Pretrained = True,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Train every network from nothing, by a recipe. Run it again to resume."""
    from training.recipes import recipe as recipes
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    parsed = recipes.Recipe.read(recipe or recipes.DEFAULT_RECIPE)
    parsed.scale_schedules(scale)
    parsed.without = options.check_sources(data, [*parsed.without, *(without or ())])
    parsed.pretrained &= pretrained
    recipes.run_recipe(parsed, Workspace(data, run), DeviceConfig(device, threads))
