"""The commands that make and score a bundle."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from models.bundle.loader import DEFAULT_BUNDLE, Bundle
from models.errors import SmearscopeError
from training.cli import options

commands = typer.Typer()

Networks = Annotated[
    Literal[
        "all", "survey", "field_classifier", "detector", "cells", "suspects", "malaria", "kinetoplastids", "cutouts"
    ],
    typer.Argument(),
]
OutputDirectory = Annotated[Path, typer.Argument(file_okay=False, help="The new bundle's directory.")]


@commands.command()
def train(
    networks: Networks,
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    preset: options.Preset = None,
    start: options.Start = None,
    teacher: Annotated[
        Path | None, typer.Option(help="A bundle or run whose `malaria` is distilled into the cell classifiers.")
    ] = None,
    labeller: Annotated[
        Path | None, typer.Option(help="A bundle or run whose detector labels the fields. Default: this run's.")
    ] = None,
    without: options.Without = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    minutes: options.Minutes = None,
    echoes: Annotated[int, typer.Option(min=0, help="For a GPU: earlier batches to show with each new one.")] = 0,
    rate: Annotated[
        float | None, typer.Option(min=1e-4, help="Scales the learning rate: 1, or 0.2 with --from.")
    ] = None,
    seed: options.Seed = 0,
    pretrained: options.Pretrained = True,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = 0,
) -> None:
    """Train from the start. A checkpoint is saved every minute."""
    from training import runner
    from training.tasks.base import Variant
    from training.tasks.registry import TASKS, select_tasks
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    if teacher and not any(TASKS[name].teacher_name for name in select_tasks(networks)):
        raise SmearscopeError("--teacher applies only to `cells`, `suspects` and `malaria`")
    if preset and networks == "all":
        raise SmearscopeError("--preset applies to one network, so name it in place of `all`")
    workspace, device_config = Workspace(data, run, labeller=labeller), DeviceConfig(device, threads, workers)
    for name in select_tasks(networks):
        if (checkpoint := workspace.get_checkpoint_path(name)).exists():
            raise SmearscopeError(f"{checkpoint} exists: continue it with `resume`, or choose another --run")
    variant = Variant(preset, options.check_sources(data, without))
    config = runner.TrainingConfig(steps, batch_size, minutes, seed, pretrained, echoes, rate)
    for name in select_tasks(networks):
        runner.start_training(name, workspace, variant, config, device_config, start, teacher)


@commands.command()
def resume(
    networks: Networks,
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    steps: options.Steps = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = 0,
) -> None:
    """Resume from the last checkpoint, with its seed and batch size."""
    from training import runner
    from training.tasks.registry import select_tasks
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    for name in select_tasks(networks):
        runner.resume_training(name, Workspace(data, run), DeviceConfig(device, threads, workers), steps)


@commands.command()
def export(
    out: OutputDirectory,
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    base: Annotated[
        Path | None, typer.Option(help="A bundle that supplies the networks this run did not train.")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(help="A source to fit nothing to, besides those that training left out.")
    ] = None,
) -> None:
    """Write a bundle: ONNX checked against torch, with thresholds chosen on the validation split."""
    from training.export.bundle import export_bundle
    from training.workspace import Workspace

    _write_bundle(export_bundle(Workspace(data, run), Bundle.read(base) if base else None, without or ()), out)


@commands.command("fine-tune")
def fine_tune(
    dataset: Annotated[Path, typer.Argument(exists=True, help="A COCO or YOLO set: its directory, or its label file.")],
    out: OutputDirectory,
    models: options.Models = None,
    run: options.Run = Path("runs/fine-tune"),
    microns_per_pixel: Annotated[
        float | None, typer.Option(min=0.005, max=5, help="Needed for photos with no red cells.")
    ] = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    minutes: options.Minutes = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = 0,
) -> None:
    """Adapt a bundle to a lab's own labelled photos, and compare the two."""
    from training import fine_tuning, runner
    from training.evaluation.tables import render_markdown
    from training.trainer import DeviceConfig

    config, device_config = (
        runner.TrainingConfig(steps, batch_size, minutes, seed),
        DeviceConfig(device, threads, workers),
    )
    bundle, tables = fine_tuning.fine_tune_bundle(
        dataset, run, Bundle.read(models), microns_per_pixel, config, device_config
    )
    print(render_markdown(tables))
    _write_bundle(bundle, out)


@commands.command()
def evaluate(
    data: options.Data,
    models: options.Models = None,
    split: Literal["train", "val", "test"] = "test",
    source: Annotated[list[str] | None, typer.Option(help="Score only this source. May be repeated.")] = None,
    record: Annotated[bool, typer.Option("--record", help="Also keep the figures in the bundle's manifest.")] = False,
) -> None:
    """Score a bundle through the serving pipeline. Figures are percentages unless their column says otherwise."""
    from training.evaluation import scorecard
    from training.evaluation.tables import render_markdown

    bundle = Bundle.read(models)
    tables = scorecard.evaluate_bundle(bundle, data, split, options.check_sources(data, source))
    print(f"Bundle {bundle.manifest.version}, {split} split\n\n{render_markdown(tables)}")
    if record:
        bundle.manifest.measured[split] = tables
        bundle.write(models or DEFAULT_BUNDLE)


def _write_bundle(bundle: Bundle, out: Path) -> None:
    bundle.write(out)
    print(f"Wrote bundle {bundle.manifest.version} to {out}")
