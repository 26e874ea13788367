import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppca_tfp as pt
from ppca_tfp.gaussian.anomaly import anomaly_scores

TRUTH = pt.make_low_rank(300, 6, 2, random_state=0).data
GAPPY = pt.hide_at_random(TRUTH, 0.2, random_state=0)


def covariance_of(model):
    factors = getattr(model, "factor_correlation_", np.eye(model.n_components_))
    return model.loadings_ @ factors @ model.loadings_.T + np.eye(6) * model.noise_variance_


@pytest.mark.parametrize(
    ("model", "table", "n_parameters"),
    [
        (pt.PCA(2), GAPPY, 6 + 11 + 1),
        (pt.PCA(), TRUTH, 6 + 21),
        (pt.PPCA(2, scale=True), GAPPY, 6 + 11 + 1),
        (pt.PPCA(2, noise_variance=0.3), GAPPY, 6 + 11),
        (pt.BayesianPCA(), GAPPY, 6 + 11 + 1),
        (pt.FactorAnalysis(2, rotation="promax"), GAPPY, 6 + 11 + 6),
    ],
    ids=str,
)
def test_scores_and_bic_match_dense_algebra(model, table, n_parameters):
    covariance = covariance_of(model.set_params(random_state=0).fit(table))
    tails, log_likelihood = [], 0
    for row in GAPPY - model.mean_:
        seen = ~np.isnan(row)
        part = covariance[np.ix_(seen, seen)]
        tails.append(stats.chi2.sf(row[seen] @ np.linalg.solve(part, row[seen]), seen.sum()))
        log_likelihood += stats.multivariate_normal(cov=part).logpdf(row[seen])
    scores = model.anomaly_score(GAPPY) if table is GAPPY else anomaly_scores(model.density_, GAPPY)
    assert_allclose(scores, -np.log10(tails), atol=1e-3)
    assert model.n_parameters_ == n_parameters
    assert_allclose(model.bic(GAPPY), n_parameters * np.log(300) - 2 * log_likelihood, rtol=1e-5)


@pytest.mark.parametrize(("rank", "n_parameters"), [(2, 3 + 6 + 1), (3, 3 + 9)])
def test_bic_prefers_ica_where_sources_are_not_gaussian(rank, n_parameters):
    rng = np.random.default_rng(0)
    table = rng.laplace(size=(1500, rank)) @ rng.normal(size=(rank, 3))
    table += rng.normal(0, 0.05, table.shape)
    ica = pt.ICA(rank, random_state=0).fit(table)
    assert ica.n_parameters_ == n_parameters
    log_likelihood = ica.distribution().log_prob(table).numpy().sum()
    assert_allclose(ica.bic(table), n_parameters * np.log(1500) - 2 * log_likelihood)
    assert ica.bic(table) < pt.PPCA(2).fit(table).bic(table)
    assert not hasattr(ica, "anomaly_score")


def test_a_full_covariance_scores_new_rows_by_hotellings_test(rng):
    old, new = rng.normal(size=(20, 6)), rng.normal(size=(9, 6)) * np.geomspace(1, 1e3, 9)[:, None]
    model, offsets = pt.PCA().fit(old), new - old.mean(axis=0)
    distances = np.vecdot(offsets, np.linalg.solve(covariance_of(model), offsets.T).T)
    expected = -stats.f.logsf(distances * 14 / (6 * 21), 6, 14) / np.log(10)
    assert_allclose(model.anomaly_score(new), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "n_columns"),
    [(pt.PPCA(3), 10), (pt.PPCA(3), 200), (pt.BayesianPCA(), 10), (pt.FactorAnalysis(3), 10)],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Heywood")
def test_new_rows_are_rare_as_often_as_stated_after_a_fit_to_few(model, n_columns):
    tables = [pt.make_low_rank(530, n_columns, 3, random_state=seed).data for seed in range(8)]
    scores = np.array([model.fit(rows[:30]).anomaly_score(rows[30:]) for rows in tables])
    assert 0.06 < np.mean(scores > 1) < 0.14
    assert np.mean(scores > 3) < 0.006
