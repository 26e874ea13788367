"""`pt.measured`, through the models that take it."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppca_tfp as pt
from benchmarks.defaults.frames import varied_frame
from benchmarks.defaults.verdicts import judge_frame
from ppca_tfp.base.registry import MODELS

SIZES = {
    "PPCA": {},
    "BayesianPCA": {},
    "FactorAnalysis": {},
    "GaussianMixture": {},
    "MixturePPCA": {},
    "GTM": {"grid": (10, 10)},
    "PPS": {"grid": (8, 8)},
    "SphericalPPS": {"n_nodes": 64},
}
NOISE = 0.25


def build(name, **arguments):
    return getattr(pt, name)(**SIZES[name] | arguments, random_state=0)


def simulate(n_rows=500, n_columns=8, seed=0):
    """Return the truth, a table whose lowest quarter is hidden, and its limits."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, n_columns))
    truth = 5 + signal + NOISE**0.5 * rng.normal(size=signal.shape)
    limits = np.quantile(truth, 0.25, axis=0)
    return truth, np.where(truth < limits, np.nan, truth), limits


TRUTH, HIDDEN, LIMITS = simulate()
GAPS = np.isnan(HIDDEN)
ERRORS = np.random.default_rng(1).uniform(0, 1.2, TRUTH.shape) ** 2
NOISY = TRUTH + ERRORS * np.random.default_rng(2).normal(size=TRUTH.shape)


def rmse(filled):
    return np.sqrt(np.mean((filled - TRUTH)[GAPS] ** 2))


@pytest.mark.parametrize("name", SIZES)
def test_answers_respect_the_limits(name, tmp_path):
    cells = pt.measured(HIDDEN, below=LIMITS)
    model = build(name).fit(cells)
    filled, (low, high) = model.impute(cells), model.impute_interval(cells)
    for table in filled, high, *model.sample_imputations(cells, 3):
        assert (table <= LIMITS)[GAPS].all()
        np.testing.assert_array_equal(table[~GAPS], HIDDEN[~GAPS])
    assert rmse(filled) < 0.6 * rmse(LIMITS)
    assert 0.85 < ((low <= TRUTH) & (high >= TRUTH))[GAPS].mean() < 0.95
    std = model.impute_std(cells)
    assert np.sqrt(np.mean(std[GAPS] ** 2)) == pytest.approx(rmse(filled), rel=0.25)
    # The observed cells' mean is 0.42 standard deviations too high.
    assert (abs(model.sample(20_000).mean(0) - TRUTH.mean(0)) < 0.2 * TRUTH.std(0)).all()
    rows, columns = np.nonzero(GAPS[:9])
    np.testing.assert_allclose(
        model.predict_cells(cells, rows, columns), [filled[rows, columns], std[rows, columns]]
    )
    np.testing.assert_allclose(model.transform(cells[3]), model.transform(cells)[3:4], atol=1e-9)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(pt.load(tmp_path / "model").impute(cells), filled)


@pytest.mark.parametrize("name", ["PPCA", "BayesianPCA", "FactorAnalysis"])
@pytest.mark.parametrize(
    "cells", [pt.measured(HIDDEN, below=LIMITS), pt.measured(NOISY, errors=ERRORS)]
)
def test_a_linear_model_finds_the_underlying_rank_and_noise(name, cells):
    model = build(name).fit(cells)
    assert model.n_components_ == 2
    assert np.mean(model.noise_variance_) == pytest.approx(NOISE, rel=0.12)
    assert model.converged_


@pytest.mark.parametrize("name", ["GaussianMixture", "MixturePPCA"])
def test_errors_make_no_clusters_and_do_not_widen_the_fit(name):
    model = build(name).fit(pt.measured(NOISY, errors=ERRORS))
    assert model.n_clusters_ == 1
    np.testing.assert_allclose(np.cov(model.sample(50_000).T), np.cov(TRUTH.T), atol=0.25)


def test_a_surface_is_deconvolved():
    rng = np.random.default_rng(0)
    u, errors = rng.uniform(0, 5, 600), rng.uniform(0, 0.4, (600, 3))
    curve = np.column_stack([np.cos(u), np.sin(u), u / 3]) + 0.05 * rng.normal(size=errors.shape)
    cells = pt.measured(curve + errors * rng.normal(size=errors.shape), errors=errors)
    model = pt.GTM((60,), random_state=0).fit(cells)
    assert model.noise_variance_**0.5 == pytest.approx(0.05, rel=0.25)
    for projection in "mean", "mode", "node", "triangle":
        assert abs(np.corrcoef(model.project(cells, projection)[:, 0], u)[0, 1]) > 0.95


@pytest.mark.parametrize("name", ["PPCA", "GaussianMixture"])
def test_limits_that_say_nothing_leave_the_plain_fit(name):
    gappy, size = pt.hide_at_random(TRUTH, 0.2, random_state=0), 2 if name == "PPCA" else 1
    plain = getattr(pt, name)(size, tol=1e-10, random_state=0).fit(gappy)
    cells = pt.measured(gappy, errors=1e-7, below=np.nan)
    found = getattr(pt, name)(size, tol=1e-10, random_state=0).fit(cells)
    np.testing.assert_allclose(found.score_samples(cells), plain.score_samples(gappy), atol=2e-3)


def test_the_likelihood_is_that_of_the_tfp_joint():
    from ppca_tfp.joints.measured import measured_ppca

    rows = np.flatnonzero(GAPS.sum(axis=1) > 1)[:4]
    values, errors, seen = HIDDEN[rows], ERRORS[rows], ~GAPS[rows]
    model = build("PPCA", n_components=2).fit(pt.measured(HIDDEN, below=LIMITS))
    nodes, weights = special.roots_hermitenorm(70)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    log_weights = np.log(np.outer(weights, weights).ravel() / (2 * np.pi))
    each = np.arange(4).repeat(len(grid))
    joint = measured_ppca(len(each), 8, 2, seen[each], LIMITS, errors=errors[each])
    given = [model.loadings_, model.mean_, np.float64(model.noise_variance_), np.tile(grid, (4, 1))]
    given += [np.nan_to_num(values[each]), np.ones((len(each), 8), np.int32)]
    *_, x, within = joint.sample_distributions(value=given, seed=0)[0]
    cells = x.log_prob(given[-2]) + within.log_prob(1)
    expected = special.logsumexp(np.sum(cells, axis=1).reshape(4, -1) + log_weights, axis=1)
    found = model.score_samples(pt.measured(values, LIMITS, errors=errors))
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("name", ["PPCA", "GaussianMixture"])
def test_anomaly_scores_allow_for_errors_and_limits(name):
    model, rng = build(name).fit(TRUTH), np.random.default_rng(0)
    del model._memory_  # These rows come from the fit itself, so its parameters have no error.
    rows = model.sample(20_000)
    errors = rng.uniform(0, 2, rows.shape)
    scores = model.anomaly_score(
        pt.measured(rows + errors * rng.normal(size=rows.shape), errors=errors)
    )
    assert stats.kstest(10**-scores, "uniform").statistic < 0.015
    scores = model.anomaly_score(pt.measured(np.where(rows < LIMITS, np.nan, rows), below=LIMITS))
    assert 0.004 < (scores > 2).mean() < 0.012
    column = np.abs(np.corrcoef(TRUTH.T) - np.eye(8)).max(axis=0).argmax()
    dropout = TRUTH[[TRUTH[:, column].argmax()]].copy()
    dropout[0, column] = np.nan
    assert (
        model.anomaly_score(pt.measured(dropout, below=LIMITS)) > model.anomaly_score(dropout) + 3
    )


def test_upper_limits_mirror_lower_ones_in_any_units():
    low, high = (
        pt.measured(HIDDEN, below=LIMITS, above=-np.inf),  # A floor of 0 has no mirror image.
        pt.measured(1e9 - 1e3 * HIDDEN, above=1e9 - 1e3 * LIMITS),
    )
    first, second = (pt.PPCA(2, tol=1e-9, random_state=0).fit(cells) for cells in (low, high))
    np.testing.assert_allclose((1e9 - second.mean_) / 1e3, first.mean_, atol=1e-3)
    assert second.noise_variance_ / 1e6 == pytest.approx(first.noise_variance_, rel=1e-3)


def test_whole_weights_are_repeated_rows():
    cells, weights = pt.measured(HIDDEN, below=LIMITS, errors=ERRORS / 3), np.arange(500) % 3
    model = pt.PPCA(2, scale=True, tol=1e-9, random_state=0)
    weighted = model.fit(cells, sample_weight=weights).score_samples(cells)
    repeated = model.fit(cells[np.arange(500).repeat(weights)]).score_samples(cells)
    np.testing.assert_allclose(weighted, repeated, atol=5e-3)


FRAME = pd.DataFrame(HIDDEN, np.arange(500) + 100, list("abcdefgh"))


def test_a_frame_keeps_its_form_and_limits_go_by_name():
    by_name = pt.measured(FRAME, below=dict(zip("hgfedcb", LIMITS[::-1], strict=False)))
    by_place = pt.measured(HIDDEN, below=[np.nan, *LIMITS[1:]])
    model = pt.PPCA(2, random_state=0).set_output(transform="pandas")
    assert model.fit_transform(by_name).index.equals(FRAME.index)
    pd.testing.assert_frame_equal(
        model.impute(by_name[10:20]),
        pd.DataFrame(model.impute(by_place), FRAME.index, FRAME.columns)[10:20],
    )
    assert model.sample_imputations(by_name, 2)[1].columns.equals(FRAME.columns)
    with pytest.raises(ValueError, match="another order"):
        model.impute(pt.measured(FRAME.iloc[:, ::-1], below=0))
    assert pickle.loads(pickle.dumps(model)).score(by_name) == model.score(by_name)


def test_it_passes_through_scikit_learn_but_is_never_silently_stripped():
    cells = pt.measured(FRAME, below=LIMITS)
    scores = [cross_val_score(make_pipeline(pt.PPCA(rank)), cells, cv=2).mean() for rank in (1, 2)]
    assert scores[1] > scores[0] + 1
    with pytest.raises(TypeError, match="cannot use limits or errors"):
        StandardScaler().fit(cells)


@pytest.mark.parametrize("form", ["array", "frame", "memory map"])
@pytest.mark.parametrize("name", ["PPCA", "GaussianMixture", "GTM"])
def test_a_table_read_by_blocks_gives_the_same_fit(name, form, tmp_path):
    size = {"PPCA": {"n_components": 2}, "GaussianMixture": {"n_clusters": 1}}.get(name, {})
    errors = 0.2 if form == "memory map" else ERRORS / 3
    whole = pt.measured(HIDDEN, below=LIMITS, errors=errors)
    if form == "array":
        stored = pt.measured(da.from_array(HIDDEN, (300, 5)), below=LIMITS, errors=errors)
    elif form == "frame":
        own = pd.DataFrame(errors, FRAME.index).add_suffix("_error")
        stored = pt.measured(dd.from_pandas(FRAME, 2), LIMITS, errors=dd.from_pandas(own, 2))
    else:
        np.save(tmp_path / "cells.npy", HIDDEN)
        stored = pt.measured(np.load(tmp_path / "cells.npy", "r"), below=LIMITS, errors=errors)
    model = build(name, **size).fit(stored)
    slack = 0.1 if name == "GTM" else 2e-3
    assert model.score(whole) == pytest.approx(
        build(name, **size).fit(whole).score(whole), abs=slack
    )
    for call in model.impute, model.score_samples, model.transform:
        answer = call(stored)
        assert hasattr(answer, "compute") == (form != "memory map")
        np.testing.assert_allclose(np.asarray(answer), call(whole), atol=1e-9)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - SIZES.keys() - {"Imputer", "DynamicPPCA"}))
def test_a_model_that_cannot_use_them_says_so(name):
    labels = np.arange(500) % 2
    with pytest.raises(TypeError, match=f"{name} cannot use limits or errors"):
        getattr(pt, name)().fit(pt.measured(HIDDEN, below=LIMITS), labels)


def test_so_do_the_calls_that_cannot():
    cells = pt.measured(HIDDEN, below=LIMITS)
    with pytest.raises(ValueError, match="method='vi' needs cells that are exact"):
        pt.PPCA(2, method="vi").fit(cells)
    with pytest.raises(TypeError, match="partial_fit cannot use limits"):
        pt.PPCA(2).partial_fit(cells)
    with pytest.raises(TypeError, match="PCA cannot use limits"):
        pt.PCA(2).fit(TRUTH).transform(cells)


def with_cell(value):
    table = np.zeros(HIDDEN.shape)
    table[np.flatnonzero(~GAPS[:, 2])[0], 2] = value
    return table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"errors": with_cell(-1)}, r"row 10\d, column 'c' has the negative error -1"),
        ({"errors": with_cell(np.inf)}, r"row 10\d, column 'c' has the error inf"),
        ({"below": 3, "above": with_cell(4)}, r"row 10\d, column 'c' has crossed limits"),
        ({"below": [1, 2]}, r"below must be a number, one for each of 8 columns.*\(2,\)"),
        ({"errors": ERRORS[1:]}, r"\(500, 8\); got shape \(499, 8\)"),
        ({"above": {"z": 1}}, "above names column 'z'"),
        ({"below": "low"}, "below must hold numbers"),
        ({"errors": FRAME[::-1].abs()}, "must have the table's index"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pt.measured(FRAME, **arguments)


def test_a_column_that_is_wholly_beyond_its_limit_is_named():
    with pytest.raises(ValueError, match="No cell is observed in column 'b'"):
        pt.PPCA(2).fit(pt.measured(FRAME.assign(b=np.nan), below=LIMITS))


def test_a_table_of_intervals_alone_is_fitted():
    cells = pt.measured(np.full(TRUTH.shape, np.nan), np.ceil(TRUTH), np.floor(TRUTH))
    assert pt.PPCA(2, random_state=0).fit(cells).noise_variance_ == pytest.approx(NOISE, rel=0.1)


@pytest.mark.filterwarnings("ignore:Heywood")
@pytest.mark.parametrize("name", SIZES)
def test_hard_columns_give_finite_answers(name):
    table = HIDDEN[:40].copy()
    table[:, 0], table[1:, 1], table[0, 1], table[:, 3], table[5] = (
        7,
        np.nan,
        9,
        table[:, 2],
        np.nan,
    )
    limits = np.array([np.nan, 8, LIMITS[2], LIMITS[2], *LIMITS[4:]])
    cells = pt.measured(table, below=limits)
    model = build(name).fit(cells)
    filled = model.impute(cells)
    assert np.isfinite(model.score_samples(cells)).all()
    assert filled[5, 0] == pytest.approx(7, abs=0.05)
    assert filled.min() > -20
    assert (filled[1:, 1] <= 8).all()


def test_a_mistyped_cell_does_not_fling_the_fills_far_below_the_limit():
    table = HIDDEN.copy()
    table[np.flatnonzero(~GAPS[:, 2])[0], 2] = 1e5
    cells = pt.measured(table, below=LIMITS)
    assert rmse(build("FactorAnalysis").fit(cells).impute(cells)) < rmse(LIMITS)


def test_a_wild_leap_of_em_does_not_spoil_the_next_step():
    assert judge_frame("PPCA", varied_frame(20057)).error < 0.5
