import csv

import numpy as np
import pytest
from PIL import Image

from training.datasets.cell_patches import CELL_CROPS, load_cell_patches
from training.datasets.labels import UNKNOWN
from training.simulator.dataset import simulate_cutout, write_dataset
from training.tasks.base import Variant
from training.tasks.cells import MalariaTask
from training.workspace import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cells")
    write_dataset(directory / "data", 2, seed=1)
    crops = directory / "data" / CELL_CROPS
    rows = [
        (f"{source}/{infected}.png", infected, "vivax" * infected, "ring" * infected, "field", 122)
        for source in ("simulated-fields", "other")
        for infected in (0, 1)
    ]
    for name, infected, *_ in rows:
        (crops / name).parent.mkdir(parents=True, exist_ok=True)
        rgb = np.asarray(simulate_cutout(np.random.default_rng(0), infected))
        Image.fromarray(np.where(rgb == 0, np.uint8(235), rgb)).save(crops / name)
    with (crops / "index.csv").open("w", newline="") as index:
        csv.writer(index).writerows([("file", "infected", "species", "stage", "group", "cell_diameter"), *rows])
    return Workspace(directory / "data", directory / "run")


@pytest.mark.parametrize("without", [(), ("nih-cells", "simulated-fields", CELL_CROPS)])
def test_only_infected_crops_have_a_stage_a_species_or_a_parasite_mask(workspace, without):
    task = MalariaTask(Variant(without=without))
    batch = task.build_sampler(workspace)(np.random.default_rng(0), 300)
    infected = batch["infected"]
    assert 0.3 < infected.float().mean() < 0.6
    assert ((batch["stage"] != UNKNOWN) == infected).all()
    assert ((batch["species"] != UNKNOWN) == infected).all()
    assert batch["parasite_mask"][infected].any()
    assert not batch["parasite_mask"][~infected].any()
    assert not set(without) & set(task.load_fields(workspace))


@pytest.mark.parametrize(
    ("without", "expected_sources"),
    [((), {"simulated-fields", "other"}), (("simulated-fields",), {"other"}), ((CELL_CROPS,), set())],
)
def test_an_excluded_source_loses_its_single_cell_crops_too(workspace, without, expected_sources):
    assert {patch.source for patch in load_cell_patches(workspace, without)} == expected_sources
