"""`pt.measured` in the calls that judge a fit, and as scientists' tables come."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ppca_tfp as pt
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.linear.starts import spectral_start
from tests.cells.test_measured import ERRORS, FRAME, HIDDEN, LIMITS, NOISY, TRUTH


@pytest.mark.parametrize("rank", [6, 7])
def test_a_fit_of_high_rank_does_not_start_without_noise(rank):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 8)) + 0.1 * rng.normal(size=(200, 8))
    limits = np.quantile(truth, 0.25, axis=0)
    cells = pt.measured(np.where(truth < limits, np.nan, truth), below=limits)
    start = spectral_start(pt.PPCA()._training_table(cells), rank, np.random.default_rng(0))
    assert start.noise.min() > 1e-4


def test_limits_that_contradict_a_model_without_noise_still_give_a_density():
    rng = np.random.default_rng(0)
    loadings, rows = rng.normal(size=(10, 5)), rng.normal(size=(2000, 10))
    cells = pt.measured(np.where(rows < 0.3, np.nan, rows), below=0.3).rows()
    blurred, sharp = (
        predict.log_density(Density.gaussian(np.zeros(10), loadings, noise), cells)
        for noise in (1e-6, 1e-12)
    )
    is_possible = blurred > -20
    assert 0.05 < is_possible.mean() < 0.95
    assert np.isfinite(sharp).all()
    assert np.median(np.abs(sharp - blurred)[is_possible]) < 0.01
    assert (sharp[blurred < -1000] < -1000).all()


@pytest.mark.parametrize("method", ["vb", "em"])
def test_error_bars_on_the_parameters_allow_for_known_errors(method):
    errors = np.array([3.0, 0, 0, 0, 0, 0, 0, 0])
    noisy = TRUTH + errors * np.random.default_rng(0).normal(size=TRUTH.shape)
    model = pt.BayesianPCA(2, method=method).fit(pt.measured(noisy, errors=errors))
    assert_allclose(model.mean_std_, noisy.std(axis=0) / np.sqrt(500), rtol=0.1)
    assert_allclose(model.loadings_std_[0], 3 / np.sqrt(500), rtol=0.15)


def test_the_dimension_is_chosen_on_the_true_cells():
    cells = pt.measured(NOISY, errors=ERRORS)
    found = pt.select_n_components(cells, random_state=0)
    assert (found.n_components, found.criterion) == (2, "bic")
    assert found.scores[2] == pytest.approx(-pt.PPCA(2).fit(cells).bic(cells) / 2, abs=1)
    with pytest.raises(ValueError, match="'cv' needs cells that are exact"):
        pt.select_n_components(cells, "cv")


def test_models_are_compared_with_the_limits():
    cells = pt.measured(FRAME, below=LIMITS)
    table = pt.compare_models({1: pt.PPCA(1), 2: pt.PPCA(2)}, cells, n_folds=3, random_state=0)
    assert table.index.tolist() == [2, 1]
    assert table.log_density[2] == pytest.approx(pt.PPCA(2).fit(cells).score(cells), abs=0.15)


def test_arviz_gets_the_errors_and_limits():
    cells = pt.measured(NOISY[:100], errors=ERRORS[:100])
    model = pt.BayesianPCA(2).fit(cells)
    found = model.to_arviz(cells, n_draws=20, random_state=0)
    draw = {name: part.values[0, 3] for name, part in found.posterior.items()}
    variances = draw["noise_variance"] + ERRORS[7] ** 2
    covariance = draw["loadings"] @ draw["loadings"].T + np.diag(variances)
    expected = stats.multivariate_normal(draw["mean"], covariance).logpdf(NOISY[7])
    assert found.log_likelihood.x.values[0, 3, 7] == pytest.approx(expected)
    rough = model.to_arviz(pt.measured(NOISY[:100], errors=30), n_draws=5, random_state=0)
    assert rough.posterior_predictive.x.values.std() == pytest.approx(30, rel=0.05)

    bounded = model.to_arviz(pt.measured(FRAME, below=LIMITS), n_draws=2)
    assert "posterior_predictive" not in bounded.groups()
    assert_array_equal(bounded.observed_data.x, HIDDEN)
    assert_array_equal(bounded.log_likelihood.row, FRAME.index)
    with pytest.raises(TypeError, match="pinned_joint cannot use limits"):
        model.pinned_joint(cells)


def test_errors_find_their_columns():
    table, errors = FRAME.add_prefix("mag_"), pd.DataFrame(ERRORS, FRAME.index, FRAME.columns)
    shuffled = errors.rename(columns=str.upper).add_suffix("_err").iloc[:, [2, 0, 1, 7, 6, 5, 4, 3]]
    assert_array_equal(pt.measured(table, errors=shuffled).errors, ERRORS)
    some = pt.measured(table, errors={"mag_c": errors["c"], "mag_a": 0.5}).errors
    assert_array_equal(some[:, :3], np.c_[np.full(500, 0.5), np.full(500, np.nan), ERRORS[:, 2]])
    with pytest.raises(ValueError, match="must have the table's index"):
        pt.measured(table, errors={"mag_c": errors["c"][::-1]})
    with pytest.raises(ValueError, match=r"errors\['mag_c'\] must be a number, or one for each"):
        pt.measured(table, errors={"mag_c": [1, 2]})


@pytest.mark.parametrize("flags", [True, np.isnan(HIDDEN), FRAME.isna().astype("boolean")])
def test_flags_are_not_taken_for_limits(flags):
    with pytest.raises(ValueError, match="not True and False"):
        pt.measured(FRAME, below=flags)


def test_substitutes_left_in_the_table_are_noticed():
    with pytest.warns(UserWarning, match="no effect.* 1,000 values"):
        pt.PPCA(2).fit(pt.measured(np.fmax(TRUTH, LIMITS), below=LIMITS))
    with warnings.catch_warnings(action="error"):
        pt.PPCA(2).fit(pt.measured(TRUTH, below=TRUTH.min() - 1))
