"""Draw landmarks so that a few unusual rows, which may hold a leading axis, are not left out.

A row's chance rises with its share of the leading axes of a small pilot embedding, or of what those
axes miss. Weighted by 1 / chance, the landmarks still stand for the whole table.
"""

from collections.abc import Callable

import numpy as np

from ppca_tfp.nonlinear import spectral
from ppca_tfp.typing import Array, Indices

# Each round draws pilots among the rows that the earlier ones describe worst.
_PILOT_ROUNDS, _PILOTS_A_ROUND = 3, 12


def importance(
    to_rows: Callable[[Indices], Array], diagonal: Array, rank: int, rng: np.random.Generator
) -> Array:
    """Return how much each row matters to the leading axes, (N,), each at least 1 / N.

    `to_rows` gives all rows' similarities (N, P) to P chosen ones, and `diagonal` (N,) is each
    row's similarity to itself. Each round adds pilots from the rows worst represented so far, so
    that one remote group cannot hide another.
    """
    n_rows = len(diagonal)
    pilots, columns = np.empty(0, np.intp), np.empty((n_rows, 0))
    missed = np.full(n_rows, 1 / n_rows)
    for _ in range(_PILOT_ROUNDS):
        added = rng.choice(n_rows, _PILOTS_A_ROUND, p=missed)
        pilots, columns = np.append(pilots, added), np.hstack([columns, to_rows(added)])
        matrix = columns[pilots]
        squared_lengths = diagonal - 2 * columns.mean(axis=1) + matrix.mean()
        found = spectral.embed_exactly(matrix, min(rank, len(pilots) - 1), rng)
        features = columns @ found.projection - found.shift
        # Path lengths and some kernels are not inner products, so the axes can also overshoot.
        missed = _shares(np.abs(squared_lengths - np.vecdot(features, features)))
    basis = np.linalg.qr(features - features.mean(axis=0)).Q
    leverages = _shares(np.vecdot(basis, basis))
    return np.maximum(np.maximum(missed, leverages), 1 / n_rows)


def draw(importances: Array, count: int, rng: np.random.Generator) -> tuple[Indices, Array]:
    """Return `count` < N distinct positions, in order, and how many rows each stands for."""
    is_certain = np.zeros(len(importances), bool)
    while True:
        chances = np.where(is_certain, 0, importances)
        chances *= (count - is_certain.sum()) / chances.sum()
        if chances.max() < 1:
            break
        is_certain |= chances >= 1
    # Even steps along the shuffled chances meet each row with its chance, and none twice.
    order = rng.permutation(np.flatnonzero(~is_certain))
    steps = rng.random() + np.arange(count - is_certain.sum())
    met = order[np.searchsorted(chances[order].cumsum()[:-1], steps)]
    chosen = np.union1d(np.flatnonzero(is_certain), met)
    return chosen, 1 / np.where(is_certain, 1, chances)[chosen]


def _shares(amounts: Array) -> Array:
    """Scale amounts to sum to 1. Zeros are shared evenly."""
    return amounts / amounts.sum() if amounts.any() else np.full(len(amounts), 1 / len(amounts))
