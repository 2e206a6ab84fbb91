from training.datasets.nih_cells import FOLD_COUNT
from training.studies.cross_validation import cross_validate
from training.tasks.base import Variant
from training.tasks.cutouts import CutoutTask


def test_table_and_figures_cover_every_fold(simulated_workspace, two_step_configs, tmp_path):
    table = cross_validate(simulated_workspace, tmp_path, "lean", *two_step_configs)
    assert list(table) == [*(f"fold {number}" for number in range(1, 6)), "mean ± SD"]
    assert sum(row["cells"] or 0 for row in table.values()) == 24
    assert {path.name for path in tmp_path.iterdir()} == {"confusion.png", "roc.png", "learning.png"}


def test_each_cell_is_held_out_once_and_trained_on_otherwise(simulated_workspace):
    def load_cell_set(fold, held_out):
        return {cell.tobytes() for cell in CutoutTask(Variant(fold=fold)).load_cells(simulated_workspace, held_out)[0]}

    held_out_sets = [load_cell_set(fold, held_out=True) for fold in range(FOLD_COUNT)]
    all_cells = set().union(*held_out_sets)
    assert len(all_cells) == sum(map(len, held_out_sets)) == 24
    for fold, held_out_cells in enumerate(held_out_sets):
        assert load_cell_set(fold, held_out=False) == all_cells - held_out_cells
