"""The tables on which imputers are compared, and the three ways in which their cells are hidden."""

import numpy as np
from scipy.special import expit
from sklearn import datasets

import ppca_tfp as pt
from benchmarks import harness

HIDDEN_SHARE = 0.2
_MOST_ROWS = 3000

# The Imputer's defaults were chosen with these tables and the published ones in view.
DEVELOPMENT = ["wine", "breast_cancer", "Boston", "College", "meats", "concrete"]
# These were first scored once the defaults were fixed.
UNSEEN = ["diabetes", "bdims", "Hitters", "fgl", "diamonds", "CASchools"]
ALL = [*DEVELOPMENT, *UNSEEN, *harness.REAL_TABLES]
# Gaps other than at random are tried on these.
PATTERNED = ["wine", "Boston", "concrete", "diabetes", "CASchools", "oil_flow"]

_R_PACKAGES = {
    "Boston": "MASS",
    "College": "ISLR",
    "meats": "modeldata",
    "concrete": "modeldata",
    "bdims": "openintro",
    "Hitters": "ISLR",
    "fgl": "MASS",
    "diamonds": "ggplot2",
    "CASchools": "AER",
}


def load(name: str) -> np.ndarray | None:
    """Return a table's numeric columns, or None if it is a published one that is absent."""
    if name in harness.REAL_TABLES:
        return harness.real_table(name)
    if name not in _R_PACKAGES:
        return getattr(datasets, f"load_{name}")().data
    frame = harness.r_table(_R_PACKAGES[name], name, _MOST_ROWS)
    return np.ascontiguousarray(frame.select_dtypes("number"), np.float64)


def with_gaps(truth: np.ndarray, pattern: str) -> np.ndarray:
    """Hide a fifth of the cells: at "random", in "blocks", or "dependent" on other columns."""
    if pattern == "random":
        return harness.hide(truth, HIDDEN_SHARE)
    if pattern == "blocks":
        return pt.hide_blocks(truth, HIDDEN_SHARE, random_state=0)
    # A third of the columns stay whole. Each of the rest goes missing where one of them is high.
    rng, n_columns = np.random.default_rng(0), truth.shape[1]
    whole = rng.permutation(n_columns)[: n_columns // 3]
    drivers = truth[:, rng.choice(whole, n_columns)]
    chance = expit(1.5 * (drivers - np.nanmean(drivers, 0)) / np.nanstd(drivers, 0) - 1.2)
    chance[:, whole] = 0
    return np.where(rng.random(truth.shape) < chance, np.nan, truth)


def error_unit(name: str, truth: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation; for images, that of the whole table."""
    std = np.nanstd(truth, axis=None if name == "mnist_5k" else 0)
    return np.broadcast_to(np.where(std > 0, std, 1), truth.shape[1:])
