"""A row's weight counts as that many copies of it."""

import inspect

import dask.array as da
import numpy as np
import pytest

import ppca_tfp as pt
from ppca_tfp.base.registry import MODELS
from tests.contract.cases import answers, assert_same_answers, complete_table, make

WEIGHTED = [
    name
    for name in MODELS
    if "sample_weight" in inspect.signature(getattr(pt, name).fit).parameters
]
N_ROWS = 400


def table(share_missing):
    return pt.hide_at_random(complete_table(N_ROWS), share_missing, random_state=0)


def counts():
    """Rows far along the first column count for more, so that ignoring the weights shows."""
    return np.random.default_rng(0).integers(0, 3, N_ROWS) + 3 * (complete_table(N_ROWS)[:, 0] > 4)


def test_the_linear_models_mixtures_and_maps_take_weights():
    without = {
        "NegentropyClustering",
        "KernelPCA",
        "MDS",
        "Isomap",
        "LLE",
        "Imputer",
        "DynamicPPCA",
    }
    assert set(WEIGHTED) == MODELS.keys() - without


@pytest.mark.parametrize("share_missing", [0, 0.15])
@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_whole_weights_equal_repeated_rows(name, share_missing):
    X, y, weights = table(share_missing), np.arange(N_ROWS) % 2, counts()
    weighted = make(name).fit(X, y, sample_weight=weights)
    repeated = make(name).fit(X.repeat(weights, axis=0), y.repeat(weights))
    asked = table(0.3)
    assert_same_answers(answers(weighted, asked), answers(repeated, asked), 1e-5)


@pytest.mark.parametrize("factor", [1e-6, 0.37, 1234.5])
def test_other_weights_give_the_weighted_moments_whatever_their_sum(factor):
    X, weights = table(0), factor * np.random.default_rng(0).lognormal(size=N_ROWS)
    model = pt.PPCA(4).fit(X, sample_weight=weights)
    covariance = model.loadings_ @ model.loadings_.T + model.noise_variance_ * np.eye(5)
    np.testing.assert_allclose(model.mean_, np.average(X, 0, weights), 1e-10)
    np.testing.assert_allclose(covariance, np.cov(X.T, aweights=weights, bias=True), 1e-9)


def test_a_constant_column_stays_constant_under_any_weights():
    X = table(0.1)
    X[:, 2] = 0.1
    model = pt.PPCA(2, scale=True).fit(X, sample_weight=np.random.default_rng(0).random(N_ROWS))
    assert model.mean_[2] == 0.1
    assert model.scale_[2] == 1


def test_huge_counts_cost_no_more_than_their_rows():
    X, weights = table(0), counts()
    model = pt.PPCA(2).fit(X, sample_weight=weights * 10**9)
    np.testing.assert_allclose(model.loadings_, pt.PPCA(2).fit(X, None, weights).loadings_, 1e-9)


@pytest.mark.parametrize("source", ["dask", "sparse"])
def test_weights_follow_rows_that_are_read_by_blocks(source):
    X, weights = table(0.15), counts()
    cells = np.nonzero(~np.isnan(X))
    given = {
        "dask": da.from_array(X, chunks=(70, 5)),
        "sparse": pt.observed(*cells, X[cells], shape=X.shape),
    }[source]
    got, wanted = (make("PPCA", tol=1e-12).fit(rows, None, weights) for rows in (given, X))
    np.testing.assert_allclose(got.loadings_, wanted.loadings_, atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), "one number for each of 400 rows"),
        (np.append(np.ones(N_ROWS - 1), -1), "row 399 has -1"),
        (np.append(np.nan, np.ones(N_ROWS - 1)), "row 0 has nan"),
        (np.zeros(N_ROWS), "zero for every row"),
        (["heavy"] * N_ROWS, "must hold numbers"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        pt.PPCA(2).fit(table(0), sample_weight=weights)


def uneven_weights():
    """These count as about 40 rows."""
    return np.random.default_rng(0).lognormal(0, 1.8, N_ROWS)


def test_a_class_of_little_weight_survives():
    weights = uneven_weights()
    y = np.where(weights < np.quantile(weights, 0.1), "light", "heavy")
    model = pt.DensityClassifier(random_state=0).fit(table(0.1), y, weights)
    assert model.classes_.tolist() == ["heavy", "light"]
    assert model.priors_[1] == pytest.approx(weights[y == "light"].sum() / weights.sum())


@pytest.mark.parametrize("share_missing", [0, 0.15])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ica_reads_every_row_in_whatever_order(share_missing):
    X, weights = table(share_missing), uneven_weights()
    wanted = make("ICA").fit(X[::-1], None, weights[::-1]).mean_
    np.testing.assert_allclose(make("ICA").fit(X, None, weights).mean_, wanted, atol=0.01)


@pytest.mark.parametrize("name", ["SOM", "ICA", "DensityClassifier"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_huge_counts_are_never_repeated_in_memory(name):
    X = table(0.1)
    model = make(name).fit(X, np.arange(N_ROWS) % 2, counts() * 10**9)
    assert np.isfinite(model.impute(X)).all()


def test_vi_weighs_its_minibatches():
    X, weights = table(0.1), uneven_weights()
    em, vi = (make("PPCA", method=method).fit(X, None, weights) for method in ("em", "vi"))
    assert vi.score(X, None, weights) == pytest.approx(em.score(X, None, weights), abs=0.05)
    assert em.score(X, None, weights) > make("PPCA").fit(X).score(X, None, weights)


@pytest.mark.parametrize("model", [pt.GTM(random_state=0), pt.GaussianMixture(12, random_state=0)])
def test_copies_of_a_row_do_not_narrow_the_intervals(model):
    truth = pt.make_low_rank(300, 8, 4, noise_variance=0.3, random_state=0).data
    X = pt.hide_at_random(truth, 0.25, random_state=0)
    low, high = model.fit(X, sample_weight=20).impute_interval(X)
    assert 0.85 < ((low <= truth) & (truth <= high))[np.isnan(X)].mean() < 0.96


def test_a_size_beyond_the_effective_rows_names_the_weights():
    with pytest.raises(ValueError, match="By their weights, the rows count as"):
        pt.KMeans(300).fit(table(0), sample_weight=uneven_weights())


def test_a_column_seen_only_in_light_rows_keeps_its_mean():
    X, weights = table(0) + 100, np.where(np.arange(N_ROWS) < 5, 0.01, 1)
    X[5:, 0] = np.nan
    assert abs(pt.PPCA(2).fit(X, None, weights).impute(X)[5:, 0].mean() - X[:5, 0].mean()) < 3


def test_relative_weights_stay_relative_in_every_class():
    X, y = table(0.1), np.arange(N_ROWS) % 2
    weights = np.where(y, 0.5, 1000)
    first, second = (make("DensityClassifier").fit(X, y, weights * c) for c in (1, 1.0001))
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-9)


def test_weights_too_large_to_count_are_relative():
    X = table(0.1)
    assert_same_answers(
        answers(make("PPCA").fit(X, None, 1e17), X), answers(make("PPCA").fit(X), X)
    )
