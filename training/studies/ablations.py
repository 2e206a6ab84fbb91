"""MorphXAI's ablations: no morphology, the weight of its loss, and the backbone."""

from dataclasses import replace
from typing import Any

from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from models.taxonomy import KINETOPLASTIDS
from training import runner
from training.checkpoints import read_checkpoint
from training.datasets.coco import read_split
from training.evaluation.average_precision import score_detection
from training.evaluation.morphology import score_balanced_set
from training.evaluation.predictions import predict_fields
from training.evaluation.tables import Table
from training.export.bundle import assemble_bundle
from training.simulator.dataset import write_fields
from training.studies.classifiers import count_training_samples
from training.tasks.base import Variant
from training.trainer import DeviceConfig
from training.workspace import Workspace

ABLATIONS = {
    "no-morphology": Variant(morphology_weight=0),
    **{f"lambda-{weight:g}": Variant(morphology_weight=weight) for weight in (0.2, 0.5, 1, 2)},
    "resnet18": Variant("resnet18"),
    "resnet34": Variant("resnet34"),
}
_SIMULATION_SEED = 10**6 + 1


def run_ablations(
    workspace: Workspace,
    names: list[str],
    field_count: int,
    config: runner.TrainingConfig,
    device_config: DeviceConfig,
    base: Bundle | None = None,
) -> dict[str, Table]:
    """Train or resume each ablation on the same batches, and score it with the shipped bundle's other networks."""
    if unknown_names := set(names) - set(ABLATIONS):
        raise SmearscopeError(f"unknown ablation {unknown_names.pop()!r}; expected one of {', '.join(ABLATIONS)}")
    directory = workspace.run / "cache" / "ablation"
    write_fields(directory / "simulated", field_count, _SIMULATION_SEED, ("val",))
    simulated_images = read_split(directory, "val")
    real_images = [
        image for image in read_split(workspace.data, "val") if len(image.labels.select_confirmed(*KINETOPLASTIDS))
    ]
    tables: dict[str, Table] = {
        "Detection, real validation images": {},
        "Detection, simulated": {},
        "Attributes, simulated": {},
    }
    for name in names or ABLATIONS:
        trial = replace(workspace, trial=name)
        runner.start_or_resume_training("detector", trial, ABLATIONS[name], config, device_config, base)
        bundle, checkpoint = assemble_bundle(trial, Bundle.read()), read_checkpoint(trial, "detector")
        # Remove the ROI classifier, whose outputs would replace those of the detector under test.
        del bundle.onnx["kinetoplastids"]
        analyzer = Analyzer(bundle)
        sample_count: dict[str, Any] = {"training_samples": f"{count_training_samples(checkpoint):,}"}
        for table, images in zip(tables.values(), (real_images, simulated_images), strict=False):
            detection_scores = score_detection(predict_fields(analyzer, images), with_intervals=False)
            table[name] = sample_count | detection_scores.get("mean", {})
        if ABLATIONS[name].morphology_weight:
            attributes = score_balanced_set(analyzer, "val", field_count)
            row = {attribute: scores["accuracy"] for attribute, scores in attributes.items()}
            tables["Attributes, simulated"][name] = {
                "parasites": max((scores["parasites"] for scores in attributes.values()), default=0)
            } | row
    return tables
