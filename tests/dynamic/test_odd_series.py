"""Tables and times that must never break a fit, since the Imputer tries one on any dated frame."""

import numpy as np
import pandas as pd
import pytest

from ppca_tfp.dynamic import fit_series, hide_like_outages, timeline


def odd_series(seed):
    rng = np.random.default_rng(seed)
    N, D = rng.choice([1, 2, 3, 7, 30, 90]), rng.choice([1, 2, 4])
    X = rng.normal(size=(N, D))
    t = np.arange(N)[:, None]
    shapes = [X, X.cumsum(0), X.round() > 0, X * 0 + t, X * 0 + t % 2, 1.2**t + X, np.exp(5 * X)]
    X = shapes[rng.integers(len(shapes))] * rng.choice([1e-9, 1, 1e9])
    X[:, -1] = [X[:, -1], X[:, 0], 3, np.nan][rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])]
    X[rng.random(X.shape) < rng.choice([0, 0.2, 0.8])] = np.nan
    days = [np.arange(N), rng.integers(4, size=N), np.zeros(N), np.exp(rng.uniform(-9, 9, N))]
    times = pd.Timestamp("2020") + pd.to_timedelta(days[rng.integers(4)], "D")
    times = times.where(rng.random(N) >= rng.choice([0, 0, 0.3, 1]))
    groups = [None, None, rng.integers(3, size=N), np.arange(N), np.arange(N) // 2][rng.integers(5)]
    return X, timeline(times, groups), rng


@pytest.mark.parametrize("seeds", np.arange(45).reshape(3, -1).tolist(), ids=range(3))
def test_answers_are_finite_and_near_the_data(seeds):
    for seed in seeds:
        X, line, rng = odd_series(seed)
        model, gaps = fit_series(X, line, rng).parameters, np.isnan(X)
        mean, variance = model.moments(X, line)
        assert np.isfinite([mean, variance, *model.draws(X, line, 2, rng)]).all(), seed
        assert np.array_equal(variance > 0, gaps), seed
        assert np.array_equal(mean[~gaps], X[~gaps]), seed
        assert (np.abs(mean) <= 10 * np.abs(np.nan_to_num(X)).max(axis=0)).all(), seed
        assert not (hide_like_outages(gaps, line, rng) & gaps).any()
