"""Properties of fitted models that must hold for any rows."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from tests.contract.cases import (
    IN_TIME,
    answers,
    assert_finite,
    assert_same_answers,
    fit,
    fitted,
    models,
    table_with_gaps,
)

quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)
cells = st.one_of(st.just(np.nan), st.floats(-10, 10), st.floats(-1e6, 1e6))
tables = arrays(
    np.float64, st.tuples(st.integers(1, 6), st.just(5)), elements=cells, fill=st.nothing()
)


@models()
@quick
@given(rows=tables)
def test_answers_are_finite(name, rows):
    assert_finite(fitted(name), rows)


@models("impute")
@quick
@given(rows=tables)
def test_observed_cells_never_change(name, rows):
    model, observed = fitted(name), ~np.isnan(rows)
    results = [model.impute(rows)]
    if hasattr(model, "impute_interval"):
        results += [*model.impute_interval(rows), *model.sample_imputations(rows, 2)]
    for result in results:
        assert np.isfinite(result).all()
        assert_array_equal(result[observed].view(np.int64), rows[observed].view(np.int64))


@models(without=IN_TIME)
@quick
@given(order=st.permutations(range(10)))
def test_reordering_rows_reorders_the_answers(name, order):
    model, rows = fitted(name), table_with_gaps()[:10]
    wanted = {call: answer[order] for call, answer in answers(model, rows).items()}
    assert_same_answers(answers(model, rows[order]), wanted, 1e-6)


@models("impute", "distribution", without=["ICA"])
@quick
@given(order=st.permutations(range(5)))
def test_reordering_a_densitys_columns_reorders_its_imputations(name, order):
    model, rows = fitted(name), table_with_gaps()[:10]
    density, moved = model.density_, copy.copy(model)
    fields = {
        field: getattr(density, field) for field in ("means", "loadings", "noise", "uncertainty")
    }
    moved.density_ = replace(
        density, **{f: a[:, order] for f, a in fields.items() if a is not None}
    )
    assert_allclose(moved.impute(rows[:, order]), model.impute(rows)[:, order], atol=1e-9)


# The others start from randomly chosen rows or cells, so a reordered table gives another start.
@pytest.mark.parametrize(
    "name", ["PCA", "PPCA", "BayesianPCA", "FactorAnalysis", "GTM", "PPS", "SOM"]
)
@settings(quick, max_examples=3)
@given(rows=st.permutations(range(120)), columns=st.permutations(range(5)))
def test_a_fit_does_not_depend_on_the_tables_order(name, rows, columns):
    data, arguments = table_with_gaps(), {} if name == "SOM" else {"tol": 1e-9}
    shuffled = data[rows][:, columns]
    wanted = fit(name, data, **arguments).impute(data)[rows][:, columns]
    assert_allclose(fit(name, shuffled, **arguments).impute(shuffled), wanted, atol=0.01)
