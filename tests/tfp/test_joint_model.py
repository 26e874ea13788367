import pickle
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import ppca_tfp as pt
from ppca_tfp.inference.tensorflow import tf, tfd, tfp
from ppca_tfp.joints import ica, mixture, ppca
from ppca_tfp.tfp.intervals import central_interval
from tests.tfp import programs
from tests.tfp.programs import program, signal, simulated

JOINTS = {name: getattr(programs, name) for name in ("robust", "counts", "topics", "clusters")}
JOINTS["gaussian"] = programs.gaussian()
N_FITTED = 600


@cache
def fitted(name):
    truth, data = simulated(JOINTS[name])
    return pt.JointModel(JOINTS[name], random_state=0).fit(data[:N_FITTED]), truth, data


def error(filled, truth, data):
    return np.sqrt(np.mean((filled - truth)[np.isnan(data)] ** 2))


@pytest.mark.parametrize("name", JOINTS)
def test_intervals_cover_old_and_new_rows_from_the_model(name):
    model, truth, data = fitted(name)
    low, high = model.impute_interval(data)
    is_covered = np.where(np.isnan(data), (low <= truth) & (truth <= high), np.nan)
    for rows in np.split(is_covered, [N_FITTED]):
        assert 0.87 <= np.nanmean(rows) <= 0.93
    assert_array_equal(low[~np.isnan(data)], data[~np.isnan(data)])


def test_a_gaussian_program_answers_as_the_exact_route_does():
    model, _, data = fitted("gaussian")
    em = pt.PPCA(2).fit(data[:N_FITTED])
    exact = pt.PPCA.from_parameters(em.mean_, em.loadings_, em.noise_variance_)
    assert_allclose(model.impute(data), exact.impute(data), atol=0.05)
    assert_allclose(model.impute_std(data), exact.impute_std(data), rtol=0.05)
    assert np.abs(model.score_samples(data) - exact.score_samples(data)).mean() < 0.1
    found = model.transform(data)
    assert (
        LinearRegression().fit(found, exact.transform(data)).score(found, exact.transform(data))
        > 0.999
    )
    assert_allclose(np.cov(model.sample(20_000).T), np.cov(exact.sample(20_000, 0).T), atol=0.15)


def test_variational_draws_are_as_wide_as_a_sample_s_moments_are_uncertain():
    model, truth, _ = fitted("gaussian")
    draws, variance = model.draws_, truth[:N_FITTED].var(axis=0)
    assert_allclose(draws["mean"][:, 0].std(axis=0), np.sqrt(variance / N_FITTED), rtol=0.2)
    signal = np.square(draws["loadings"][:, 0]).sum(axis=1)
    is_strong = variance > 0.5
    wanted = variance * np.sqrt(2 / N_FITTED)
    assert_allclose(signal.std(axis=0)[is_strong], wanted[is_strong], rtol=0.2)


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_the_units_do_not_matter(unit):
    model, truth, data = fitted("gaussian")
    scaled = pt.JointModel(programs.gaussian(unit), random_state=0).fit(unit * data[:N_FITTED])
    wanted = error(model.impute(data), truth, data)
    assert_allclose(error(scaled.impute(unit * data) / unit, truth, data), wanted, rtol=0.02)


def test_heavy_tails_with_little_noise_leave_no_row_at_a_poor_mode():
    truth = pt.make_low_rank(400, 12, 2, noise_variance=1e-6, random_state=0).data
    data = pt.hide_at_random(truth, 0.2, random_state=0)
    filled = pt.JointModel(programs.robust, random_state=0).fit(data).impute(data)
    assert error(filled, truth, data) < 0.0015


def test_a_cell_without_a_mean_is_filled_with_its_median():
    @program
    def cauchy(n_rows, n_columns):
        centre = yield tfd.Normal(tf.zeros(n_columns), 5, name="centre")
        yield tfd.Cauchy(centre + tf.zeros([n_rows, 1]), 1, name="x")

    truth, data = simulated(cauchy, 200, 3)
    model, gaps = pt.JointModel(cauchy, random_state=0).fit(data), np.isnan(data)
    assert np.abs(model.impute(data) - np.median(truth, axis=0))[gaps].max() < 0.7
    assert np.isinf(model.impute_std(data)[gaps]).all()


def test_a_new_row_outside_the_support_is_refused():
    model, _, data = fitted("counts")
    rows = data[-2:].copy()
    rows[1, 3] = 2.5
    for call in model.impute, model.score_samples, model.transform:
        with pytest.raises(ValueError, match=r"row 1, column 3 holds 2\.5"):
            call(rows)


def test_a_row_of_huge_counts_is_solved_as_well_as_any():
    _, data = simulated(programs.counts, 300, 8)
    assert np.nanmax(data) > 4000
    assert pt.JointModel(programs.counts, random_state=0).fit(data).score_samples(data).min() > -60


def test_a_short_table_converges():
    model = pt.JointModel(programs.robust, random_state=1)
    assert model.fit(simulated(programs.robust, 140, 8)[1]).n_iter_ < 1000


def test_counts_are_drawn_as_counts():
    model, truth, data = fitted("counts")
    draws = model.sample_imputations(data, 40)
    for drawn in draws, model.sample(300), *model.impute_interval(data):
        assert_array_equal(drawn, drawn.round().clip(0))
    scores = (draws.mean(axis=0) - model.impute(data))[np.isnan(data)]
    scores /= model.impute_std(data)[np.isnan(data)] / np.sqrt(40)
    assert 0.9 < scores.std() < 1.1
    assert_allclose(np.median(model.sample(5000), 0), np.median(truth, 0), rtol=0.2, atol=1)


def test_a_row_is_answered_alike_in_any_company():
    model, _, data = fitted("robust")
    for call in model.impute, model.transform, model.score_samples:
        assert_allclose(call(data[[700, 3]]), call(data)[[700, 3]], rtol=1e-3, atol=1e-3)
        assert len(call(data[:0])) == 0
    empty = np.full((1, 12), np.nan)
    assert model.score_samples(empty) == 0
    assert_allclose(model.transform(empty), 0, atol=0.05)


@pytest.mark.parametrize(
    "joint",
    [
        partial(ppca.collapsed_ppca, rank=2),
        partial(ica.ica, families=["peaked", "flat"]),
        partial(mixture.collapsed_mixture, n_clusters=2, rank=2),
    ],
)
def test_the_library_s_own_joints_can_be_passed(joint):
    _, truth, data = fitted("gaussian")
    model = pt.JointModel(joint, random_state=0).fit(data[:300])
    exact = pt.PPCA(2).fit(data[:300])
    assert error(model.impute(data), truth, data) < 1.06 * error(exact.impute(data), truth, data)
    gaps = np.isnan(data)
    assert_allclose(model.impute_std(data)[gaps].mean(), exact.impute_std(data)[gaps].mean(), 0.1)


def test_hmc_finds_a_conjugate_posterior():
    @program
    def effects(n_rows, n_columns):
        mean = yield tfd.Normal(np.zeros(n_columns), 2, name="mean")
        offset = yield tfd.Normal(np.zeros([n_rows, 1]), 1, name="offset")
        yield tfd.Normal(mean + offset, 0.5, name="x")

    truth, _ = simulated(effects, 30, 3)
    precision = 30 * np.linalg.inv(0.25 * np.eye(3) + 1)
    covariance = np.linalg.inv(precision + np.eye(3) / 4)
    model = pt.JointModel(effects, "hmc", random_state=0).fit(truth)
    draws = np.concatenate(model.draws_["mean"])
    assert_allclose(draws.mean(axis=0), covariance @ precision @ truth.mean(axis=0), atol=0.04)
    assert_allclose(np.cov(draws.T), covariance, rtol=0.25)
    row = np.array([[truth[0, 0], np.nan, np.nan]])
    assert_allclose(model.impute_std(row)[0, 1:], np.sqrt(0.25 + 0.2 + 0.015), rtol=0.05)


def test_a_surrogate_of_one_s_own_is_trained():
    def surrogate(start):
        def normal(name):
            scale = tfp.util.TransformedVariable(
                0.5 * tf.ones_like(start[name]), tfp.bijectors.Exp()
            )
            return tfd.Independent(tfd.Normal(tf.Variable(start[name]), scale), start[name].ndim)

        return tfd.JointDistributionNamed({name: normal(name) for name in ("loadings", "mean")})

    usual, truth, data = fitted("counts")
    model = pt.JointModel(programs.counts, surrogate=surrogate, random_state=0).fit(data[:N_FITTED])
    assert error(model.impute(data), truth, data) < 1.03 * error(usual.impute(data), truth, data)
    assert_allclose(model._shared_.std, usual._shared_.std, rtol=0.5)


def test_it_takes_frames_in_a_pipeline_and_saves_without_code(tmp_path):
    _, truth, data = fitted("robust")
    frame = pd.DataFrame(data[:200], columns=list("abcdefghijkl"))
    steps = make_pipeline(pt.JointModel(programs.robust, random_state=0), LinearRegression())
    assert steps.fit(frame, truth[:200, 0]).score(frame, truth[:200, 0]) > 0.5
    model, path = steps[0], tmp_path / "robust.ppca"
    assert model.shapes_ == {"loadings": (2, 12), "mean": (12,), "latent": (None, 2), "noise": ()}
    model.save(path)
    for copy in pt.load(path, joint=programs.robust), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(copy.impute(frame), model.impute(frame))
    with pytest.raises(ValueError, match="holds no code"):
        pt.load(path)
    with pytest.raises(ValueError, match="Give the same joint"):
        pt.load(path, joint=programs.counts)


@program
def unnamed(n_rows, n_columns):
    yield tfd.Normal((yield from signal(n_rows, n_columns)), 1, name="data")


@program
def transposed(n_rows, n_columns):
    yield tfd.Normal(tf.transpose((yield from signal(n_rows, n_columns))), 1, name="x")


@program
def labelled(n_rows, n_columns):
    label = yield tfd.Categorical(tf.zeros([n_rows, 2]), name="label")
    yield tfd.Normal(tf.gather(tf.zeros([2, n_columns]), label), 1, name="x")


@program
def wandering(n_rows, n_columns):
    yield tfd.Normal(tf.cumsum((yield from signal(n_rows, n_columns))), 1, name="x")


@program
def entangled(n_rows, n_columns):
    centre = yield from signal(n_rows, n_columns)
    yield tfd.MultivariateNormalTriL(centre, tf.eye(n_columns), name="x")


@program
def negative_scale(n_rows, n_columns):
    centre = yield from signal(n_rows, n_columns)
    yield tfd.Normal(centre, -tf.exp(centre), name="x")


@pytest.mark.parametrize(
    ("joint", "cell", "message"),
    [
        (unnamed, 1, "no variable named \"x\", only 'loadings'"),
        (transposed, 1, r'"x" has shape \(4, 5\)'),
        (labelled, 1, '"label" is a Categorical, and a discrete latent'),
        (wandering, 1, 'Through "x", a row depends on the other rows'),
        (entangled, 1, "does not factorise over cells"),
        (negative_scale, 1, 'diverged: the log density of "x" is not finite'),
        (programs.counts, 2.5, "row 7, column 2 holds 2.5, which is outside the support"),
        (programs.counts, -1, "row 7, column 2 holds -1, which is outside the support"),
        (programs.robust(5, 4), 1, "must be a function"),
    ],
)
def test_a_fault_is_named(joint, cell, message):
    data = np.random.default_rng(0).poisson(3, (40, 4)).astype(float)
    data[7, 2] = cell
    model = pt.JointModel(joint, random_state=0)
    with pytest.raises((ValueError, TypeError, FloatingPointError), match=message):
        model.fit(data)
    assert not hasattr(model, "shapes_")


@pytest.mark.parametrize("rate", [0.5, 2, 6, 50])
def test_intervals_of_counts_cover_about_as_stated(rate, rng):
    rates = rate * rng.lognormal(0, 0.3, (4000, 1))
    low, high = central_interval(rng.poisson(rates, (4000, 192)), 0.05)
    fresh = rng.poisson(rates[:, 0])
    assert 0.87 < np.mean((low <= fresh) & (fresh <= high)) < 0.93
