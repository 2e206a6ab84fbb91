"""The commands that run the papers' experiments, and explain a prediction."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from models.bundle.loader import Bundle
from training.cli import options
from training.evaluation.tables import render_markdown

commands = typer.Typer()

OutputDirectory = Annotated[Path, typer.Argument(file_okay=False, help="The directory for the PNG figures.")]


@commands.command("compare")
def compare_classifiers(
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    presets: Annotated[list[str] | None, typer.Option("--preset", help="Only this preset. May be repeated.")] = None,
    split: Literal["val", "test"] = "test",
    narrow_minutes: Annotated[
        float | None,
        typer.Option("--head-start", min=0.001, help="Minutes to train a narrow copy of each paper network first."),
    ] = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    minutes: options.Minutes = None,
    pretrained: options.Pretrained = True,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = 0,
) -> None:
    """Train PCNN, SPCNN, SFPCNN and two baselines on cut-out cells, and score them beside the shipped classifier."""
    from training.networks.spcnn import PAPER_PRESETS
    from training.runner import TrainingConfig
    from training.studies import classifiers
    from training.tasks.cutouts import BASELINE_PRESETS
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    config = TrainingConfig(steps, batch_size, minutes, pretrained=pretrained)
    device_config = DeviceConfig(device, threads, workers)
    table = classifiers.compare_classifiers(
        Workspace(data, run),
        presets or [*PAPER_PRESETS, *BASELINE_PRESETS],
        split,
        narrow_minutes,
        config,
        device_config,
    )
    print(render_markdown({f"Cut-out cells, {split} split": table}))


@commands.command("cross-validate")
def cross_validate(
    output_directory: OutputDirectory,
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    preset: options.Preset = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    minutes: options.Minutes = None,
    pretrained: options.Pretrained = True,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = 0,
) -> None:
    """Five-fold cross-validation by patient of the cut-out classifier."""
    from training.runner import TrainingConfig
    from training.studies import cross_validation
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    config = TrainingConfig(steps, batch_size, minutes, pretrained=pretrained)
    device_config = DeviceConfig(device, threads, workers)
    table = cross_validation.cross_validate(Workspace(data, run), output_directory, preset, config, device_config)
    print(render_markdown({"Cross-validation by patient": table}))


@commands.command("species-study")
def run_species_study(
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    prepare_only: Annotated[
        bool,
        typer.Option("--prepare-only", help="Write the crops to --run, to train on another device_config, and exit."),
    ] = False,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    minutes: options.Minutes = None,
    seed: options.Seed = 0,
    pretrained: options.Pretrained = True,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Cross-validate a four-way species classifier on MP-IDB's cells: five folds by cell, and five by patient."""
    from training.datasets.species_cells import load_species_cells
    from training.runner import TrainingConfig
    from training.studies import species
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    if prepare_only:
        print(f"{run} has the crops of {len(load_species_cells(data, run).species):,} cells")
        return
    config = TrainingConfig(steps, batch_size, minutes, seed, pretrained)
    print(render_markdown(species.run_species_study(Workspace(data, run), config, DeviceConfig(device, threads))))


@commands.command("ablate")
def run_ablations(
    data: options.Data,
    run: options.Run = options.DEFAULT_RUN,
    names: Annotated[list[str] | None, typer.Option("--only", help="Only this ablation. May be repeated.")] = None,
    field_count: Annotated[int, typer.Option("--fields", min=1, help="Simulated fields to score on.")] = 30,
    start: options.Start = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    minutes: options.Minutes = None,
    pretrained: options.Pretrained = True,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = 0,
) -> None:
    """Train the detector with no morphology, with lambda 0.2, 0.5, 1 and 2, and on ResNet-18 and -34."""
    from training.runner import TrainingConfig
    from training.studies import ablations
    from training.trainer import DeviceConfig
    from training.workspace import Workspace

    config = TrainingConfig(steps, batch_size, minutes, pretrained=pretrained)
    device_config = DeviceConfig(device, threads, workers)
    base = Bundle.read(start) if start else None
    print(
        render_markdown(
            ablations.run_ablations(Workspace(data, run), names or [], field_count, config, device_config, base)
        )
    )


@commands.command("explain")
def explain_predictions(
    image_path: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A field, or with --run a cut-out cell.")
    ],
    output_directory: OutputDirectory,
    models: options.Models = None,
    run: Annotated[Path | None, typer.Option(help="A directory with a cutouts.pt, of any preset.")] = None,
    max_cells: Annotated[int, typer.Option("--most", min=1, help="The maximum number of cells to explain.")] = 8,
) -> None:
    """Plot Grad-CAM, SHAP and feature maps for the cells that are flagged for malaria."""
    from training import explain
    from training.checkpoints import load_trained_network
    from training.workspace import Workspace

    if run:
        figure_paths = [
            explain.explain_cutout(image_path, output_directory, *load_trained_network(Workspace(run, run), "cutouts"))
        ]
    else:
        figure_paths = explain.explain_field(image_path, output_directory, Bundle.read(models), max_cells)
    print("\n".join(map(str, figure_paths)) or "No cell is flagged for malaria.")
