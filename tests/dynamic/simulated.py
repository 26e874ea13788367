"""Series whose truth is known."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

LOADINGS = np.array([1.0, 0.8, -0.6, 0.5])


def autoregression(rng, shape, rate):
    """With unit variance, along the first axis."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - rate**2)
    return lfilter([1], [1, -rate], shocks, axis=0)


def sensors(n_rows=600, seed=0, daily=1.0):
    """Four hourly columns: a factor of rate 0.9, own noise of rate 0.7, and a daily cycle."""
    rng = np.random.default_rng(seed)
    cells = autoregression(rng, (n_rows, 1), 0.9) * LOADINGS
    cells += 0.4 * autoregression(rng, cells.shape, 0.7) + 0.1 * rng.normal(size=cells.shape)
    cells += daily * np.sin(2 * np.pi * np.arange(n_rows)[:, None] / 24 + np.arange(4))
    index = pd.date_range("2024-03-20", periods=n_rows, freq="h", name="when")
    return pd.DataFrame(cells, index, list("abcd"))


def subjects(n_subjects, seed=0, n_visits=6):
    """Weekly visits, with an offset for each subject and a height that never changes."""
    rng = np.random.default_rng(seed)
    shape = n_visits, n_subjects, 2
    cells = 2 * rng.normal(size=shape[1:]) + autoregression(rng, shape, 0.5)
    week, who = np.indices(shape[:2]).reshape(2, -1)
    frame = pd.DataFrame({"who": [f"{seed}-{each}" for each in who], "week": 7 * week})
    height = rng.normal(170, 10, n_subjects)[who]
    return frame.assign(a=cells[..., 0].ravel(), b=cells[..., 1].ravel(), height=height)


def hidden(frame, columns, share=0.2, seed=1):
    marks = np.random.default_rng(seed).random((len(frame), len(columns))) < share
    return frame.assign(**frame[columns].mask(marks))


def rmse(filled, truth, table):
    gaps = np.asarray(pd.isna(table))
    return np.sqrt(np.mean((np.asarray(filled)[gaps] - np.asarray(truth)[gaps]) ** 2))


def coverage(interval, truth, table):
    gaps = np.asarray(pd.isna(table))
    low, high, truth = (np.asarray(each)[gaps] for each in (*interval, truth))
    return np.mean((low <= truth) & (truth <= high))
