import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

import ppca_tfp as pt
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear import em
from ppca_tfp.linear.starts import random_start, spectral_start


def test_the_step_over_the_gaps_equals_dense_algebra(rng):
    n_rows, n_columns = 300, 14
    data = rng.normal(size=(n_rows, n_columns))
    data[rng.random(data.shape) < rng.random((n_rows, 1))] = np.nan
    data[0], data[1] = np.nan, 1
    table = Table(data)
    rows, loadings = table.working_rows(), rng.normal(size=(n_columns, 5))
    centre, noise = rng.normal(size=n_columns), rng.uniform(0.1, 2, n_columns)
    full = loadings @ loadings.T + np.diag(noise)
    means, covariances, total = [], [], 0
    for row in rows:
        seen = ~np.isnan(row)
        gain = full[:, seen] @ np.linalg.inv(full[seen][:, seen])
        means.append(centre + gain @ (row - centre)[seen])
        covariances.append(full - gain @ full[seen])
        if seen.any():
            total += stats.multivariate_normal(centre[seen], full[seen][:, seen]).logpdf(row[seen])

    density = Density.gaussian(centre, loadings, noise)
    objective, mean, covariance = em.complete(density, table)
    assert objective == pytest.approx(total / table.n_observed, abs=1e-10)
    assert_allclose(mean, np.mean(means, axis=0), atol=1e-10)
    expected = np.cov(np.transpose(means), bias=True) + np.mean(covariances, axis=0)
    assert_allclose(covariance, expected, atol=1e-10)
    gaps = np.isnan(rows)
    wanted = np.array([means, np.einsum("ndd->nd", covariances)])[:, gaps]
    assert_allclose(Gaussians.of(density).gap_moments(rows, gaps), wanted, atol=1e-10)


@pytest.mark.parametrize("noise", [None, 0.4])
def test_both_routes_reach_one_maximum(noise, rng):
    table = Table(pt.hide_at_random(pt.make_low_rank(200, 8, 3, random_state=0).data, 0.3, 0))
    start = random_start(table, 3, rng)
    first, second = (
        em.fit_ppca(table, start, Controls(tol=1e-12), noise, over_gaps)
        for over_gaps in (False, True)
    )
    assert first.history[-1] == pytest.approx(second.history[-1], abs=1e-9)
    assert_allclose(first.parameters.noise, second.parameters.noise, rtol=1e-4)


def hide(data, share, seed):
    return np.where(np.random.default_rng(seed).random(data.shape) < share, np.nan, data)


@pytest.mark.parametrize(
    ("load", "rank", "share", "seed"),
    [
        (load_breast_cancer, 2, 0.2, 100),
        (load_breast_cancer, 8, 0.3, 101),
        (load_wine, 3, 0.3, 102),
    ],
)
def test_columns_in_unlike_units_do_not_trap_em(load, rank, share, seed, rng):
    data = hide(load().data, share, seed)
    table = Table(data)
    trapped = em.fit_ppca(table, spectral_start(table, rank, rng), Controls(), over_gaps=False)
    assert pt.PPCA(rank, random_state=0).fit(data).history_[-1] > trapped.history[-1] + 2e-3


@pytest.mark.parametrize(("share", "seed"), [(0.2, 100), (0.1, 101)])
def test_auto_stops_short_of_ranks_at_which_the_noise_collapses(share, seed):
    truth = load_digits().data
    data = hide(truth, share, seed)
    model = pt.PPCA(random_state=0).fit(data)
    assert model.noise_variance_ > 0.1
    assert np.sqrt(np.square(model.impute(data) - truth)[np.isnan(data)].mean()) < 2.8


def test_auto_sees_past_a_valley_to_the_full_covariance():
    data = hide(load_diabetes(scaled=False).data, 0.2, 100)
    assert pt.PPCA(random_state=0).fit(data).n_components_ == 9


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_many_gaps_in_extreme_units_keep_their_likelihood(unit, rng):
    data = hide(rng.normal(size=(30, 40)), 0.5, 0)
    density = random_start(Table(data), 3, rng)
    objective = em.complete(density.scaled(np.full(40, unit)), Table(data * unit))[0]
    assert objective + np.log(unit) == pytest.approx(em.complete(density, Table(data))[0])


@pytest.mark.parametrize("noise", [None, 0.4])
@pytest.mark.parametrize("kind", ["mapped", "observed", "dask"])
def test_the_gaps_of_a_table_read_by_blocks_lead_to_the_same_maximum(kind, noise, tmp_path, rng):
    data = hide(pt.make_low_rank(200, 8, 3, random_state=0).data, 0.3, 0).astype(np.float32)
    data[0] = np.nan
    if kind == "mapped":
        np.save(tmp_path / "table.npy", data)
        source = np.load(tmp_path / "table.npy", mmap_mode="r")
    elif kind == "observed":
        seen = np.nonzero(data == data)
        source = pt.observed(sparse.coo_array((data[seen], seen), data.shape))
    else:
        source = pytest.importorskip("dask.array").from_array(data, chunks=(70, 8))
    table = pt.PPCA(scale=True)._training_table(source)
    assert not isinstance(table.data, np.ndarray)
    start, controls = random_start(table, 3, rng), Controls(tol=1e-12)
    expected = em.fit_ppca(Table(data.astype(float), True), start, controls, noise, False)
    fit = em.fit_ppca(table, start, controls, noise, True)
    assert fit.history[-1] == pytest.approx(expected.history[-1], abs=1e-9)


def test_small_tables_are_spared_loading_numba():
    program = (
        "import sys, ppca_tfp as pt; from sklearn.datasets import load_wine\n"
        "X = pt.hide_at_random(load_wine().data, 0.2, 0)\n"
        "pt.PPCA(random_state=0).fit(X), pt.PPCA(12).fit(X), pt.FactorAnalysis().fit(X)\n"
        "print('numba' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "False\n"
