"""Composite fields of each preparation.

Every preparation mixes real and drawn backgrounds with real and drawn objects, so that neither predicts the class.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from models.preprocess.cell_crops import CELL_DIAMETER
from models.preprocess.stain import to_density
from models.taxonomy import Preparation
from models.types import Array
from training.datasets.field_patches import Patch
from training.simulator import blood, culture, scenes, thick, tissue, tissue_components
from training.simulator.amastigotes import AmastigoteStyle, draw_amastigote
from training.simulator.canvas import Canvas, Dye, sample_log_uniform, sample_palette
from training.simulator.fields import SimulatedField, render_photo
from training.simulator.kinetoplastids import PROMASTIGOTE, T_BRUCEI, T_CRUZI, draw_flagellate

COMPOSITE_SIZE = 560


@dataclass(frozen=True)
class PatchBank:
    white_cells: list[Patch]
    nuclei: list[Patch]
    promastigotes: list[Patch]
    thick_film_parasites: list[Patch]


def compose_field(
    rng: Generator, preparation: Preparation, background: Array | None, bank: PatchBank
) -> SimulatedField:
    """`background` is a flattened crop: of a thick film for `thick`, and otherwise of a thin film."""
    dimensions = COMPOSITE_SIZE, COMPOSITE_SIZE, CELL_DIAMETER
    if preparation == "tissue" and background is None and rng.random() < 0.6:
        return tissue.simulate_tissue_field(rng, tissue.sample_tissue_config(rng, *dimensions, rng.random() < 0.8))
    if preparation == "culture" and rng.random() < 0.35:
        return culture.simulate_culture_field(rng, culture.sample_culture_config(rng, *dimensions))
    density = np.zeros((COMPOSITE_SIZE, COMPOSITE_SIZE, 3), np.float32)
    if background is not None:
        density += to_density(background)
    palette = sample_palette(rng, sample_log_uniform(rng, 0.1, 0.5))
    canvas = Canvas(density, CELL_DIAMETER, palette, sample_log_uniform(rng, 0.07, 0.2))
    _COMPOSERS[preparation](rng, canvas, background is not None, bank)
    return SimulatedField(render_photo(rng, density), canvas.annotations)


def _compose_thin(rng: Generator, canvas: Canvas, has_background: bool, bank: PatchBank) -> None:
    if not has_background:
        # Sparse, darkly stained red cells are the ones that resemble a thick film's nuclei.
        canvas.palette[Dye.HAEMOGLOBIN] *= rng.choice([1, rng.uniform(1, 4)])
        coverage = sample_log_uniform(rng, 0.06, 0.6)
        infected_count = round(coverage * rng.choice([0, 10, 50]))
        scenes.add_red_cells(rng, canvas, coverage, rng.uniform(0.7, 1.05), infected_count, None)
    if rng.random() < 0.3:
        _add_film(rng, canvas, sample_log_uniform(rng, 0.01, 0.06))
    (tissue.add_debris if rng.random() < 0.25 else scenes.add_clutter)(rng, canvas, int(sample_log_uniform(rng, 2, 40)))
    for xy in rng.uniform(0, canvas.size, (rng.integers(0, 5), 2)):
        _add_white_cell(rng, canvas, xy, bank)
    if rng.random() < 0.35:
        scenes.add_flagellates(rng, canvas, (T_CRUZI, T_BRUCEI)[rng.integers(2)], int(sample_log_uniform(rng, 1, 25)))


def _compose_thick(rng: Generator, canvas: Canvas, has_background: bool, bank: PatchBank) -> None:
    if has_background:
        # A thinner or better dehaemoglobinized film keeps its objects and loses its clouds.
        clouds = cv2.medianBlur(cv2.resize(canvas.density, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA), 5)
        clouds = cv2.resize(np.minimum(clouds, np.percentile(clouds, 90)), canvas.density.shape[1::-1])
        canvas.density -= rng.uniform(0.5, 1) * clouds
        canvas.density *= np.interp(canvas.density[..., 1], (0.15, 0.5), (rng.uniform(0.2, 1), 1))[..., None]
    if not has_background or rng.random() < 0.4:
        thick.add_lysed_background(rng, canvas, sample_log_uniform(rng, 0.015, 0.35))
    if rng.random() < 0.2:
        tissue.add_protein_film(rng, canvas, sample_log_uniform(rng, 0.01, 0.15))
        tissue.add_debris(rng, canvas, int(rng.integers(0, 10)))
    white_cell_count = int(sample_log_uniform(rng, 1, 9)) - int(rng.integers(2))
    real_count = int(rng.binomial(white_cell_count, 0.4)) if bank.nuclei else 0
    thick.add_thick_film_objects(rng, canvas, white_cell_count - real_count)
    for xy in rng.uniform(0, canvas.size, (real_count, 2)):
        _choose_patch(rng, bank.nuclei).paste(rng, canvas, xy, rng.uniform(0.6, 0.9), "white_cell")
    if bank.thick_film_parasites and rng.random() < 0.3:
        for xy in rng.uniform(0, canvas.size, (int(sample_log_uniform(rng, 2, 60)), 2)):
            _choose_patch(rng, bank.thick_film_parasites).paste(rng, canvas, xy, rng.uniform(0.8, 1.3), "plasmodium")


def _compose_tissue(rng: Generator, canvas: Canvas, has_background: bool, bank: PatchBank) -> None:
    scale = canvas.pixels_per_micron
    if has_background:
        canvas.density *= rng.uniform(0.4, 1)
    elif rng.random() < 0.6:
        coverage = sample_log_uniform(rng, 0.01, 0.15)
        scenes.add_red_cells(rng, canvas, coverage, 0.8, 0, None)
    if rng.random() < 0.6:
        _add_film(rng, canvas, sample_log_uniform(rng, 0.01, 0.15))
    chromatin, style = sample_log_uniform(rng, 0.6, 1.5), AmastigoteStyle.sample(rng)
    is_infected, real_fraction, torn_fraction = rng.random() < 0.75, rng.choice([0, 0.5, 0.9]), rng.uniform(0, 0.6)
    for center in rng.uniform(0.15, 0.85, (rng.integers(2, 6), 2)) * canvas.size:
        spread = rng.uniform(1, 2.2) * canvas.cell_diameter
        for xy in rng.normal(center, spread, (rng.integers(3, 10), 2)):
            if rng.random() < torn_fraction:
                canvas.paste(tissue_components.draw_torn_nucleus(rng, scale, chromatin), xy)
            elif bank.nuclei and rng.random() < real_fraction:
                patch = _choose_patch(rng, bank.nuclei if rng.random() < 0.5 else bank.white_cells)
                patch.paste(rng, canvas, xy, rng.uniform(0.85, 1.25), "white_cell")
            else:
                canvas.paste(tissue_components.draw_host_cell(rng, scale, rng.uniform(8, 18), chromatin)[0], xy)
        if rng.random() < 0.7:
            macrophage, offsets = tissue_components.draw_host_cell(rng, scale, rng.uniform(14, 28), chromatin)
            canvas.paste(macrophage, center)
            for offset in offsets[: int(sample_log_uniform(rng, 2, 20)) * is_infected]:
                canvas.paste(draw_amastigote(rng, scale, style=style), center + offset * scale)
        for xy in rng.normal(center, spread, (int(sample_log_uniform(rng, 1, 25)) * is_infected, 2)):
            canvas.paste(draw_amastigote(rng, scale, style=style), xy)
    tissue.add_debris(rng, canvas, int(rng.integers(0, 40)))


def _compose_culture(rng: Generator, canvas: Canvas, has_background: bool, bank: PatchBank) -> None:
    if rng.random() < 0.5:
        _add_film(rng, canvas, sample_log_uniform(rng, 0.005, 0.08))
    scenes.add_clutter(rng, canvas, int(sample_log_uniform(rng, 1, 10)) - 1)
    is_real, size_factor = bank.promastigotes and rng.random() < 0.55, rng.uniform(0.85, 1.15)
    for xy in rng.uniform(0, canvas.size, (int(sample_log_uniform(rng, 2, 60)), 2)):
        if is_real:
            _choose_patch(rng, bank.promastigotes).paste(rng, canvas, xy, size_factor, "leishmania")
        else:
            canvas.paste(draw_flagellate(rng, PROMASTIGOTE, canvas.pixels_per_micron), xy)


def _add_film(rng: Generator, canvas: Canvas, strength: float) -> None:
    (thick.add_lysed_background if rng.random() < 0.6 else tissue.add_protein_film)(rng, canvas, strength)


def _add_white_cell(rng: Generator, canvas: Canvas, xy: Array, bank: PatchBank) -> None:
    if bank.white_cells and rng.random() < 0.5:
        _choose_patch(rng, bank.white_cells).paste(rng, canvas, xy, rng.uniform(0.85, 1.15), "white_cell")
    else:
        canvas.paste(blood.draw_white_cell(rng, canvas.pixels_per_micron), xy)


def _choose_patch(rng: Generator, patches: list[Patch]) -> Patch:
    return patches[rng.integers(len(patches))]


_COMPOSERS: dict[Preparation, Callable[[Generator, Canvas, bool, PatchBank], None]] = {
    "thin": _compose_thin,
    "thick": _compose_thick,
    "tissue": _compose_tissue,
    "culture": _compose_culture,
}
