from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from training.datasets.nih_cells import FOLD_COUNT, Cutout, assign_patient_folds


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200))
def test_folds_are_balanced_and_keep_patients_whole(patients):
    folds = assign_patient_folds([Cutout(None, True, False, str(patient), "train") for patient in patients])
    assert len(set(zip(patients, folds, strict=True))) == len(set(patients))
    assert len(set(folds)) == min(FOLD_COUNT, len(set(patients)))
    assert np.ptp(np.bincount(folds, minlength=FOLD_COUNT)) <= max(Counter(patients).values())
