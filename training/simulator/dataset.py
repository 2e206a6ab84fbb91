"""Writes fully simulated fields in the layout of the real data, to train, test or evaluate without it."""

import csv
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from tqdm import tqdm

from training.datasets.coco import Entry, write_source
from training.datasets.labels import CATEGORIES, Annotation
from training.simulator import blood
from training.simulator.canvas import Canvas, sample_log_uniform, sample_palette
from training.simulator.fields import FieldConfig, render_photo, simulate_field
from training.simulator.plasmodium import Infection, draw_infection

_SPLITS = ("train", "val", "test")
_WIDTH, _HEIGHT = 800, 600
_CUTOUT_SIDE, _CUTOUT_DIAMETER = 150, 122


def write_dataset(output_directory: Path, fields_per_split: int, seed: int) -> None:
    write_fields(output_directory / "simulated-fields", fields_per_split, seed)
    _write_cutouts(output_directory / "nih-cells", 4 * fields_per_split, seed)


def simulate_cutout(rng: Generator, infected: bool) -> Image.Image:
    density = np.zeros((_CUTOUT_SIDE, _CUTOUT_SIDE, 3), np.float32)
    canvas = Canvas(density, _CUTOUT_DIAMETER, sample_palette(rng, 0.15), blur_microns=0.15)
    style = replace(blood.RedCellStyle.sample(rng), pallor=0.2, rim=0)
    canvas.paste(blood.draw_red_cell(rng, style, canvas.pixels_per_micron), canvas.size / 2)
    inside = cv2.erode((density[..., 1] > 0.05).astype(np.uint8), np.ones((3, 3), np.uint8))
    if infected:
        draw_infection(rng, canvas, canvas.size / 2, Infection("falciparum", "ring", 1))
    return Image.fromarray(render_photo(rng, density) * inside[..., None])


def write_fields(output_directory: Path, count: int, seed: int, splits: tuple[str, ...] = _SPLITS) -> None:
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    entries: list[Entry] = []
    for index in tqdm(range(count * len(splits)), "simulating"):
        # The leading 2 keeps these seeds distinct from those of the training backgrounds.
        rng = np.random.default_rng([2, seed, index])
        field, name = simulate_field(rng, _sample_field_config(rng)), f"images/{index:04}.jpg"
        Image.fromarray(field.rgb).save(output_directory / name, quality=90)
        image = {"file_name": name, "width": _WIDTH, "height": _HEIGHT, "split": splits[index % len(splits)]}
        entries.append((image, list(filter(_is_centered_in_image, field.annotations))))
    write_source(output_directory, entries, set(CATEGORIES) - {"plasmodium"})


def _sample_field_config(rng: Generator) -> FieldConfig:
    return FieldConfig(
        width=_WIDTH,
        height=_HEIGHT,
        cell_diameter=rng.uniform(36, 64),
        coverage=rng.uniform(0.2, 0.55),
        spacing=rng.uniform(0.75, 1.1),
        cell_strength=sample_log_uniform(rng, 0.12, 0.5),
        blur_microns=sample_log_uniform(rng, 0.1, 0.22),
        white_cells=rng.poisson(0.5),
        infected_cells=rng.poisson(2),
        t_cruzi=rng.poisson(0.7),
        t_brucei=rng.poisson(0.7),
        promastigotes=rng.poisson(0.3),
        macrophages=int(rng.random() < 0.25),
        amastigotes_each=int(rng.integers(1, 6)),
    )


def _is_centered_in_image(annotation: Annotation) -> bool:
    x0, y0, x1, y1 = annotation.xyxy
    return 0 <= (x0 + x1) / 2 < _WIDTH and 0 <= (y0 + y1) / 2 < _HEIGHT


def _write_cutouts(output_directory: Path, count: int, seed: int) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    with (output_directory / "index.csv").open("w", newline="") as index_file:
        writer = csv.writer(index_file)
        writer.writerow(["file", "label", "patient", "split", "disputed"])
        for index in range(count * len(_SPLITS)):
            infected, name = index % 2 == 0, f"{index:04}.png"
            simulate_cutout(np.random.default_rng([3, seed, index]), infected).save(output_directory / name)
            label = "parasitized" if infected else "uninfected"
            writer.writerow([name, label, f"simulated-{index // 2}", _SPLITS[index % 3], 0])
