"""Figures that explain a cell's malaria score: Grad-CAM and SHAP from Captum, and feature maps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from captum.attr import GradientShap, LayerActivation, LayerGradCam
from matplotlib.figure import Figure
from torch import Tensor, nn

from models.analyzer import Analyzer
from models.box_ops import get_box_centers
from models.bundle.loader import Bundle
from models.errors import SmearscopeError
from models.images.decoding import DecodedImage, decode_image
from models.predictors.cutouts import CUTOUT_ZERO, PAPER_SIZE, prepare_cutout
from models.preprocess.cell_crops import CELL_DIAMETER, CROP_SIZE, crop_cells
from models.preprocess.stain import MALARIA_STAIN_STRENGTH, normalize_stain
from models.timings import StageTimer
from models.types import Array
from training.checkpoints import build_network
from training.stored_networks import read_stored_network
from training.tasks.base import Task

_SHAP_SAMPLE_COUNT = 64
_FEATURE_MAP_COUNT = 6
_BASELINE_CELL_COUNT = 32
_UNIT_EXTENT = (0, 1, 0, 1)


@dataclass(frozen=True)
class _Cell:
    display_image: Array
    input_pixels: Array
    baselines: Array
    """The network inputs that SHAP compares `input_pixels` with."""


def explain_field(image_path: Path, output_directory: Path, bundle: Bundle, max_cells: int) -> list[Path]:
    """Write a figure for each highest-scoring flagged cell. The baselines are the red cells farthest from any flag."""
    data, analyzer = image_path.read_bytes(), Analyzer(bundle)
    result = analyzer.analyze(data, str(image_path))
    if not result.red_cells:
        raise SmearscopeError(f"{image_path}: {result.rejection_reason or 'the field has no red cells'}")
    flagged = filter(result.calibration.is_above_threshold, result.candidates)
    crop_boxes = [cell.heat_map.box for cell in sorted(flagged, key=lambda cell: -cell.confidence) if cell.heat_map]
    if not crop_boxes:
        return []
    centers, red_cell_centers = (get_box_centers(np.array(boxes)) for boxes in (crop_boxes, result.red_cell_boxes))
    distances = np.linalg.norm(red_cell_centers[:, None] - centers, axis=2).min(axis=1)
    centers, baseline_centers = centers[:max_cells], red_cell_centers[np.argsort(-distances)[:_BASELINE_CELL_COUNT]]
    inputs = _crop_network_inputs(analyzer, decode_image(data, str(image_path)), np.vstack([centers, baseline_centers]))
    crops, baselines = np.split(inputs, [len(centers)])
    network = build_network("malaria", read_stored_network(bundle, "malaria"))
    paths = [output_directory / f"{image_path.stem}-x{x:.0f}-y{y:.0f}.png" for x, y in centers]
    for crop, path in zip(crops, paths, strict=True):
        _write_figure(network, _Cell(crop, crop, baselines), path)
    return paths


def _crop_network_inputs(analyzer: Analyzer, rgb: Array, centers: Array) -> Array:
    """Preprocess a thin film for the malaria classifier, and crop it at `centers`, in image coordinates."""
    decoded_image = DecodedImage(rgb, rgb.shape[1], rgb.shape[0])
    field_of_view, classification = analyzer.classify_field(decoded_image, None, None, StageTimer())
    scale = CELL_DIAMETER / classification.cell_diameter
    image = normalize_stain(
        field_of_view.correct_illumination(scale), classification.cell_density, MALARIA_STAIN_STRENGTH
    )
    return crop_cells(image, (centers - field_of_view.origin) * scale, CROP_SIZE)


def explain_cutout(image_path: Path, output_directory: Path, task: Task, network: nn.Module) -> Path:
    """Write a figure for a cut-out cell. The baseline is the same cell filled with its median color."""
    rgb = decode_image(image_path.read_bytes(), str(image_path))
    pixels = prepare_cutout(rgb, task.input_shape[0])
    baseline = pixels.copy()
    if len(pixels) == PAPER_SIZE:
        mask = pixels.max(axis=2) > pixels.max() / 3
        baseline[mask] = np.median(pixels[mask], axis=0)
    else:
        baseline[..., :3] = CUTOUT_ZERO
    path = output_directory / f"{image_path.stem}.png"
    if path.resolve() == image_path.resolve():
        raise SmearscopeError(f"the figure would overwrite {image_path}: choose another output directory")
    _write_figure(network, _Cell(rgb, pixels, baseline[None]), path)
    return path


def compute_grad_cam(network: nn.Module, pixels: Tensor) -> Array:
    grad_cam = LayerGradCam(network, _get_explained_layer(network))
    return grad_cam.attribute(pixels, target=0, relu_attributions=True)[:, 0].detach().numpy()


def _get_explained_layer(network: nn.Module) -> nn.Module:
    return network.get_submodule(str(network.explained_layer))


def _write_figure(network: nn.Module, cell: _Cell, path: Path) -> None:
    torch.manual_seed(0)
    pixels, baselines = torch.from_numpy(cell.input_pixels[None]).float(), torch.from_numpy(cell.baselines).float()
    shap = GradientShap(network).attribute(pixels, baselines, _SHAP_SAMPLE_COUNT, target=0)
    shap = shap[0].sum(dim=2).detach().numpy()
    features = LayerActivation(network, _get_explained_layer(network)).attribute(pixels)[0]
    channels = features.flatten(1).std(dim=1).argsort(descending=True)[:_FEATURE_MAP_COUNT].tolist()

    figure = Figure((9, 6.4), layout="constrained")
    layout: Any = [["cell"] * 2 + ["cam"] * 2 + ["shap"] * 2] * 2 + [list(map(str, channels))]
    axes = figure.subplot_mosaic(layout)
    for name, title in (("cell", "Cell"), ("cam", "Grad-CAM")):
        axes[name].imshow(cell.display_image, extent=_UNIT_EXTENT)
        axes[name].set_title(title)
    axes["cam"].imshow(compute_grad_cam(network, pixels)[0], alpha=0.55, interpolation="bicubic", extent=_UNIT_EXTENT)
    axes["shap"].imshow(shap, cmap="RdBu_r", vmin=-np.abs(shap).max(), vmax=np.abs(shap).max())
    axes["shap"].set_title("SHAP (red raises the score)")
    for channel in channels:
        axes[str(channel)].imshow(features[channel].detach().numpy(), cmap="gray")
        axes[str(channel)].set_title(f"Feature {channel}")
    for panel in axes.values():
        panel.set_axis_off()
    figure.suptitle(f"{path.stem}: score {network(pixels)[0, 0].sigmoid().item():.3f}", parse_math=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
