"""Categorical columns as the numbers that the latent models see: indicators, or a rank."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.data.kinds import FEW_LEVELS
from ppca_tfp.data.readings import Readings
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

# Levels past the first few get a class of their own only with this share of the cells.
_MOST_CLASSES, _CLASS_SHARE = 20, 0.02
# The latent models are never trusted to rule a class out by more than this factor.
_LEAST_RATIO = 0.05
# The variance of a rank that is known to the nearest whole number.
_ROUNDING = 1 / 12


def fewest_rows(n_rows: int) -> float:
    """Return the rows that a level needs to have an effect of its own. A short table asks less."""
    return float(np.clip(n_rows / 10, 2, FEWEST_ROWS_BEHIND))


@record("factor")
class Factor(NamedTuple):
    """The L levels of a column, in K classes. A common level is a class; rare ones share one.

    shares : (L,) of the observed cells.
    classes : (L,) the class of each level.
    embedding : (L, R) what stands for each level: the indicators of all classes but the first,
        or its rank if the levels are ordered.
    """

    shares: Array
    classes: Indices
    embedding: Array
    is_ordered: bool = False

    @classmethod
    def of(cls, codes: Array, n_levels: int, is_ordered: bool) -> Self:
        """Count the codes (N,) of two or more levels, with NaN in the gaps."""
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=n_levels)
        shares, levels = counts / counts.sum(), np.arange(n_levels)
        if is_ordered:
            bands = ((shares.cumsum() - shares / 2) * FEW_LEVELS).astype(np.intp)
            bands = np.cumsum(counts > 0).clip(1) if n_levels <= FEW_LEVELS else bands
            return cls(
                shares,
                np.unique(bands, return_inverse=True)[1],
                levels[:, None].astype(np.float64),
                True,
            )
        order = np.argsort(-counts, kind="stable")
        is_common = counts >= fewest_rows(counts.sum())
        is_common &= (shares >= _CLASS_SHARE) | (np.count_nonzero(counts) <= FEW_LEVELS)
        n_common = int(np.clip(is_common.sum(), 1, _MOST_CLASSES))
        classes = np.minimum(np.argsort(order), n_common) * (counts > 0)
        return cls(shares, classes, np.eye(classes.max() + 1)[classes, 1:])

    @classmethod
    def of_values(cls, values: Array, levels: Array) -> Self:
        """Take the values (N,) of a number that has only these sorted levels (L,)."""
        codes = levels.searchsorted(values[~np.isnan(values)]).clip(0, len(levels) - 1)
        places, counts = np.arange(len(levels)), np.bincount(codes, minlength=len(levels))
        return cls(counts / len(codes), places, places[:, None].astype(np.float64))

    @property
    def has_shared_classes(self) -> bool:
        """Whether any class has several levels."""
        return bool(np.count_nonzero(self.shares) > self.classes.max() + 1)

    @property
    def class_shares(self) -> Array:
        """(K,)."""
        return np.asarray(np.bincount(self.classes, self.shares), np.float64)

    def embedded(self, codes: Array) -> Array:
        """Return (..., R) for codes (...), with NaN for a gap."""
        table = np.vstack([self.embedding, np.full(self.embedding.shape[1], np.nan)])
        return table[np.nan_to_num(codes, nan=-1).astype(np.intp)]

    def evidence(self, mean: Array, variance: Array) -> Array:
        """Return log p(class | row) / p(class), (n, K), from the embedding's moments (n, R)."""
        shares = self.class_shares.clip(1e-12)
        if self.is_ordered:
            ranks = np.bincount(self.classes, self.shares * self.embedding[:, 0]) / shares
            offsets = ranks - shares @ ranks
            squares = (ranks - mean) ** 2 / (variance + _ROUNDING)
            squares -= offsets**2 / (shares @ offsets**2 + _ROUNDING)
            chances = shares * np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
        else:
            chances = np.column_stack([1 - mean.sum(axis=1), mean]).clip(0)
        return np.log(chances / chances.sum(axis=1, keepdims=True) / shares + _LEAST_RATIO)


@record("expansion")
class Expansion(NamedTuple):
    """The way from D columns of cells to E of numbers. `sources` (E,) gives the column of each."""

    factors: dict[int, Factor]
    sources: Indices

    @classmethod
    def of(cls, factors: dict[int, Factor], n_columns: int) -> Self:
        """Keep the columns in their order."""
        widths = [factors[d].embedding.shape[1] if d in factors else 1 for d in range(n_columns)]
        return cls(factors, np.repeat(np.arange(n_columns), widths))

    @property
    def firsts(self) -> Indices:
        """Where each column (D,) starts among the numbers."""
        return np.flatnonzero(np.diff(self.sources, prepend=-1))

    @property
    def is_plain(self) -> np.ndarray:
        """Which of the numbers (E,) are cells as they were."""
        return ~np.isin(self.sources, list(self.factors))

    @property
    def share_of_numbers(self) -> float:
        """How much of the mixtures' work is of use. Categories gain little from more of it."""
        return max(float(self.is_plain.mean()), 0.5) ** 2

    def places(self, column: int) -> Indices:
        """Return the numbers that stand for a column."""
        return np.flatnonzero(self.sources == column)

    def of_column(self, column: int, cells: Array) -> Array:
        """Turn one column's cells (N,) into its numbers (N, R)."""
        return self.factors[column].embedded(cells) if column in self.factors else cells[:, None]

    def numbers(self, cells: Array) -> Array:
        """Turn cells (N, D) into numbers (N, E)."""
        if not self.factors:
            return cells
        numbers = cells.take(self.sources, axis=1)
        for column, factor in self.factors.items():
            numbers[:, self.places(column)] = factor.embedded(cells[:, column])
        return numbers

    def readings(self, rows: Readings) -> Readings:
        """Do the same for cells that may be partly known. A level has no limits and no error."""
        if not self.factors:
            return rows
        is_coded = np.broadcast_to(~self.is_plain, (len(rows), len(self.sources)))
        taken = rows[:, self.sources].without(is_coded)
        return replace(taken, values=np.where(is_coded, self.numbers(rows.seen), taken.values))
