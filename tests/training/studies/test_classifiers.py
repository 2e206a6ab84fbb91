import pytest

from models.errors import SmearscopeError
from training.studies.classifiers import compare_classifiers
from training.workspace import Workspace


def test_presets_are_trained_exported_and_scored(simulated_workspace, two_step_configs):
    presets = ["spcnn", "mobilenetv4_conv_small"]
    table = compare_classifiers(simulated_workspace, presets, "test", 1, *two_step_configs)
    assert list(table) == ["shipped", *presets]
    assert (table["spcnn"]["parameters"], table["spcnn"]["cells"]) == ("2,205,175", 12)
    assert [table[preset]["training_samples"] for preset in presets] == ["4 narrow, then 4", "4"]
    assert table["shipped"]["accuracy"] > 80


def test_empty_split_is_rejected_before_training(tmp_path, two_step_configs):
    with pytest.raises(SmearscopeError, match="no undisputed cells in its test split"):
        compare_classifiers(Workspace(tmp_path, tmp_path), ["lean"], "test", None, *two_step_configs)
