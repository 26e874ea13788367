import numpy as np
import pytest

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.columns import DistinctColumns


def low_rank(rng, n_rows, n_columns, rank, noise):
    signal = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_columns))
    return signal + noise * rng.normal(size=signal.shape)


@pytest.mark.parametrize(("shape", "rank"), [((200, 20), 5), ((500, 10), 3), ((600, 30), 10)])
def test_faint_noise_does_not_inflate_the_rank(shape, rank, rng):
    data = pt.hide_at_random(low_rank(rng, *shape, rank, 0.01), 0.2, 0)
    assert pt.select_n_components(data, random_state=0).n_components == rank


def test_a_gap_is_no_copy_of_a_cell_at_the_mean():
    data = np.tile([[-1.0], [0], [1]], (10, 4))
    data[1, [0, 2]] = data[4, [1, 3]] = np.nan
    assert DistinctColumns(Table(np.c_[data, np.arange(30)])).table.n_columns == 3
