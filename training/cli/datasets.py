"""The commands that write labelled data."""

from pathlib import Path
from typing import Annotated

import typer

from training.cli import options

commands = typer.Typer()


@commands.command("simulate")
def simulate_dataset(
    output_directory: Annotated[Path, typer.Argument(help="The directory to write, for other commands' --data.")],
    field_count: Annotated[int, typer.Option("--fields", min=1, help="Fields in each of train, val and test.")] = 100,
    seed: options.Seed = 0,
) -> None:
    """Write a fully simulated, labelled data set."""
    from training.simulator.dataset import write_dataset

    write_dataset(output_directory, field_count, seed)


@commands.command("import-mpidb")
def import_mpidb(
    input_directory: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A copy of MP-IDB.")],
    data: options.Data,
) -> None:
    """Add MP-IDB's four malaria species to the labelled data, as a separate source."""
    from training.datasets.importers import mpidb

    entries = mpidb.import_mpidb(input_directory, data)
    parasite_count = sum(len(annotations) for _, annotations in entries)
    print(f"Wrote {len(entries):,} fields with {parasite_count:,} parasites to {data / mpidb.SOURCE}")
