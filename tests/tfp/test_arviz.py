import pickle
import sys
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from ppca_tfp.base import posterior_model
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints import ppca
from ppca_tfp.tfp.compiled import Compiled
from ppca_tfp.tfp.program import Program
from ppca_tfp.tfp.rotations import free_rotations
from tests.tfp import programs

TRUTH = pt.make_low_rank(120, 6, 2, random_state=0).data
FRAME = pd.DataFrame(
    pt.hide_at_random(TRUTH, 0.1, random_state=0), np.arange(120) + 500, list("abcdef")
)


def dense_log_density(row, mean, loadings, noise):
    seen = ~np.isnan(row)
    covariance = loadings @ loadings.T + np.eye(len(row)) * noise
    return stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])


def one_draw(found, chain=0, draw=7):
    """Return its parameters, and its log-likelihoods of the first rows."""
    drawn = {name: part.values[chain, draw] for name, part in found.posterior.items()}
    return drawn, found.log_likelihood.x.values[chain, draw, :10]


@pytest.mark.parametrize(
    "model",
    [
        pt.PPCA(2, method="vi", surrogate="mean_field", noise_variance=0.3),
        pt.BayesianPCA(scale=True),
        pt.FactorAnalysis(2, method="vi", rotation="promax"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_variational_draws_are_aligned_and_give_their_own_likelihood(model):
    found = model.set_params(random_state=0).fit(FRAME).to_arviz(FRAME, n_draws=300)
    loadings = found.posterior.loadings
    assert loadings.dims == ("chain", "draw", "column", "component")
    assert list(loadings.column) == list(FRAME)
    assert_array_equal(found.log_likelihood.row, FRAME.index)
    assert_allclose(loadings.mean(["chain", "draw"]), model.loadings_, atol=0.05)
    # Procrustes' solution makes this product symmetric.
    factors = getattr(model, "factor_correlation_", np.eye(model.n_components_))
    root, (drawn, scores) = np.linalg.cholesky(factors), one_draw(found)
    product = (drawn["loadings"] @ root).T * model.scale_**-2 @ model.loadings_ @ root
    assert_allclose(product, product.T, atol=1e-8)
    parameters = drawn["mean"], drawn["loadings"] @ root, drawn.get("noise_variance", 0.3)
    assert_allclose(scores, [dense_log_density(row, *parameters) for row in FRAME.values[:10]])


def test_a_mixture_is_labelled_by_cluster():
    table = FRAME + 8 * (np.arange(120) % 3 == 0)[:, None]
    model = pt.MixturePPCA(2, 2, method="vi", random_state=0).fit(table)
    found = model.to_arviz(table, n_draws=20)
    assert found.posterior.noise_variance.dims == ("chain", "draw", "cluster")
    drawn, scores = one_draw(found)
    clusters = list(zip(drawn["mean"], drawn["loadings"], drawn["noise_variance"], strict=True))
    each = [[dense_log_density(row, *own) for own in clusters] for row in table.values[:10]]
    assert_allclose(scores, special.logsumexp(each, axis=1, b=drawn["weights"]))


def test_ica_keeps_its_sources():
    rng = np.random.default_rng(0)
    table = rng.laplace(size=(400, 1)) * [1, 2, 3] + rng.normal(0, 0.2, (400, 3))
    model = pt.ICA(1, method="vi", random_state=0).fit(table)
    found = model.to_arviz(table, n_draws=20)
    drawn, scores = one_draw(found)
    parameters = drawn["mean"], drawn["loadings"], drawn["noise_variance"]
    at_draw = pt.ICA.from_parameters(*parameters, model.source_densities_)
    assert_allclose(scores, at_draw.score_samples(table[:10]))
    assert stats.kurtosis(found.posterior_predictive.x.sel(column=2).values.ravel()) > 1


def test_sampled_chains_agree_and_loo_matches_cross_validation():
    model = pt.BayesianPCA(3, method="hmc", random_state=0).fit(FRAME)
    found = model.to_arviz(FRAME)
    assert_array_equal(found.posterior["mean"][1, 0], model.draws_["mean"][0, 1])
    assert az.summary(found).r_hat.max() < 1.05
    assert_allclose(found.posterior.loadings.std(["chain", "draw"]), model.loadings_std_, rtol=0.1)
    refitted = pt.compare_models({"ppca": pt.PPCA(2)}, FRAME, n_folds=120).log_density["ppca"]
    assert_allclose(az.loo(found).elpd_loo / 120, refitted, atol=0.04)
    replicates = found.posterior_predictive.x
    assert (replicates.isnull() == found.observed_data.x.isnull()).all()
    assert_allclose(replicates.std(["chain", "draw", "row"]), FRAME.std(), rtol=0.1)
    assert len(az.plot_ppc(found, num_pp_samples=5).lines) > 5


def test_a_program_sums_out_its_rows_variables():
    _, table = programs.simulated(programs.gaussian(), 100, 5)
    model = pt.JointModel(programs.gaussian(), random_state=0).fit(table)
    found = model.to_arviz(table, n_draws=10)
    assert found.posterior.loadings.dims == ("chain", "draw", "loadings_dim_0", "column")
    drawn, scores = one_draw(found)
    parameters = drawn["mean"], drawn["loadings"].T, drawn["noise"] ** 2
    assert_allclose(scores, [dense_log_density(row, *parameters) for row in table[:10]], atol=0.02)


def test_a_program_s_chains_are_turned_to_agree_and_scored_where_they_are():
    _, table = programs.simulated(programs.gaussian(), 40, 6)
    with pytest.warns(ConvergenceWarning, match=r"R-hat of up to 1\.\d+, and as few as \d+ eff"):
        model = pt.JointModel(programs.gaussian(), "hmc", max_iter=50, random_state=0).fit(table)
    found = model.to_arviz(table, n_draws=10)
    lengths = np.linalg.norm(loadings := model.draws_["loadings"], axis=(2, 3))
    assert np.linalg.norm(loadings.mean(axis=(0, 1))) > 0.95 * lengths.mean()
    for chain in range(4):
        drawn, scores = one_draw(found, chain)
        parameters = drawn["mean"], drawn["loadings"].T, drawn["noise"] ** 2
        exact = [dense_log_density(row, *parameters) for row in table[:10]]
        assert_allclose(scores, exact, atol=0.3)


@programs.program
def graded(n_rows, n_columns):
    loadings = yield tfd.Normal(tf.zeros([n_columns, 2]), [1, 0.9], name="loadings")
    latent = yield tfd.Normal(tf.zeros([n_rows, 2]), 1, name="latent")
    yield tfd.Normal(latent @ tf.transpose(loadings), 1, name="x")


@pytest.mark.parametrize(
    ("joint", "wanted"),
    [
        (programs.counts, [{"loadings": 0, "latent": 0}]),
        (partial(ppca.collapsed_ppca, rank=2), [{"loadings": 1}]),
        (graded, []),
        (programs.topics, []),
    ],
)
def test_only_a_free_rotation_is_found(joint, wanted, rng):
    compiled = Compiled(joint, np.ones(4))
    shared, local = rng.normal(size=compiled.program.n_shared), (20, compiled.program.n_local)
    data = rng.poisson(3, (20, 4)).astype(float)
    assert free_rotations(compiled, shared, rng.normal(size=local), data, rng) == wanted


def test_a_program_with_a_prior_for_each_column_still_names_that_axis():
    @programs.program
    def fixed_width(n_rows, n_columns):
        loadings = yield tfd.Normal(tf.zeros([2, n_columns]), [1, 10, 100], name="loadings")
        latent = yield tfd.Normal(tf.zeros([n_rows, 2]), 1, name="latent")
        yield tfd.Normal(latent @ loadings, 1, name="x")

    assert Program(fixed_width, 3).axis_names == {"loadings": ["loadings_dim_0", "column"]}


def test_a_sampled_program_matches_the_conjugate_posterior():
    @programs.program
    def poisson(n_rows, n_columns):
        rate = yield tfd.Gamma(tf.ones(n_columns), 1, name="rate")
        yield tfd.Normal(tf.zeros(2), 1, name="unrelated")
        yield tfd.Poisson(rate + tf.zeros([n_rows, 1]), name="x")

    counts = pd.DataFrame(
        np.random.default_rng(0).poisson([1, 5], (40, 2)), columns=["few", "many"]
    )
    model = pt.JointModel(poisson, "hmc", random_state=0).fit(counts)
    found = model.to_arviz(counts, n_draws=50)
    assert found.posterior.rate.shape == (4, 50, 2)
    assert "column" not in found.posterior.unrelated.dims
    assert_allclose(
        found.posterior.rate.sel(column="many").mean(), (counts.many.sum() + 1) / 41, 0.03
    )
    drawn, scores = one_draw(found, chain=2)
    assert_allclose(scores, stats.poisson(drawn["rate"]).logpmf(counts[:10]).sum(axis=1), 1e-4)
    assert (found.posterior_predictive.x % 1 == 0).all()


def test_a_loaded_model_gives_the_same_posterior_without_the_table(tmp_path):
    model = pt.BayesianPCA(random_state=0).fit(FRAME)
    model.save(tmp_path / "model")
    before, found = len(pickle.dumps(model)), pt.load(tmp_path / "model").to_arviz()
    assert found.groups() == ["posterior"]
    assert found.posterior.equals(model.to_arviz(FRAME[:3]).posterior)
    assert len(pickle.dumps(model)) == before


def test_noise_has_no_loadings_and_an_empty_row_no_likelihood():
    noise = np.random.default_rng(0).normal(size=(200, 4))
    noise[1] = np.nan
    found = pt.BayesianPCA(random_state=0).fit(noise).to_arviz(noise, n_draws=10)
    assert set(found.posterior) == {"mean", "noise_variance"}
    assert list(found.log_likelihood.row[:2]) == [0, 2]


def test_memory_is_bounded(monkeypatch):
    model = pt.BayesianPCA(random_state=0).fit(FRAME)
    with pytest.raises(ValueError, match="Lower n_draws"):
        model.to_arviz(FRAME, n_draws=10**8)
    monkeypatch.setattr(posterior_model, "AFFORDABLE_CELLS", 2000)
    found = model.to_arviz(FRAME)
    assert found.posterior_predictive.x.size <= 2000
    assert 8000 < found.log_likelihood.x.size <= 16_000


def test_errors_name_the_remedy(monkeypatch):
    with pytest.raises(ValueError, match="method='vi'"):
        pt.PPCA(2).fit(FRAME).to_arviz()
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ModuleNotFoundError, match="pip install"):
        pt.BayesianPCA().fit(FRAME).to_arviz()
