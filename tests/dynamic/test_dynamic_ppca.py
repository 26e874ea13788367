"""DynamicPPCA on series whose truth is known."""

from functools import cache

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import ppca_tfp as pt
from ppca_tfp.dynamic import timeline
from ppca_tfp.inference.tensorflow import tfd
from ppca_tfp.joints.dynamic import dynamic_ppca, state_space
from tests.dynamic.simulated import LOADINGS, coverage, hidden, rmse, sensors, subjects

TRUTH = sensors(1500)
TABLE = hidden(TRUTH, list("abcd"))


@cache
def fitted():
    return pt.DynamicPPCA(1, tol=1e-4, random_state=0).fit(TABLE)


@cache
def fitted_panel():
    table = hidden(subjects(100), ["a", "b", "height"])
    return pt.DynamicPPCA(1, time="week", groups="who", random_state=0).fit(table)


def test_the_parameters_are_recovered():
    model = fitted()
    assert model.step_ == pd.Timedelta(hours=1)
    assert model.periods_.tolist() == [24]
    assert_allclose(model.transition_, [[0.9]], atol=0.03)
    assert_allclose(model.loadings_[:, 0], LOADINGS, atol=0.12)
    assert_allclose(model.persistence_, 0.7, atol=0.15)
    assert model.transform(TABLE).var() == pytest.approx(1, abs=0.1)


def test_the_density_and_the_fills_are_those_of_tfps_own_smoother():
    model, rows = fitted(), TRUTH[:12].copy()
    rows.iloc[4:7] = np.nan
    units, (system,) = model.series_.units, model.series_.systems
    z, own, T, Q = system.shared, system.own, system.transition, system.innovation
    W, mean = system.emission[:, z], system.emission[:, 0]
    first = tfd.MultivariateNormalTriL(
        system.first_mean[1:], np.linalg.cholesky(system.first_covariance[1:, 1:])
    )
    theirs = state_space(
        12, W, mean, T[z, z], T[own, own], Q[own, own], system.noise, Q[z, z], T[1:, 0], first
    )
    line, is_empty = timeline(rows.index, clock=model.series_.clock), rows.a.isna().to_numpy()
    cells = np.nan_to_num(units.working(rows.to_numpy(), line, np.arange(4)))
    log_densities = theirs.forward_filter(cells, mask=is_empty)[0].numpy()
    jacobian = ~is_empty * np.log(units.scale).sum()
    assert_allclose(model.score_samples(rows), log_densities - jacobian, atol=1e-9)
    means = theirs.latents_to_observations(*theirs.posterior_marginals(cells, mask=is_empty))[0]
    assert_allclose(model.impute(rows)[4:7], units.restore(means.numpy(), line)[4:7], atol=1e-9)


def test_the_joint_draws_a_series_and_scores_it():
    joint = dynamic_ppca(5, 3, 2)
    draw = joint.sample(seed=[0, 1])
    assert draw.x.shape == (5, 3)
    assert np.isfinite(float(joint.log_prob(draw)))


def test_fills_beat_lines_and_unordered_rows_and_intervals_cover():
    model = fitted()
    peers = TABLE.interpolate(limit_direction="both"), pt.PPCA(2).fit(TABLE).impute(TABLE)
    assert rmse(model.impute(TABLE), TRUTH, TABLE) < 0.85 * min(
        rmse(p, TRUTH, TABLE) for p in peers
    )
    assert 0.87 < coverage(model.impute_interval(TABLE), TRUTH, TABLE) < 0.93


def test_intervals_widen_into_an_outage_and_draws_cross_it_smoothly():
    rows = TRUTH[:60].copy()
    rows.iloc[20:41] = np.nan
    std = fitted().impute_std(rows).a.to_numpy()
    assert (np.diff(std[19:31]) > 0).all() and (np.diff(std[30:42]) < 0).all()
    draws = np.array([draw.a for draw in fitted().sample_imputations(rows, 300, random_state=0)])
    assert np.corrcoef(draws[:, 30], draws[:, 31])[0, 1] == pytest.approx(0.85, abs=0.06)


def test_the_order_of_rows_and_the_form_of_times_change_nothing(rng):
    rows = TABLE[:300]
    wanted = pt.DynamicPPCA(1, random_state=0).fit(rows).impute(rows).to_numpy()
    order = rng.permutation(300)
    forms = [
        rows.tz_localize("UTC").tz_convert("Europe/Berlin"),  # Its clocks change in these days.
        rows.to_period("h"),
        rows.reset_index(),
        rows.reset_index().astype({"when": str}),
    ]
    for table in forms:
        table = table.iloc[order]
        filled = pt.DynamicPPCA(1, random_state=0).fit(table).impute(table)
        assert filled.index.equals(table.index)
        assert_allclose(filled[list("abcd")], wanted[order], atol=1e-6)


def test_a_skipped_row_is_an_empty_row_and_a_repeated_time_shares_its_state():
    model, rows = fitted(), TABLE[:80].copy()
    is_kept = np.arange(80) % 16 < 9
    rows[~is_kept] = np.nan
    assert_frame_equal(model.impute(rows[is_kept]), model.impute(rows)[is_kept])
    twice = pd.concat([TRUTH[:80], TRUTH[:80] * np.nan])
    assert rmse(model.impute(twice)[80:], TRUTH[:80], twice[80:]) < 0.1


@pytest.mark.parametrize("period", [None, 7, 12.42])
def test_periods_are_found_in_a_trend_with_gaps(period):
    table = sensors(500, daily=0).to_numpy() + np.arange(500)[:, None] / 20
    table += np.sin(2 * np.pi * np.arange(500) / period)[:, None] ** 3 if period else 0
    model = pt.DynamicPPCA(1, random_state=0).fit(pt.hide_at_random(table, 0.2, random_state=0))
    assert_allclose(model.periods_, [period] if period else [], rtol=0.003)


def test_neither_a_stray_date_nor_a_duty_cycle_misleads_the_season():
    bursts = sensors(6000)[np.arange(6000) % 200 < 10]
    stray = sensors(500).rename({TRUTH.index[0]: pd.Timestamp("1970")})
    for table in bursts, stray:
        assert pt.DynamicPPCA(1, random_state=0).fit(table).periods_.tolist() == [24]


def test_a_week_is_found_in_three_of_them():
    table = sensors(504, daily=0)
    table[(table.index.hour // 9 == 1) & (table.index.day_of_week < 5)] += 2
    assert pt.DynamicPPCA(1, random_state=0).fit(table).periods_.tolist() == [24, 168]


def test_series_that_are_not_told_apart_are_warned_of():
    with pytest.warns(UserWarning, match="groups="):
        pt.DynamicPPCA(1, time="week").fit(subjects(5))


def test_forecasts_cover_and_follow_the_cycle(tmp_path):
    model, later = fitted(), sensors(4000, seed=5)
    starts = np.arange(48, 3990, 60)
    found = np.array([model.forecast(6, later[start - 48 : start]) for start in starts])
    truth = np.array([later[start : start + 6] for start in starts])
    assert 0.86 < np.mean((found[:, 1] < truth) & (truth < found[:, 2])) < 0.94
    model.save(tmp_path / "model.ppca")
    mean, _, high = pt.load(tmp_path / "model.ppca").forecast(30)
    longer = TABLE.reindex(sensors(1530).index)
    assert_frame_equal(mean, model.impute(longer)[1500:], check_freq=False)
    assert_allclose(high, model.impute_interval(longer)[1][1500:])


@pytest.mark.parametrize(
    "options",
    [
        {"freq": "ME"},
        {"freq": "QS"},
        {"freq": "YE"},
        {"freq": "D", "tz": "Europe/London"},
        {"freq": "100ms", "tz": "Asia/Tokyo"},
    ],
)
def test_forecasts_follow_the_calendar(options):
    times = pd.date_range("2024-03-01", periods=34, **options)
    model = pt.DynamicPPCA(1).fit(sensors(28).set_axis(times[:28]))
    assert model.forecast(6)[0].index.tolist() == times[28:].tolist()


def test_new_subjects_get_offsets_of_their_own():
    truth = subjects(150, seed=2)
    table = hidden(truth, ["a", "b", "height"])
    model, names = fitted_panel(), ["a", "b"]
    filled, best = model.impute(table), table[names].to_numpy(copy=True).reshape(6, -1)
    covariance = 4 + 0.5 ** np.abs(np.arange(6) - np.arange(6)[:, None])
    for visits in best.T:
        seen = ~np.isnan(visits)
        visits[:] = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], visits[seen])
    errors = [
        rmse(each, truth[names], table[names]) for each in (filled[names], best.reshape(-1, 2))
    ]
    assert errors[0] < 1.03 * errors[1]
    assert rmse(filled.height, truth.height, table.height) < 0.1
    interval = [end[names] for end in model.impute_interval(table)]
    assert 0.85 < coverage(interval, truth[names], table[names]) < 0.95


def test_each_subject_is_forecast_in_the_tables_layout():
    table = subjects(3, seed=2)
    mean = fitted_panel().forecast(2, pl.from_pandas(table))[0]
    assert mean.columns == table.columns.tolist()
    assert mean["week"].to_list() == [42, 49] * 3
    assert mean["who"].to_list() == np.repeat(table.who[:3], 2).tolist()
    assert_allclose(mean["height"], np.repeat(table.height[:3], 2), atol=0.5)
    indexed = table.set_index(["who", "week"])
    model = pt.DynamicPPCA(1, time="week", groups="who").fit(indexed)
    assert model.forecast(1)[0].index.tolist() == [(who, 42) for who in table.who[:3]]


def test_limits_are_used_in_the_fit_and_respected():
    truth = sensors(500)
    table = truth.where(truth > -0.8)
    limited = pt.measured(table, below=-0.8)
    model = pt.DynamicPPCA(1, random_state=0).fit(limited)
    filled = model.impute(limited)
    assert rmse(filled, truth, table) < 0.55 * rmse(table.fillna(-0.8), truth, table)
    assert 0.84 < coverage(model.impute_interval(limited), truth, table) < 0.96
    for answer in filled, *model.sample_imputations(limited, 2):
        assert (answer[table.isna()].max() <= -0.8).all()
    # With one limit in a series, propagation is exact: the chance of the limit joins the density.
    rows = truth[:9].copy()
    rows.iloc[4, 0] = np.nan
    nodes, weights = np.polynomial.legendre.leggauss(30)
    grid = nodes - 1.5
    scores = [model.score_samples(rows.fillna(value)).sum() for value in grid]
    wanted = np.log(weights @ np.exp(scores))
    assert model.score_samples(pt.measured(rows, below=-0.5)).sum() == pytest.approx(
        wanted, abs=0.002
    )


def test_a_cell_with_a_large_error_counts_for_little(rng):
    truth = sensors(500)
    errors = np.where(rng.random(truth.shape) < 0.2, 2.0, 0.01)
    table = hidden(truth + errors * rng.normal(size=truth.shape), list("abcd"))
    found = [
        rmse(pt.DynamicPPCA(1, random_state=0).fit(X).impute(X), truth, table)
        for X in (pt.measured(table, errors=errors), table)
    ]
    assert found[0] < 0.8 * found[1]


def test_a_wide_table_is_cut_into_blocks_of_related_columns(rng):
    factors = rng.normal(size=(80, 2)).cumsum(axis=0)
    table = np.tile(factors, 25) + 0.2 * rng.normal(size=(80, 50))
    model = pt.DynamicPPCA(1, tol=0.1).fit(table)
    assert sorted(set(block % 2) for block in model.series_.blocks) in ([{0}, {1}], [{1}, {0}])
    assert model.transform(table).shape == (80, 2)


@pytest.mark.parametrize(
    ("arguments", "table", "message"),
    [
        ({"time": "day"}, TABLE, "neither a column nor a level"),
        ({"groups": "a"}, TABLE.to_numpy(), "must be a DataFrame"),
        ({"time": "a"}, TABLE.assign(a="noon"), "like 'noon'"),
        ({}, TABLE.reset_index().assign(due=TABLE.index), "'when', 'due' all hold dates"),
        ({"periods": "1D"}, TABLE.to_numpy(), "number of steps"),
        ({"periods": [24, 1]}, TABLE, "A period"),
    ],
)
def test_bad_arguments_are_named(arguments, table, message):
    with pytest.raises(ValueError, match=message):
        pt.DynamicPPCA(**arguments).fit(table)


def test_rows_must_come_with_their_times_and_all_at_once():
    for table in TABLE.reset_index(drop=True), TABLE.to_numpy():
        with pytest.raises(ValueError, match="times in its index"):
            fitted().impute(table)
    with pytest.raises(TypeError, match="compute"):
        fitted().impute(da.from_array(TABLE.to_numpy()))


def test_the_plot_shows_one_series_with_its_fills_and_forecast():
    table = hidden(subjects(3, seed=2), ["a"], 0.4)[::-1]
    ax = pt.plots.series(fitted_panel(), table, "a", group="2-1", n_ahead=2)
    _, fills, ahead = ax.lines
    own = fitted_panel().impute(table).query("who == '2-1'")[::-1]
    is_drawn = ~np.isnan(fills.get_ydata())
    assert is_drawn.any()
    assert_allclose(fills.get_xydata()[is_drawn], own[["week", "a"]][is_drawn])
    assert ahead.get_xdata().tolist() == [42, 49]
    plt.close(ax.figure)


@pytest.mark.parametrize("frequency", ["h", "W", "M", "Q-MAR", "Y"])
@pytest.mark.parametrize("is_index", [True, False])
def test_periods_are_forecast_as_periods(frequency, is_index, rng, tmp_path):
    periods = pd.period_range("1980", periods=43, freq=frequency, name="when")
    table = pd.DataFrame(rng.normal(size=(40, 2)).cumsum(axis=0), periods[:40], ["a", "b"])
    pt.DynamicPPCA(1).fit(table if is_index else table.reset_index()).save(tmp_path / "model")
    mean = pt.load(tmp_path / "model").forecast(3)[0]
    pd.testing.assert_index_equal(mean.index if is_index else pd.Index(mean["when"]), periods[40:])
