import numpy as np

from models.bundle.loader import DEFAULT_BUNDLE
from training.workspace import Workspace


def test_a_cache_entry_is_built_once_and_is_not_changed_by_its_readers(tmp_path):
    workspace, value = Workspace(tmp_path, tmp_path), {"odd": np.arange(3, dtype=np.uint8), "wide": np.eye(3)}
    workspace.load_or_build("source/entry", lambda: value)["wide"][:] = 7
    np.testing.assert_equal(workspace.load_or_build("source/entry", dict), value)
    assert workspace.load_or_build("empty", list) == []


def test_the_labeller_is_the_given_one_then_the_runs_own_then_the_shipped_one(tmp_path):
    assert Workspace(tmp_path, tmp_path).get_labeller() == DEFAULT_BUNDLE
    (tmp_path / "detector.pt").touch()
    assert Workspace(tmp_path, tmp_path).get_labeller() == tmp_path
    assert Workspace(tmp_path, tmp_path, labeller=tmp_path / "other").get_labeller() == tmp_path / "other"
