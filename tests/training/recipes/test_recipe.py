import pytest

from models.bundle.manifest import REQUIRED_NETWORKS
from models.errors import SmearscopeError
from training.recipes.recipe import DEFAULT_RECIPE, Recipe

SCHEDULE = "steps = 1\nbatch_size = 2\n"


def test_the_default_recipe_trains_every_network_of_a_bundle():
    exported = {name for name, stage in Recipe.read(DEFAULT_RECIPE).stages.items() if not stage.network}
    assert exported >= {*REQUIRED_NETWORKS, "cells"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[stages", "not a valid recipe"),
        (f"[stages.unknown]\n{SCHEDULE}", "stage unknown trains unknown"),
        (f"[stages.detector]\n{SCHEDULE}epochs = 1", "epochs"),
        (f"[stages.malaria]\n{SCHEDULE}", "would depend on the shipped weights"),
        (f'[stages.malaria]\n{SCHEDULE}labeller = "detector"\n[stages.detector]\n{SCHEDULE}', "not an earlier stage"),
    ],
)
def test_an_invalid_recipe_names_the_cause(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(SmearscopeError, match=cause):
        Recipe.read(tmp_path / "recipe.toml")
