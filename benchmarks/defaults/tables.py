"""Seeded tables of many shapes and kinds, with the blemishes and the gaps that real ones have."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from sklearn import datasets

MOST_CELLS = 12_000
_BLEMISH_CHANCE = 0.1


class Case(NamedTuple):
    """`truth` is NaN where a cell of `table` is mistyped."""

    truth: np.ndarray
    table: np.ndarray
    about: str


def varied_table(seed: int, most_cells: int = MOST_CELLS) -> Case:
    rng = np.random.default_rng([seed, 1999])
    n_rows, n_columns = stats.loguniform([6, 2], [2000, 150]).rvs(random_state=rng).astype(int)
    n_rows = min(n_rows, most_cells // n_columns)
    source = rng.choice([*_PUBLISHED, *MARGINS, "mixed", "mixed", "proportions"])
    if source in _PUBLISHED:
        whole = _published(source)
        truth = rng.permutation(rng.permutation(whole)[:n_rows], axis=1)[:, :n_columns]
    else:
        truth = _simulated(source, factor_scores(n_rows, n_columns, rng), rng)
    blemishes = [name for name in _BLEMISHES if rng.random() < _BLEMISH_CHANCE]
    for name in blemishes:
        truth = _BLEMISHES[name](truth, rng)
    table = truth.copy()
    if rng.random() < _BLEMISH_CHANCE:
        blemishes.append("mistyped cells")
        cells = rng.integers(truth.size, size=1 + truth.size // 400)
        table.flat[cells] += 10.0 ** rng.integers(1, 5) * truth.std(0)[cells % truth.shape[1]]
        truth.flat[cells] = np.nan
    pattern = rng.choice([*PATTERNS, "scattered", "scattered"])
    gaps = PATTERNS[pattern](truth, rng.choice([0.05, 0.1, 0.2, 0.3, 0.5, 0.8]), rng)
    gaps = sparing(2, gaps, rng)
    table[gaps] = np.nan
    about = [f"{source} {len(table)} x {table.shape[1]}", f"{gaps.mean():.0%} {pattern}"]
    return Case(truth, table, ", ".join(about + blemishes))


def sparing(n_cells, gaps, rng):
    """Leave each column at least so many cells."""
    return gaps & (np.argsort(np.argsort(gaps + rng.random(gaps.shape), axis=0), axis=0) >= n_cells)


@cache
def _published(name):
    return getattr(datasets, f"load_{name}")().data


def factor_scores(n_rows, n_columns, rng):
    """Standardised columns that share a few factors, which may curve or form clusters."""
    latent = rng.standard_normal((n_rows, rng.integers(1, 7)))
    match rng.integers(4):
        case 0:
            centres = 3 * rng.standard_normal((rng.integers(2, 7), latent.shape[1]))
            latent = latent / 2 + rng.choice(centres, n_rows)
        case 1:
            latent = np.hstack([latent, np.sin(2 * latent)])
    signal = stats.zscore(latent @ rng.standard_normal((latent.shape[1], n_columns)))
    return stats.zscore(signal + rng.normal(0, 10 ** rng.uniform(-1.5, 0.2), signal.shape))


def _simulated(source, scores, rng):
    if source == "proportions":
        return special.softmax(scores, axis=1)
    names = rng.choice(list(MARGINS) if source == "mixed" else [source], scores.shape[1])
    return np.column_stack([MARGINS[n](z, rng) for n, z in zip(names, scores.T, strict=True)]) * 1.0


def _with_column(table, rng, values):
    return np.insert(table, rng.integers(table.shape[1]), values, axis=1)


def _outages(truth, share, rng):
    periods = np.sort(rng.integers(12, size=len(truth)))
    instruments = rng.integers(5, size=truth.shape[1])
    return (rng.random((12, 5)) < share)[np.ix_(periods, instruments)]


def _two_forms(truth, share, rng):
    """Each row lacks the columns of the other form."""
    forms = rng.permutation(truth.shape[1]) % 3
    return (forms == rng.integers(2, size=(len(truth), 1))) | (rng.random(truth.shape) < share / 4)


def _dropouts(truth, share, rng):
    last = rng.uniform(0, 1 / min(2 * share, 1), (len(truth), 1))
    return np.linspace(0, 1, truth.shape[1]) > last


def _dependent(truth, share, rng):
    """Gaps are likelier in rows that are high in the first column, which has none."""
    ranks = stats.rankdata(np.nan_to_num(truth[:, :1]), axis=0) / len(truth)
    return (rng.random(truth.shape) < min(2 * share, 0.9) * ranks) & (np.arange(truth.shape[1]) > 0)


_PUBLISHED = ["breast_cancer", "diabetes", "digits", "iris", "wine"]
MARGINS = {
    "gaussian": lambda z, rng: z,
    "heavy tails": lambda z, rng: stats.t.ppf(special.ndtr(z), 3),
    "lognormal": lambda z, rng: np.exp(rng.uniform(0.4, 1.6) * z),
    "counts": lambda z, rng: rng.poisson(10 ** rng.uniform(-0.7, 1.7) * np.exp(0.7 * z)),
    "ratings": lambda z, rng: np.digitize(z, np.sort(rng.normal(size=rng.integers(3, 7)))),
    "yes or no": lambda z, rng: z > rng.normal(0.3, 0.8),
    "mostly zero": lambda z, rng: np.expm1(np.maximum(z - rng.uniform(0, 1.2), 0)),
}
_BLEMISHES = {
    "repeated rows": lambda t, rng: rng.choice(t[: max(len(t) // 4, 3)], len(t)),
    "a copied column": lambda t, rng: _with_column(t, rng, t[:, -1]),
    "a total": lambda t, rng: _with_column(t, rng, t.sum(axis=1)),
    "a constant": lambda t, rng: _with_column(t, rng, 3.5),
    "unlike units": lambda t, rng: t * 10 ** rng.uniform(-5, 5, t.shape[1]),
    "extreme units": lambda t, rng: t * rng.choice([1e-11, 1e11]),
}
PATTERNS = {
    "scattered": lambda t, share, rng: rng.random(t.shape) < share,
    "uneven": lambda t, share, rng: rng.random(t.shape) < rng.beta(share, 1 - share, t.shape[1]),
    "outages": _outages,
    "two forms": _two_forms,
    "dropouts": _dropouts,
    "dependent": _dependent,
}
