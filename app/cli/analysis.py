"""The commands that need no server and store nothing."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import options
from app.cli.offline import LocalSpecimen, analyze_each, classify_each
from app.cli.output import ReportWriter
from app.ingest.paths import list_files
from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from models.predictors.cutouts import CutoutClassifier
from reporting.specimen import SpecimenDetails
from worker.lims.config import LimsConfig
from worker.settings import Settings

commands = typer.Typer()

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, ZIP files of them, or directories.")]


@commands.command("analyze")
def analyze_specimen(
    paths: Paths,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    each: Annotated[bool, typer.Option("--each", help="One report for each file, as JSON Lines.")] = False,
    output_format: options.OutputFormat = "text",
    output: options.OutputFile = None,
    annotated: options.AnnotatedDirectory = None,
    min_confidence: options.MinConfidence = None,
    specimen_id: Annotated[str | None, typer.Option(help="The lab's own name for the specimen.")] = None,
    patient_id: str | None = None,
    order_id: str | None = None,
    specimen_type: Annotated[
        str | None, typer.Option(help="blood, tissue or culture. Without it, the images decide.")
    ] = None,
    microns_per_pixel: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="Without it, the red cells give the scale.")
    ] = None,
    models: options.BundleDirectory = None,
    lims: options.LimsFile = None,
) -> None:
    """Report on the fields of one specimen."""
    ids = {"specimen_id": specimen_id, "patient_id": patient_id, "order_id": order_id}
    details = SpecimenDetails.model_validate(
        ids | {"specimen_type": specimen_type, "microns_per_pixel": microns_per_pixel}
    )
    files, settings = list_files(paths), Settings(models=models, lims=lims)
    if each and (output or annotated or output_format not in ("text", "json")):
        raise SmearscopeError("--each prints JSON Lines, and takes no --format, --output or --annotated")
    if each:
        return analyze_each(settings.create_analyzer(), files, details, min_confidence)
    writer = ReportWriter(
        "json" if as_json else output_format, output, annotated, min_confidence, LimsConfig.load_file(settings.lims)
    )
    with LocalSpecimen(files) as specimen:
        writer.write_report(specimen.analyze_fields(settings.create_analyzer(), details), specimen.load_image)


@commands.command("classify")
def classify_cutouts(
    paths: Paths,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    models: options.BundleDirectory = None,
) -> None:
    """Classify single red cells, cut out on black, for malaria."""
    settings = Settings(models=models)
    classifier = CutoutClassifier(Bundle.read(settings.models).onnx["cutouts"], settings.device, settings.threads)
    classify_each(classifier, list_files(paths), as_json)
