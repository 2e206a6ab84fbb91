"""The commands that read the service's storage."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli import options
from app.cli.output import ReportWriter
from models.errors import SmearscopeError
from reporting.wording import pluralize
from worker.lims.config import LimsConfig
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.storage.repositories import Storage

commands = typer.Typer()

NewDirectory = Annotated[Path, typer.Argument(metavar="DIR", help="A directory that does not exist yet.")]


@commands.command("report")
def write_report(
    report_id: Annotated[str, typer.Argument(metavar="ID")],
    output_format: options.OutputFormat = "text",
    output: options.OutputFile = None,
    annotated: options.AnnotatedDirectory = None,
    min_confidence: options.MinConfidence = None,
    data_dir: options.DataDirectory = None,
    lims: options.LimsFile = None,
) -> None:
    """Write a stored report, in any format."""
    settings = Settings(data_dir=data_dir, lims=lims)
    writer, storage = (
        ReportWriter(output_format, output, annotated, min_confidence, LimsConfig.load_file(settings.lims)),
        _open_existing_storage(settings),
    )
    writer.write_report(storage.reports.get_report(report_id), partial(storage.load_image, report_id))


@commands.command("backup")
def back_up_data(output_directory: NewDirectory, data_dir: options.DataDirectory = None) -> None:
    """Copy the data directory, even while the service runs."""
    from worker.storage.backup import create_backup

    settings = Settings(data_dir=data_dir)
    copied_count, missing_count = create_backup(_open_existing_storage(settings), settings.data_dir, output_directory)
    print(f"Copied the database and {pluralize(copied_count, 'image')} to {output_directory}")
    if missing_count:
        raise SmearscopeError(
            f"{pluralize(missing_count, 'image')} could not be read, or belonged to a report deleted meanwhile"
        )


@commands.command("export-reviewed")
def export_reviewed(output_directory: NewDirectory, data_dir: options.DataDirectory = None) -> None:
    """Write the signed-off specimens as a COCO set to fine-tune on, with no identifiers."""
    from worker import training_set

    image_count, box_count = training_set.export_reviewed(
        _open_existing_storage(Settings(data_dir=data_dir)), output_directory
    )
    print(f"Wrote {pluralize(image_count, 'image')} and {pluralize(box_count, 'label')} to {output_directory}")


def _open_existing_storage(settings: Settings) -> "Storage":
    """Raise if there is no database, so that a mistyped `data_dir` does not create an empty one."""
    from worker.storage.database import SQLITE_FILE
    from worker.storage.repositories import Storage

    if not settings.database_url and not (settings.data_dir / SQLITE_FILE).exists():
        raise SmearscopeError(f"{settings.data_dir} contains no smearscope database; give --data-dir")
    return Storage(settings)
