import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear import routes
from ppca_tfp.linear.bayesian_pca import vb

tall_and_wide = pytest.mark.parametrize("shape", [(500, 30), (30, 500)])


@pytest.fixture
def fit(monkeypatch, rng):
    """Fit by the chosen route, though the table is too small to repay loading Numba."""

    def by_route(table, over_gaps):
        with monkeypatch.context() as patch:
            patch.setattr(routes, "LOADING_NUMBA", -np.inf if over_gaps else np.inf)
            if over_gaps:
                patch.delattr(vb, "fit_ard")
            return vb.fit_vb(table, 29, rng, Controls(tol=1e-4))

    return by_route


@tall_and_wide
def test_with_one_gap_nothing_is_lost(shape, fit):
    data = pt.make_low_rank(*shape, 8, random_state=0).data
    data[0, 0] = np.nan
    table = Table(data)
    history = fit(table, over_gaps=True).history * table.n_observed
    expected = fit(table, over_gaps=False).history[-1] * table.n_observed
    assert history[-1] == pytest.approx(expected, abs=1)


@tall_and_wide
def test_both_routes_reach_the_same_posterior(shape, fit):
    table = Table(pt.hide_at_random(pt.make_low_rank(*shape, 8, random_state=0).data, 0.2, 0))
    quick, swept = fit(table, over_gaps=True), fit(table, over_gaps=False)
    assert quick.converged
    assert quick.parameters.rank == swept.parameters.rank == 8
    assert quick.history[-1] == pytest.approx(swept.history[-1], abs=2e-4)
    assert (np.diff(quick.history) >= 0).all()
    # The bound before the last sweep has a formula of its own.
    assert quick.history[-2] == pytest.approx(quick.history[-1], abs=5e-3)
    rows = table.working_rows()
    for answer, tolerance in (predict.impute, 0.05), (predict.impute_std, 0.02):
        found, expected = answer(quick.parameters, rows), answer(swept.parameters, rows)
        assert_allclose(found, expected, atol=tolerance)


def test_weak_columns_are_not_hidden_by_the_gaps(fit, rng):
    latent = rng.normal(size=(1500, 30)) / np.arange(1, 31)
    data = rng.normal(latent @ rng.normal(size=(30, 30)), 0.1)
    table = Table(pt.hide_at_random(data, 0.3, 0))
    assert fit(table, True).parameters.rank >= fit(table, False).parameters.rank - 1


def test_a_wide_table_with_gaps_is_not_fitted_by_all_its_rows():
    data = pt.make_low_rank(60, 2000, 25, noise_variance=1, random_state=0).data
    model = pt.BayesianPCA(random_state=0).fit(pt.hide_at_random(data, 0.2, 0))
    assert model.n_components_ == 25
    assert model.noise_variance_ == pytest.approx(1, rel=0.03)


def test_weights_count_as_repeated_rows(fit, rng):
    data = pt.hide_at_random(pt.make_low_rank(200, 30, 8, random_state=0).data, 0.2, 0)
    counts = rng.integers(1, 4, len(data))
    weighted = fit(Table(data, weights=counts.astype(float)), over_gaps=True)
    repeated = fit(Table(data.repeat(counts, axis=0)), over_gaps=True)
    assert_allclose(weighted.history, repeated.history)
