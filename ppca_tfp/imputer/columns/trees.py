"""Boosted oblivious trees (Prokhorenkova et al., 2018), in folds that are then averaged.

Every node of a level asks the same question, so a tree is a small table, quick to apply and
simple to save. The folds say when to stop, and give each row a prediction that did not see it.
"""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.imputer.columns import growing
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

N_FOLDS = 4
_MOST_BINS = 48
# On real tables of fewer rows, trees improve neither the fills nor the synthetic rows.
_FEWEST_ROWS = 200
# Standardised features that agree this far are equal, so that rounding decides no cut.
_DECIMALS = 5
_PENALTY = 3.0
# The fewest and the most features that a tree sees, on average.
_FEATURES_SEEN = 3, 12


class Growth(NamedTuple):
    """How trees are grown. Each sees a share of the rows, and a share of the features."""

    rate: float = 0.15
    most_rounds: int = 150
    most_depth: int = 6
    patience: int = 8
    shares: tuple[float, float] = (0.6, 0.5)


class Bins(NamedTuple):
    """Rows (N, F) as the numbers (F, N) of their bins, and each feature's thresholds (F, B)."""

    numbers: np.ndarray
    thresholds: Array
    sizes: Indices

    @classmethod
    def of(cls, features: Array) -> Self:
        """Cut at evenly spaced ranks, half-way between distinct values."""
        by_feature = np.ascontiguousarray(features.T)
        n_cuts = min(_MOST_BINS, max(len(features) // (2 * FEWEST_ROWS_BEHIND), 2)) - 1
        ranks = (np.arange(1, n_cuts + 1) * len(features)) // (n_cuts + 1)
        thresholds = np.full((len(by_feature), n_cuts + 1), np.inf)
        numbers, sizes = np.empty(by_feature.shape, np.uint8), np.empty(len(by_feature), np.intp)
        for place, ordered in enumerate(np.sort(by_feature, axis=1).round(_DECIMALS)):
            # A value that many rows share gets a cut on either side.
            sides = [ordered.searchsorted(ordered[ranks], side) for side in ("left", "right")]
            is_shared = sides[1] - sides[0] >= FEWEST_ROWS_BEHIND
            starts = np.unique(np.append(sides[0], sides[1][is_shared]))
            starts = starts[(starts > 0) & (starts < len(ordered))]
            starts = starts[:: -(-len(starts) // n_cuts) or 1]
            cuts = (ordered[starts - 1] + ordered[starts]) / 2
            thresholds[place, : len(cuts)], sizes[place] = cuts, max(len(cuts), 1) + 1
            numbers[place] = cuts.searchsorted(by_feature[place])
        return cls(numbers, thresholds, sizes)


@record("trees")
class Trees(NamedTuple):
    """T trees in each of J folds. A row's leaf has a bit for each level: feature > threshold.

    features, thresholds : (J, T, depth).
    values : (J, T, 2^depth, K), 0 in a leaf that rests on only a few rows.
    """

    features: np.ndarray
    thresholds: Array
    values: np.ndarray

    def predict(self, features: Array, folds: Indices | None = None) -> Array:
        """Return the folds' mean scores (n, K) for rows (n, F), or each row's own fold's."""
        scores = np.zeros((len(features), self.values.shape[-1]))
        if self.values.size == 0:
            return scores
        if folds is None:
            flat = (part.reshape(-1, *part.shape[2:]) for part in self)
            growing.apply(np.ascontiguousarray(features.T), *flat, scores)
            return scores / len(self.values)
        for fold, parts in enumerate(zip(*self, strict=True)):
            own = scores[rows := folds == fold]
            growing.apply(np.ascontiguousarray(features[rows].T), *parts, own)
            scores[rows] = own
        return scores


def folds_of(n_rows: int) -> Indices:
    """Return the fold (N,) that holds out each row, of rows in random order."""
    return np.arange(n_rows) * N_FOLDS // max(n_rows, 1)


def fit_trees(
    kind: int, bins: Bins, target: Array, start: Array, growth: Growth, rng: np.random.Generator
) -> tuple[Trees, Array]:
    """Improve scores (N, K) under a loss of `growing`. Also return their held-out values."""
    (n_features, n_rows), n_outputs = bins.numbers.shape, start.shape[1]
    depth = int(np.clip(np.log2(n_rows / 8), 2, growth.most_depth))
    splits = np.zeros((N_FOLDS, growth.most_rounds, depth, 2), np.intp)
    values = np.zeros((N_FOLDS, growth.most_rounds, 2**depth, n_outputs), np.float32)
    n_rounds, scores = 0, start
    if n_features and n_rows >= _FEWEST_ROWS:
        # The classes' steps add up in the difference between their scores.
        rate = growth.rate / (1 + (kind == growing.SOFTMAX) / 2)
        penalty = _PENALTY / (3 if kind == growing.SOFTMAX else 1)
        n_rounds, scores = growing.boost(
            kind,
            bins.numbers,
            bins.sizes,
            np.ascontiguousarray(target, np.float64),
            np.ascontiguousarray(start),
            folds_of(n_rows).searchsorted(np.arange(N_FOLDS + 1)),
            (rate, penalty, FEWEST_ROWS_BEHIND),
            (
                growth.shares[0],
                float(np.clip(growth.shares[1] * n_features, *_FEATURES_SEEN)) / n_features,
            ),
            growth.patience,
            rng.random(4 * (n_rows + n_features)),
            np.empty((n_features, 2 ** (depth - 1), 2, bins.sizes.max())),
            splits,
            values,
        )
    features, cuts = splits[:, :n_rounds].transpose(3, 0, 1, 2)
    thresholds = np.ascontiguousarray(bins.thresholds[features, cuts])
    return Trees(features.astype(np.int32, "C"), thresholds, values[:, :n_rounds].copy()), scores
