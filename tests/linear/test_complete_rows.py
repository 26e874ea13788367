"""The routes that take a complete array in one matrix product."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table

MODELS = pytest.mark.parametrize("name", ["PCA", "PPCA", "BayesianPCA", "FactorAnalysis", "ICA"])


@pytest.fixture
def data(rng):
    """Cells that stay exact when 2³⁰ is added."""
    cells = rng.laplace(size=(900, 2)) @ rng.normal(size=(2, 7)) + rng.normal(3, 0.5, (900, 7))
    return np.round(cells * 2**20) / 2**20


@MODELS
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_late_gap_changes_only_its_own_row(name, order, data):
    model, data = getattr(pt, name)(2, random_state=0).fit(data), np.asarray(data, order=order)
    whole = model.transform(data)
    data[-1, 3] = np.nan
    found = model.transform(data)
    assert_allclose(found[:-1], whole[:-1], atol=1e-11)
    assert_allclose(found[-1:], model.transform(data[-1:]), atol=1e-11, equal_nan=False)


@pytest.mark.parametrize("offset", [0, 2**5, 2**30])
def test_an_offset_costs_the_covariance_and_the_projection_no_digits(offset, data):
    moved = data + offset * (np.arange(7) == 4)
    covariance = Table(moved, covariance_next=True).covariance()
    assert_allclose(covariance, np.cov(data.T, bias=True), atol=1e-12, rtol=0)
    model = pt.PCA(2).fit(moved)
    expected = (moved - model.mean_) @ model.components_.T
    assert_allclose(model.transform(moved), expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("cell", [np.inf, -1e101])
def test_a_late_cell_that_is_too_large_is_named(cell, data):
    model = pt.PPCA(2).fit(data)
    data[-1, 3] = cell
    with pytest.raises(ValueError, match="row 899, column 3"):
        model.transform(data)
