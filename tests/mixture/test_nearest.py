import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.mixture.nearest import cluster_sums, nearest_centres


@pytest.mark.parametrize("n_centres", [5, 300])
@pytest.mark.parametrize("hidden", [0, 0.3])
def test_sums_of_few_and_many_centres_follow_their_definition(rng, n_centres, hidden):
    table = Table(pt.hide_at_random(rng.normal(size=(90, 6)), hidden, random_state=0))
    rows, sets = table.working_rows(), rng.normal(size=(2, n_centres, 6))
    together = cluster_sums(table, sets)
    for number, centres in enumerate(sets):
        squares = np.nansum(np.square(rows[:, None] - centres), axis=2)
        members = np.eye(n_centres)[squares.argmin(axis=1)].T
        assert_allclose(nearest_centres(table, centres), [squares.argmin(1), squares.min(1)])
        for sums in cluster_sums(table, centres), [field[number] for field in together]:
            inertia, sizes, counts, cells = sums
            assert inertia == pytest.approx(squares.min(axis=1).sum())
            assert_array_equal(sizes, members.sum(axis=1))
            assert_array_equal(counts * np.ones(6), members @ ~np.isnan(rows))
            assert_allclose(cells, members @ np.nan_to_num(rows), atol=1e-12)


def test_a_tie_goes_to_the_first_centre():
    table = Table(np.array([[-1.0], [0], [1], [np.nan]]))
    assert nearest_centres(table, np.array([[9.0], [1], [-1]]))[0].tolist() == [2, 1, 1, 0]
