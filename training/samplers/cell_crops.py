"""Crops for the malaria classifiers: real cells, and healthy cells with a pasted parasite or distractor."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from models.box_ops import get_box_centers, get_box_sizes, make_boxes
from models.preprocess.cell_crops import CELL_DIAMETER, CROP_SIZE
from models.preprocess.stain import MALARIA_STAIN_STRENGTH, to_density
from models.taxonomy import PLASMODIA, RED_CELL_MICRONS, STAGES
from models.types import Array
from training.datasets.cell_patches import CellPatch
from training.datasets.labels import UNKNOWN
from training.datasets.nih_patches import NIH_CELL_STRENGTH, NihPatches
from training.samplers.cell_pools import Cell, CellPools
from training.simulator import artefacts, blood, contaminants, plasmodium_variants
from training.simulator.amastigotes import draw_amastigote
from training.simulator.canvas import Canvas, Dye, Sprite, estimate_stain_strength, sample_log_uniform, sample_palette
from training.simulator.kinetoplastids import T_BRUCEI, T_CRUZI, draw_flagellate
from training.simulator.plasmodium import Infection, draw_infection, draw_stippling
from training.transforms import augmentation
from training.transforms.copy_paste import extract_parasite_patch

_CENTER = np.full(2, CROP_SIZE / 2)
_FALCIPARUM_RING = STAGES.index("ring"), PLASMODIA.index("falciparum")
_RADIUS = np.hypot(*(np.indices((CROP_SIZE, CROP_SIZE), np.float32) + 0.5 - CROP_SIZE / 2))[..., None]
_HOST_MASK = ((0.62 * CELL_DIAMETER - _RADIUS) / 3).clip(0, 1)
_DRAWN_CLASS_WEIGHTS = np.array([[8, 3, 2, 13], [7, 6, 5, 6], [5, 5, 4, 5], [4, 8, 6, 7]])
"""By species (rows) and stage (columns). Real crescents, and real gametocytes of any species, are scarce."""
_DISTRACTORS: tuple[Callable[[Generator, float], Sprite], ...] = (
    *[blood.draw_platelet] * 5,
    *[contaminants.draw_bacteria] * 4,
    *[artefacts.draw_precipitate] * 3,
    *[artefacts.draw_refractile] * 2,
    artefacts.draw_speck,
    *[contaminants.draw_dust] * 2,
    *[contaminants.draw_scratch] * 2,
    artefacts.draw_fibre,
    artefacts.draw_smudge,
    artefacts.draw_platelet_clump,
    artefacts.draw_pappenheimer_bodies,
    artefacts.draw_pyknotic_nucleus,
    blood.draw_white_cell,
    lambda rng, scale: draw_flagellate(rng, (T_CRUZI, T_BRUCEI)[rng.integers(2)], scale),
)


@dataclass
class Crop:
    density: Array
    cell_density: Array
    infected: bool = False
    stage: int = UNKNOWN
    species: int = UNKNOWN
    may_be_mislabelled: bool = False
    parasite_boxes: list[Array] = field(default_factory=list)
    """Empty if they are not known."""
    max_blur: float = 1.9

    @property
    def cell_strength(self) -> float:
        return max(float(self.cell_density.mean()), 0.06)

    def mark_infected(self, stage: int, species: int) -> None:
        self.infected, self.stage, self.species = True, stage, species

    def make_canvas(self, rng: Generator) -> Canvas:
        palette = sample_palette(rng, self.cell_strength)
        if rng.random() < 0.25:
            # Some stains give chromatin the cytoplasm's blue, or leave both nearly grey.
            palette[Dye.CHROMATIN] = palette[Dye.CYTOPLASM] * rng.uniform(0.9, 1.3)
            stained = palette[Dye.CYTOPLASM : Dye.CHROMATIN + 1]
            stained += rng.uniform(0, 0.6) * (stained.mean(axis=1, keepdims=True) - stained)
        return Canvas(self.density, CELL_DIAMETER, palette, sample_log_uniform(rng, 0.07, 0.22))

    def render_input(self, rng: Generator) -> Array:
        density, cell_density = augmentation.recolor_cells(rng, self.density, self.cell_density)
        return augmentation.make_network_input(rng, density, cell_density, self.max_blur, MALARIA_STAIN_STRENGTH)


class CropSampler:
    def __init__(self, pools: CellPools, nih: NihPatches | None, patches: list[CellPatch], debris: Array) -> None:
        self._pools, self._debris = pools, debris
        extracted = (
            cell.parasite and extract_parasite_patch(cell.field, cell.parasite) for cell in pools.infected.cells
        )
        self._parasites = [patch for patch in extracted if patch]
        self._parasite_weights = _balance_classes([(patch.species, patch.stage) for patch in self._parasites], 0.7)
        patch_weights = _balance_classes([(patch.source, patch.stage) for patch in patches], 0.45)
        generators: list[tuple[Callable[[Generator], Crop], float]] = [
            (self._sample_healthy, 0.32),
            (self._sample_infected, 0.21 * bool(pools.infected.cells)),
            (partial(self._paste_cell_patch, patches, patch_weights), 0.09 * bool(patches)),
            (self._paste_parasite, 0.04 * bool(self._parasites)),
            (self._draw_parasite, 0.12),
            (self._draw_thin_ring, 0.025),
            (self._sample_with_distractor, 0.12),
        ]
        if nih:
            generators += [(partial(self._paste_cutout, nih), 0.07), (partial(self._paste_spot, nih), 0.035)]
        self._generators, weights = zip(*generators, strict=True)
        self._cumulative_weights = np.cumsum(weights)

    def __call__(self, rng: Generator) -> Crop:
        crop = self._generators[_sample_index(rng, self._cumulative_weights)](rng)
        if crop.infected and rng.random() < 0.07:
            self._add_distractor(rng, crop, 0.35)
        return crop

    def _sample_host(self, rng: Generator, zoom: float = 1, elongation: float = 1) -> Crop:
        return _crop_cell(rng, self._pools.hosts.sample(rng), zoom, elongation)

    def _sample_healthy(self, rng: Generator) -> Crop:
        crop = _crop_cell(rng, cell := self._pools.healthy.sample(rng), _sample_healthy_zoom(rng))
        crop.may_be_mislabelled = cell.may_be_mislabelled
        return crop

    def _sample_infected(self, rng: Generator) -> Crop:
        crop = _crop_cell(rng, cell := self._pools.infected.sample(rng))
        assert cell.parasite is not None
        crop.mark_infected(int(cell.parasite.stage[0]), int(cell.parasite.species[0]))
        crop.may_be_mislabelled = cell.may_be_mislabelled
        return crop

    def _paste_cell_patch(self, patches: list[CellPatch], cumulative_weights: Array, rng: Generator) -> Crop:
        """Healthy and infected patches are pasted alike, so that the seam carries no information."""
        crop, patch = self._sample_host(rng), patches[_sample_index(rng, cumulative_weights)]
        zoom = np.exp(rng.normal(0, 0.06)) * (1 if patch.infected else _sample_healthy_zoom(rng, 0.35))
        warped = augmentation.warp_patch(rng, patch.density, _sample_position(rng, 0, 0.07), CROP_SIZE, zoom)
        background = augmentation.replace_cell_color(crop.density, crop.cell_density, patch.cell_density, np.eye(3))
        alpha = warped[..., 3:]
        crop = Crop(background * (1 - np.maximum(alpha, _HOST_MASK)) + alpha * warped[..., :3], patch.cell_density)
        if patch.infected:
            crop.mark_infected(patch.stage, patch.species)
        crop.may_be_mislabelled = True
        return crop

    def _paste_parasite(self, rng: Generator) -> Crop:
        parasite = self._parasites[_sample_index(rng, self._parasite_weights)]
        enlarges_host = parasite.species in (PLASMODIA.index("vivax"), PLASMODIA.index("ovale"))
        crop = self._sample_host(rng, zoom := rng.uniform(1.1, 1.35) if enlarges_host else 1)
        xy = _sample_position(rng, 0, max(0.02, 0.5 * zoom - parasite.width / CELL_DIAMETER / 2))
        patch = parasite.residual * estimate_stain_strength(crop.cell_strength) * sample_log_uniform(rng, 0.55, 1.15)
        patch = np.maximum(patch, -0.5 * crop.cell_density)
        crop.density += augmentation.warp_patch(rng, patch, xy, CROP_SIZE, sample_log_uniform(rng, 0.85, 1.12))
        crop.mark_infected(parasite.stage, parasite.species)
        crop.parasite_boxes = list(make_boxes(xy[None], parasite.width))
        return crop

    def _draw_parasite(self, rng: Generator) -> Crop:
        species, stage = np.unravel_index(_sample_index(rng, _DRAWN_CLASS_WEIGHTS.cumsum()), _DRAWN_CLASS_WEIGHTS.shape)
        infection = Infection.sample(rng, PLASMODIA[species], STAGES[stage])
        crop = self._sample_host(rng, infection.enlargement, rng.uniform(1, 1.3) if infection.species == "ovale" else 1)
        canvas = crop.make_canvas(rng)
        if infection.hides_host:
            crop.density *= 1 - _HOST_MASK
        elif rng.random() < (0.15 if infection.species == "falciparum" else 0.6):
            canvas.paste(plasmodium_variants.draw_host_changes(rng, canvas.pixels_per_micron, infection), _CENTER)
        crop.parasite_boxes = draw_infection(rng, canvas, _CENTER, infection)
        if infection.stage != "ring" and infection.species != "falciparum" and rng.random() < 0.6:
            box = crop.parasite_boxes[0][None]
            width = (
                get_box_sizes(box).min() / canvas.pixels_per_micron * (0.4 if infection.stage == "schizont" else 0.8)
            )
            pigment = plasmodium_variants.draw_fine_pigment(rng, canvas.pixels_per_micron, width)
            canvas.paste(pigment, get_box_centers(box)[0])
        crop.mark_infected(STAGES.index(infection.stage), PLASMODIA.index(infection.species))
        return crop

    def _draw_thin_ring(self, rng: Generator) -> Crop:
        crop = self._sample_host(rng)
        canvas = crop.make_canvas(rng)
        xy = _sample_position(rng, 0.38 if rng.random() < 0.4 else 0, 0.46)
        crop.parasite_boxes = [canvas.paste(plasmodium_variants.draw_thin_ring(rng, canvas.pixels_per_micron), xy)]
        # Stronger blur erases such a ring, which would leave a positive label on a blank cell.
        crop.max_blur, crop.may_be_mislabelled = 0.9, True
        crop.mark_infected(*_FALCIPARUM_RING)
        return crop

    def _sample_with_distractor(self, rng: Generator) -> Crop:
        crop, choice = self._sample_host(rng, _sample_healthy_zoom(rng)), rng.random()
        if choice < 0.22:
            # An erased host must not imply a gametocyte.
            crop.density *= 1 - _HOST_MASK
        if choice < 0.02:
            amastigote = draw_amastigote(rng, CELL_DIAMETER / RED_CELL_MICRONS)
            crop.make_canvas(rng).paste(amastigote, _sample_position(rng, 0, 0.2))
        elif choice > 0.96:
            canvas = crop.make_canvas(rng)
            canvas.paste(draw_stippling(rng, canvas.pixels_per_micron, RED_CELL_MICRONS, Dye.CYTOPLASM), _CENTER)
        elif choice > 0.88:
            # A neighbouring cell's parasite.
            draw_infection(rng, crop.make_canvas(rng), _sample_position(rng, 1.1, 1.25), Infection.sample(rng))
        else:
            self._add_distractor(rng, crop, 0)
        return crop

    def _add_distractor(self, rng: Generator, crop: Crop, min_distance: float) -> None:
        xy = _sample_position(rng, min_distance, max(min_distance, rng.uniform(0.1, 0.7)))
        if not len(self._debris) or rng.random() > 0.4:
            canvas = crop.make_canvas(rng)
            canvas.paste(_DISTRACTORS[rng.integers(len(_DISTRACTORS))](rng, canvas.pixels_per_micron), xy)
            return
        patch = self._debris[rng.integers(len(self._debris))] * estimate_stain_strength(crop.cell_strength)
        warped = augmentation.warp_patch(rng, patch, xy, CROP_SIZE, sample_log_uniform(rng, 0.65, 1.15))
        if rng.random() < 0.6:
            # A platelet compresses the red cell under it, which leaves a pale halo.
            footprint = (warped[..., 1] > 0.25 * warped[..., 1].max()).astype(np.float32)
            halo = (cv2.GaussianBlur(footprint, (0, 0), rng.uniform(0.8, 1.8)) * rng.uniform(1, 3)).clip(0, 1)
            crop.density *= 1 - rng.uniform(0.4, 1) * halo[..., None]
            warped *= rng.uniform(0.6, 1)
        crop.density += warped

    def _paste_cutout(self, nih: NihPatches, rng: Generator) -> Crop:
        """Replace the center cell with a cut-out, in the field's own red-cell color."""
        crop, index = self._sample_host(rng), rng.integers(len(nih.cells))
        xy, zoom = _sample_position(rng, 0, 0.07), sample_log_uniform(rng, 0.88, 1.12)
        warped = augmentation.warp_patch(rng, nih.cells[index], xy, CROP_SIZE, zoom)
        alpha = cv2.GaussianBlur(warped[..., 3], (0, 0), 0.9)[..., None]
        crop.density *= 1 - np.maximum(alpha, _HOST_MASK)
        residual = _restain_residual(rng, warped[..., :3], crop.cell_strength, probability=0.2)
        crop.density += (alpha * crop.cell_density.astype(np.float32) + residual).clip(-0.02)
        if nih.infected[index]:
            crop.mark_infected(*_FALCIPARUM_RING)
        return crop

    def _paste_spot(self, nih: NihPatches, rng: Generator) -> Crop:
        """Paste a healthy cell's blemish, or a ring that lies in a neighbouring cell, on this cell's rim or inside."""
        crop, choice = self._sample_host(rng), rng.random()
        spots = nih.blemishes if choice < 0.2 else nih.rings
        if not len(spots):
            return crop
        distance_range = (0.7, 0.9) if 0.2 <= choice < 0.35 else (0.4, 0.52) if rng.random() < 0.45 else (0, 0.45)
        xy = _sample_position(rng, *distance_range)
        spot = _restain_residual(rng, spots[rng.integers(len(spots))], crop.cell_strength, probability=0.5)
        crop.density += augmentation.warp_patch(rng, spot, xy, CROP_SIZE, sample_log_uniform(rng, 0.8, 1.25))
        if choice >= 0.35:
            crop.mark_infected(*_FALCIPARUM_RING)
            crop.parasite_boxes = list(make_boxes(xy[None], CELL_DIAMETER / 4))
        return crop


def _crop_cell(rng: Generator, cell: Cell, zoom: float = 1, elongation: float = 1) -> Crop:
    zoom *= np.exp(rng.normal(0, 0.07))
    affine = augmentation.sample_affine(rng, cell.xy + rng.normal(0, 1.6, 2), CROP_SIZE, zoom, max_tilt=np.pi / 4)
    if elongation != 1:
        stretch = np.array([[elongation**0.5], [elongation**-0.5]])
        affine = affine * stretch + (1 - stretch) * (0, 0, CROP_SIZE / 2)
    boxes = list(cell.parasite.select_confirmed("plasmodium").transform(affine).xyxy) if cell.parasite else []
    density = to_density(augmentation.warp_image(cell.field.flat, affine, CROP_SIZE, sharp=True))
    return Crop(density, cell.field.cell_density, parasite_boxes=boxes)


def _balance_classes(classes: Sequence[Hashable], exponent: float) -> Array:
    """Return cumulative sampling weights that keep frequent classes from crowding out rare ones."""
    counts = Counter(classes)
    return np.cumsum([counts[each] ** -exponent for each in classes])


def _sample_index(rng: Generator, cumulative_weights: Array) -> int:
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1], "right"))


def _sample_healthy_zoom(rng: Generator, probability: float = 0.12) -> float:
    """Hosts of drawn parasites are enlarged by zooming, so zoom alone must not imply infection."""
    return rng.uniform(1, 1.4) if rng.random() < probability else 1


def _sample_position(rng: Generator, min_distance: float, max_distance: float) -> Array:
    """Sample a point of an annulus around the crop's center. Distances are in cell diameters."""
    angle, distance = rng.uniform(0, 2 * np.pi), np.sqrt(rng.uniform(min_distance**2, max_distance**2))
    return _CENTER + distance * CELL_DIAMETER * np.array([np.cos(angle), np.sin(angle)])


def _restain_residual(rng: Generator, residual: Array, cell_strength: float, probability: float) -> Array:
    """NIH's chromatin is magenta. With `probability`, shift it to the purple or blue of other stains."""
    if rng.random() < probability:
        hue, weight = sample_palette(rng, cell_strength)[Dye.CHROMATIN], rng.uniform(0.3, 1)
        residual = (1 - weight) * residual + weight * residual[..., 1:2] * (hue / hue[1])
    return residual * np.float32((cell_strength / NIH_CELL_STRENGTH) ** 0.2 * sample_log_uniform(rng, 0.85, 1.25))
