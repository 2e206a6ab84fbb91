"""Five-fold cross-validation by patient of the cut-out classifier, on `train` and `val`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import ConfusionMatrixDisplay, roc_curve

from models.runtime.onnx_model import OnnxModel
from models.types import Array
from training import runner
from training.checkpoints import load_trained_network, read_checkpoint
from training.datasets.nih_cells import FOLD_COUNT
from training.evaluation.cutouts import score_predictions
from training.evaluation.tables import Table
from training.export.onnx_conversion import to_onnx
from training.tasks.base import Variant
from training.tasks.cutouts import CutoutTask
from training.trainer import DeviceConfig
from training.workspace import Workspace


@dataclass(frozen=True)
class _FoldResult:
    name: str
    scores: Array
    infected: Array
    curve: list[dict[str, float]]


def cross_validate(
    workspace: Workspace,
    output_directory: Path,
    preset: str | None,
    config: runner.TrainingConfig,
    device_config: DeviceConfig,
) -> Table:
    folds = [_run_fold(workspace, Variant(preset, fold=index), config, device_config) for index in range(FOLD_COUNT)]
    output_directory.mkdir(parents=True, exist_ok=True)
    plots = {"confusion": _plot_confusion_matrices, "roc": _plot_roc_curves, "learning": _plot_learning_curves}
    for name, plot in plots.items():
        plot(folds).savefig(output_directory / f"{name}.png", dpi=100)
    table = {fold.name: score_predictions(fold.scores, fold.infected) for fold in folds}
    columns = {column: np.array([row[column] for row in table.values()], float) for column in table[folds[0].name]}
    table["mean ± SD"] = {
        column: f"{values.mean():.2f} ± {values.std(ddof=1):.2f}" for column, values in columns.items()
    }
    table["mean ± SD"]["cells"] = None
    return table


def _run_fold(
    workspace: Workspace, variant: Variant, config: runner.TrainingConfig, device_config: DeviceConfig
) -> _FoldResult:
    task, name = CutoutTask(variant), f"fold-{(variant.fold or 0) + 1}"
    trial = replace(workspace, trial=f"{task.preset}-{name}")
    runner.start_or_resume_training(task.name, trial, variant, config, device_config)
    pixels, infected = task.load_cells(workspace, held_out=True)
    model = OnnxModel(to_onnx(*load_trained_network(trial, task.name)), batch_size=8)
    scores = model.run(pixels)["infected"]
    return _FoldResult(name.replace("-", " "), scores, infected, read_checkpoint(trial, task.name)["curve"])


def _plot_confusion_matrices(folds: list[_FoldResult]) -> Figure:
    figure = Figure((2.6 * len(folds), 2.7), layout="constrained")
    for axes, fold in zip(figure.subplots(1, len(folds), sharey=True), folds, strict=True):
        ConfusionMatrixDisplay.from_predictions(
            fold.infected, fold.scores >= 0.5, labels=[False, True], display_labels=["uninfected", "infected"],
            ax=axes, colorbar=False, cmap="Blues", values_format="d",
        )  # fmt: skip
        axes.set_title(fold.name)
        axes.label_outer()
    return figure


def _plot_roc_curves(folds: list[_FoldResult]) -> Figure:
    figure = Figure((5.5, 4), layout="constrained")
    axes = figure.subplots()
    for fold in folds:
        axes.plot(*roc_curve(fold.infected, fold.scores)[:2], label=fold.name)
    axes.set_xscale("symlog", linthresh=0.001)
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(0, 1), title="ROC on held-out patients")
    axes.set_yscale("logit")
    axes.set_ylim(0.5, 0.9995)
    axes.legend()
    return figure


def _plot_learning_curves(folds: list[_FoldResult]) -> Figure:
    figure = Figure((12, 3.4), layout="constrained")
    panels = {"infected": "Training loss", "held_out_loss": "Held-out loss", "held_out_accuracy": "Held-out accuracy"}
    for axes, (key, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for fold in folds:
            axes.plot(*np.array([(point["step"], point[key]) for point in fold.curve]).T, label=fold.name)
        axes.set(xlabel="Step", title=title)
    axes.legend()
    return figure
