from dataclasses import replace

import pytest

from models.errors import SmearscopeError
from training.checkpoints import read_checkpoint
from training.studies.ablations import run_ablations


@pytest.mark.parametrize("name", ["resnet18", "resnet34"])
def test_paper_backbones_train_export_and_serve(simulated_workspace, two_step_configs, name):
    row = run_ablations(simulated_workspace, [name], 1, *two_step_configs)["Detection, real validation images"][name]
    assert row["labels"] > 0
    # The shipped detector scores far higher, so this shows that the trial's detector was the one evaluated.
    assert row["AP50"] < 20
    assert read_checkpoint(replace(simulated_workspace, trial=name), "detector")["variant"]["preset"] == name


def test_unknown_ablation_is_rejected(simulated_workspace, two_step_configs):
    with pytest.raises(SmearscopeError, match="unknown ablation 'resnet50'"):
        run_ablations(simulated_workspace, ["resnet50"], 1, *two_step_configs)
