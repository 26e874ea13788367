import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ppca_tfp as pt
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.gaussian.table import Table
from tests.contract.cases import answers, assert_same_answers, fit, fitted, models, table_with_gaps

SPARSE_MODELS = pytest.mark.parametrize("name", ["PPCA", "FactorAnalysis", "BayesianPCA"])


def as_cells(data):
    rows, columns = np.nonzero(~np.isnan(data))
    return pt.observed(rows[::-1], columns[::-1], data[rows, columns][::-1], shape=data.shape)


@models()
def test_observed_cells_give_the_dense_result(name):
    data = table_with_gaps()
    wanted = answers(fitted(name), data)
    assert_same_answers(answers(fit(name, as_cells(data)), as_cells(data)), wanted, 1e-6)


@models("predict_cells")
def test_predict_cells_is_impute_at_those_cells(name, rng):
    model, data = fitted(name), table_with_gaps()
    rows, columns = rng.integers(120, size=400), rng.integers(5, size=400)
    for table in data, as_cells(data):
        mean, std = model.predict_cells(table, rows, columns)
        assert_allclose(mean, model.impute(data)[rows, columns], rtol=1e-9)
        assert_allclose(std, model.impute_std(data)[rows, columns], rtol=1e-7)
    with pytest.raises(ValueError, match=r"columns .* from 0 to 4"):
        model.predict_cells(data, [0], [5])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_stored_zero_is_observed_and_a_stored_nan_is_not(kind):
    matrix = kind(([0.0, 2.0, np.nan], ([0, 1, 1], [1, 0, 1])), shape=(3, 2))
    assert_array_equal(pt.observed(matrix)[:], [[np.nan, 0], [2, np.nan], [np.nan, np.nan]])
    with pytest.raises(TypeError, match=r"observed.*toarray"):
        pt.PPCA(1).fit(matrix)


@pytest.mark.parametrize(
    ("rows", "values", "message"),
    [
        ([1, 1], [1, 2], "row 1, column 0 is given 2 times"),
        ([0, -1], [1, 2], "rows must be a whole number from 0 to 2"),
        ([0, 1.5], [1, 2], "whole-number"),
        ([0, 2], [1, np.inf], "row 2, column 0 holds infinity"),
        ([0, 1], ["a", "b"], "2 numbers"),
    ],
)
def test_bad_cells_are_named(rows, values, message):
    with pytest.raises(ValueError, match=message):
        pt.observed(rows, [0, 0], values, shape=(3, 2))


@SPARSE_MODELS
def test_a_huge_table_is_never_made_dense(name, rng, compiled_loops):
    """Two groups of columns, with 8 cells a row: dense, it would take 640 MB."""
    n_rows, n_columns = 40_000, 2000
    rows = np.repeat(np.arange(n_rows), 8)
    columns = (rng.integers(250, size=(n_rows, 8)) + 250 * np.arange(8))[
        :, rng.permutation(8)
    ].ravel()
    latent, loadings = rng.normal(size=n_rows), rng.choice([-1, 1], n_columns)
    values = latent[rows] * loadings[columns] + rng.normal(0, 0.3, len(rows))
    cells = pt.observed(rows, columns, values, shape=(n_rows, n_columns))
    arguments = {"max_components": 3} if name == "BayesianPCA" else {}
    tracemalloc.start()
    model = getattr(pt, name)(random_state=0, **arguments).fit(cells)
    mean, std = model.predict_cells(cells, np.arange(n_rows), np.arange(n_rows) % n_columns)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert model.n_components_ == 1
    assert np.std(mean - latent * loadings[np.arange(n_rows) % n_columns]) < 0.15
    assert np.median(std) == pytest.approx(0.32, rel=0.1)


def test_a_dense_answer_for_a_huge_table_is_refused():
    cells = pt.observed([0, 1], [0, 1], [1, 2], shape=(10**6, 10**4))
    model = pt.PPCA.from_parameters(np.zeros(10**4), np.ones((10**4, 1)), 1.0)
    with pytest.raises(ValueError, match=r"1,000,000 x 10,000.*predict_cells"):
        model.impute(cells)


def test_a_mostly_missing_array_takes_the_sparse_path_to_the_same_fit(monkeypatch):
    data = pt.hide_at_random(pt.make_low_rank(1000, 300, 2, random_state=0).data, 0.96, 0)
    assert isinstance(Table(data).condensed().data, ObservedCells)
    by_cells = fit("PPCA", data)
    monkeypatch.setattr("ppca_tfp.gaussian.table.SPARSE_SHARE", 0)
    assert_allclose(by_cells.loadings_, fit("PPCA", data).loadings_, atol=1e-8)


def test_masked_values_are_gaps_and_padded_formats_are_refused():
    cells = pt.observed([0, 1], [0, 0], np.ma.masked_equal([1, -999], -999), shape=(2, 1))
    assert_array_equal(cells[:], [[1], [np.nan]])
    with pytest.raises(TypeError, match="pads itself"):
        pt.observed(sparse.dia_array(np.eye(2)))
