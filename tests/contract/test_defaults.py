"""Default fits on a slice of the varied tables that `benchmarks.defaults` reports on."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.defaults.tables import varied_table
from benchmarks.defaults.verdicts import TOO_SELDOM, WORSE, judge
from tests.contract.cases import models

SEEDS = range(30)


@models("impute", without=["Autoencoder"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_defaults_beat_each_column_by_itself(name):
    found = pd.DataFrame([judge(name, varied_table(seed, most_cells=1500)) for seed in SEEDS])
    assert not found.is_absurd.any()
    assert found.error.count() >= 20
    assert (found.error > WORSE).sum() <= 2
    assert found.error.median() < 1
    if name != "SOM":
        assert found.coverage.count() >= 15
        assert (found.coverage < TOO_SELDOM).sum() <= 2
        assert found.interval_score.median() < 1


def test_the_tables_are_seeded_and_leave_every_column_two_cells():
    for seed in SEEDS:
        truth, table, _ = varied_table(seed)
        np.testing.assert_array_equal(table, varied_table(seed).table)
        assert (np.isfinite(table).sum(axis=0) >= 2).all()
        is_known = np.isfinite(table + truth)
        np.testing.assert_array_equal(table[is_known], truth[is_known])
