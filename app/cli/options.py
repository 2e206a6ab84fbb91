from pathlib import Path
from typing import Annotated

import typer

from reporting.formats.registry import Format

BundleDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A model bundle, in place of the shipped one.")
]
DataDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where specimens are kept (./smearscope-data).")
]
LimsFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The site's destinations and codes.")]
OutputFormat = Annotated[Format, typer.Option("--format")]
OutputFile = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="In place of standard output.")]
AnnotatedDirectory = Annotated[
    Path | None, typer.Option("--annotated", metavar="DIR", help="Also write each field with its boxes.")
]
MinConfidence = Annotated[
    float | None, typer.Option(min=0, max=1, help="Changes which detections are listed, never a count.")
]
