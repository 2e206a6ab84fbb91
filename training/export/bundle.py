"""Builds a calibrated bundle from a run's checkpoints."""

from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from multiprocessing import get_context

import torch
from tqdm import tqdm

from models.bundle.loader import Bundle, compute_sha256
from models.bundle.manifest import ANALYZED_PREPARATIONS, REQUIRED_NETWORKS, ClassLists, Manifest
from models.bundle.parameters import Parameters, ScreeningStage
from models.errors import SmearscopeError
from models.runtime.threads import count_usable_cores
from training.checkpoints import load_trained_network, to_safetensors
from training.datasets.coco import find_sources
from training.export.calibration import SCREENING_NETWORKS, UNCALIBRATED, fit_calibration, fit_parameters
from training.export.int8_examples import make_batches, record_examples
from training.export.onnx_conversion import to_onnx
from training.export.provenance import describe_base_network, describe_checkpoint, describe_data
from training.export.quantization import make_int8_copy
from training.export.validation import ValidationSet
from training.tasks.base import Variant
from training.tasks.registry import TASKS
from training.workspace import Workspace

_NETWORKS_BY_CLASS_LIST = {
    "blood_cells": {"detector"},
    "kinetoplastids": {"detector", "kinetoplastids"},
    "attributes": {"detector", "kinetoplastids"},
    "stages": {"malaria"},
    "plasmodia": {"malaria"},
}
_INITIAL_SCREENING_THRESHOLD = 0.02
_INITIAL_STAGE_THRESHOLD = _INITIAL_BOX_WEIGHT = 0.5


def export_bundle(workspace: Workspace, base: Bundle | None = None, without: Collection[str] = ()) -> Bundle:
    """Copy from `base` each network that the run did not train.

    Nothing is fitted to the sources in `without`, or to a source that a network of the run was trained without.
    """
    if unknown_sources := set(without) - set(find_sources(workspace.data)):
        raise SmearscopeError(f"{workspace.data} has no source {unknown_sources.pop()} to exclude")
    bundle = assemble_bundle(workspace, base)
    manifest = bundle.manifest
    trained = {name: entry for name, entry in manifest.training["networks"].items() if "copied_from" not in entry}
    validation = ValidationSet(workspace, set(without).union(*(entry["without"] for entry in trained.values())))
    _add_int8_copies(bundle, {name: entry["preset"] for name, entry in trained.items()}, validation)
    fit_parameters(bundle, validation, set(trained))
    manifest.calibration = fit_calibration(bundle, validation, set(trained), base)
    manifest.training |= describe_data(validation, trained)
    return bundle


def assemble_bundle(workspace: Workspace, base: Bundle | None) -> Bundle:
    """Return the networks, checked against torch, with initial parameters, no calibration and no new int8 copies."""
    trained_names, copied_names = _select_networks(workspace, base)
    provenance = {name: describe_checkpoint(workspace, name) for name in trained_names}
    classes = _get_class_lists(set(trained_names), base)
    onnx, trainable, int8 = {}, {}, {}
    if base:
        provenance |= {name: describe_base_network(base, name) for name in copied_names}
        onnx, trainable, int8 = (
            {name: files[name] for name in copied_names if name in files}
            for files in (base.onnx, base.trainable, base.int8)
        )
    # torch.export is single-threaded Python.
    with ProcessPoolExecutor(count_usable_cores(), get_context("spawn"), torch.set_num_threads, (1,)) as executor:
        converted = executor.map(partial(_convert_network, workspace), trained_names)
        for name, files in zip(trained_names, tqdm(converted, "converting", len(trained_names)), strict=True):
            onnx[name], trainable[name] = files
    trainable.pop("cutouts", None)
    manifest = Manifest(
        format=3,
        export_date=f"{datetime.now(UTC):%Y%m%d}",
        sha256=_hash_files(onnx),
        int8_sha256=_hash_files(int8),
        trainable_sha256=_hash_files(trainable),
        classes=classes,
        parameters=_make_initial_parameters((base or Bundle.read()).manifest.parameters, classes, set(onnx)),
        calibration=dict.fromkeys(ANALYZED_PREPARATIONS, UNCALIBRATED),
        training={"networks": provenance},
    )
    return Bundle(manifest, onnx, trainable, int8)


def _select_networks(workspace: Workspace, base: Bundle | None) -> tuple[list[str], list[str]]:
    """Return the networks to convert from checkpoints, and those to copy from `base`."""
    required_names = (*REQUIRED_NETWORKS, SCREENING_NETWORKS[0])
    trained_names = [
        name
        for name in dict.fromkeys((*required_names, *SCREENING_NETWORKS))
        if workspace.get_checkpoint_path(name).exists() or (base is None and name in required_names)
    ]
    if base is None:
        return trained_names, []
    # A run that trains the classifier and a screening network has its own cascade, without the base's other stages.
    has_own_cascade = {"malaria", SCREENING_NETWORKS[0]} <= set(trained_names)
    skipped_names = {*trained_names, *(SCREENING_NETWORKS if has_own_cascade else ())}
    return trained_names, [name for name in base.onnx if name not in skipped_names]


def _convert_network(workspace: Workspace, name: str) -> tuple[bytes, bytes]:
    """Return the network as ONNX and as safetensors."""
    task, network = load_trained_network(workspace, name)
    model = to_onnx(task, network)
    return model, to_safetensors(network)


def _get_class_lists(trained_names: set[str], base: Bundle | None) -> ClassLists:
    """A trained network has the taxonomy's classes, and a copied one has those of `base`."""
    classes = ClassLists.from_taxonomy()
    if base is None:
        return classes
    for list_name, networks in _NETWORKS_BY_CLASS_LIST.items():
        base_classes = getattr(base.manifest.classes, list_name)
        if networks.isdisjoint(trained_names):
            setattr(classes, list_name, base_classes)
        elif (copied_names := networks - trained_names) and base_classes != getattr(classes, list_name):
            raise SmearscopeError(
                f"the base bundle has other {list_name} than this release: train `{copied_names.pop()}` as well"
            )
    return classes


def _make_initial_parameters(source: Parameters, classes: ClassLists, network_names: set[str]) -> Parameters:
    """Adapt a copy of `source` to a bundle's classes and screening networks."""
    parameters = source.model_copy(deep=True)
    thresholds = {stage.network: stage.score_threshold for stage in source.screening}
    parameters.screening = [
        ScreeningStage(network=name, score_threshold=thresholds.get(name, _INITIAL_SCREENING_THRESHOLD))
        for name in SCREENING_NETWORKS
        if name in network_names
    ]
    for stage in classes.stages:
        parameters.malaria.stage_thresholds.setdefault(stage, _INITIAL_STAGE_THRESHOLD)
    for organism in classes.kinetoplastids:
        parameters.kinetoplastids.detector_box_weights.setdefault(organism, _INITIAL_BOX_WEIGHT)
    return parameters


def _add_int8_copies(bundle: Bundle, presets: dict[str, str], validation: ValidationSet) -> None:
    tasks = [task for name, preset in presets.items() if (task := TASKS[name](Variant(preset))).is_quantized]
    if not tasks:
        return
    examples = record_examples(replace(bundle, int8={}), validation.real_images + validation.simulated_images)
    for task in tqdm(tasks, "quantizing"):
        batches = make_batches(examples[task.name], not task.side_multiple) if examples[task.name] else []
        if int8_model := make_int8_copy(bundle.onnx[task.name], batches):
            bundle.int8[task.name] = int8_model
        else:
            tqdm.write(f"{task.name} is not shown to be accurate in int8, so a CPU will run it in float32, more slowly")
    bundle.manifest.int8_sha256 = _hash_files(bundle.int8)


def _hash_files(files: dict[str, bytes]) -> dict[str, str]:
    return {name: compute_sha256(data) for name, data in files.items()}
