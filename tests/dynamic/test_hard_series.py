"""Series that break the model's assumptions."""

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic import hide_like_outages, timeline
from ppca_tfp.dynamic.spikes import spikes, tallest_real
from ppca_tfp.dynamic.tails import Tails
from tests.dynamic.simulated import autoregression, coverage, hidden, rmse, sensors


def test_spikes_are_ignored_but_returned_and_scored():
    truth, rng = sensors(), np.random.default_rng(2)
    sound = hidden(truth, list("abcd"))
    is_spike = (rng.random(truth.shape) < 0.01) & sound.notna()
    X = (sound + is_spike * rng.choice([-40, 25, 300], truth.shape)).sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="taken for errors"):
        model = pt.DynamicPPCA(1, random_state=0).fit(X)
    with pytest.warns(UserWarning, match="taken for errors"):
        tables = [model.impute(X), *model.impute_interval(X), *model.sample_imputations(X, 1)]
    best = pt.DynamicPPCA(1, random_state=0).fit(sound).impute(sound)
    assert rmse(tables[0].sort_index(), truth, sound) < 1.05 * rmse(best, truth, sound)
    assert (model.outlier_cells(X).sort_index() == is_spike).all(axis=None)
    for table in tables:
        pd.testing.assert_frame_equal(table.where(X.notna()), X)
    assert model.score_samples(X)[is_spike.any(axis=1)[X.index]].max() < -100


def test_a_spike_is_found_among_few_values_but_a_rare_rating_is_not_one():
    rng = np.random.default_rng(0)
    ratings = rng.choice([1.0, 2, 3], (300, 2))
    ratings[100], ratings[200, 0] = 9, 9999
    rows, line = Readings(ratings), timeline(None, n_rows=300)
    assert np.argwhere(spikes(rows, line, tallest_real(rows, line))).tolist() == [[200, 0]]


def test_shifts_showers_and_giant_series_are_not_spikes():
    rng, steps = np.random.default_rng(0), np.arange(1000)
    noise = autoregression(rng, (1000, 3), 0.5)
    showers = rng.gamma(0.5, size=1000) * (rng.random(1000) < 0.2)
    giant = (steps % 20 + noise[:, 1]) * np.where(steps < 20, 1000, 1)
    rows = Readings(np.column_stack([noise[:, 0] + 100 * (steps >= 510), showers, giant]))
    line = timeline(None, steps // 20)
    assert not spikes(rows, line, tallest_real(rows, line)).any()


@pytest.mark.parametrize(
    "model", [pt.DynamicPPCA(1), pt.Imputer(effort=0.1)], ids=["alone", "blend"]
)
def test_calm_and_restless_series_each_get_honest_intervals(model):
    rng, (week, who) = np.random.default_rng(0), np.indices((30, 40)).reshape(2, -1)
    cells = autoregression(rng, (30, 40), 0.7).ravel() * np.where(who % 2, 6, 1)
    truth = pd.DataFrame({"who": who, "week": week, "a": cells})
    X = hidden(truth, ["a"], 0.25)
    model.set_params(time="week", groups="who", random_state=0).fit(X)
    for own in who % 2 == 0, who % 2 == 1:
        assert 0.8 < coverage(model.impute_interval(X[own]), truth[own], X[own]) < 0.98
    if isinstance(model, pt.DynamicPPCA):
        _, low, high = model.forecast(1)
        widths = (high - low)["a"]
        assert widths[1::2].mean() > 3 * widths[::2].mean()


def test_the_farthest_draws_stay_sane_and_agree_with_the_stated_variance():
    tails = Tails(np.ones(1), 3.0)
    assert tails.errors(1.96) == pytest.approx(3.182, abs=0.002)
    assert tails.errors(5.0) < 16
    draws = tails.errors(np.random.default_rng(0).normal(size=10**6))
    assert draws.var() == pytest.approx(tails.inflation[0], rel=0.02)


def test_cells_hidden_in_a_sparse_column_have_neighbours_as_near_as_its_gaps_do():
    rng = np.random.default_rng(0)
    gaps = np.column_stack([rng.random(2000) < 0.1, np.arange(2000) % 4 > 0])
    marks = hide_like_outages(gaps, timeline(None, n_rows=2000), rng)[:, 1]
    left = np.flatnonzero(~gaps[:, 1] & ~marks)
    assert np.abs(np.flatnonzero(marks)[:, None] - left).min(axis=1).mean() < 5
