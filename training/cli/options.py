from pathlib import Path
from typing import Annotated, Literal

import typer

from models.errors import SmearscopeError

DEFAULT_RUN = Path("runs/default")

Data = Annotated[
    Path, typer.Option(exists=True, file_okay=False, help="The labelled data, a directory for each source.")
]
Run = Annotated[Path, typer.Option(file_okay=False, help="The directory for this run's checkpoints and caches.")]
Models = Annotated[Path | None, typer.Option(help="A bundle, in place of the shipped one.")]
Start = Annotated[Path | None, typer.Option("--from", help="A bundle, run or checkpoint whose weights to start from.")]
Preset = Annotated[str | None, typer.Option(help="Another architecture than the shipped one.")]
Steps = Annotated[int | None, typer.Option(min=1, help="The length of the schedule.")]
BatchSize = Annotated[int | None, typer.Option(min=2)]
Minutes = Annotated[float | None, typer.Option(min=0.01, help="Ends each network's schedule sooner, if need be.")]
Seed = Annotated[int, typer.Option(min=0)]
Pretrained = Annotated[bool, typer.Option(help="Start backbones from timm's ImageNet weights.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option()]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. One is best beside another run.")]
Workers = Annotated[int, typer.Option(min=0, help="Processes that draw batches. A GPU needs many.")]
Without = Annotated[list[str] | None, typer.Option(help="A source to exclude. May be repeated.")]


def check_sources(data: Path, sources: list[str] | None) -> tuple[str, ...]:
    if missing := [source for source in sources or () if not (data / source).is_dir()]:
        raise SmearscopeError(f"{data} has no source {missing[0]}")
    return tuple(sources or ())
