"""Choose observed cells to hide from a fit, so that its predictions of them can be judged."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.typing import Array, Indices, Mask

#: The cells are dealt into this many folds, so each hides about a tenth of them.
N_FOLDS = 10

#: The cells that a fold leaves in every column.
FEWEST_KEPT = 2

_ENOUGH_CELLS = 1000
_MOST_COLUMNS_PAIRED = 256
# Rows that are held out of a complete table lose up to this share of their cells.
_MOST_NEW_GAPS = 0.6


class Fold(NamedTuple):
    """The cells (N, D) to hide and predict, and the rows (N,) whose other cells may be fitted."""

    hidden: Mask
    training: Mask


def hidden_folds(columns: Indices, n_folds: int, rng: np.random.Generator) -> list[Mask]:
    """Return disjoint sets of the cells whose columns are given. Each leaves a column two cells."""
    labels = rng.integers(N_FOLDS, size=len(columns), dtype=np.int8)
    folds = (labels == fold for fold in range(n_folds))
    return [hidden & (np.bincount(columns, ~hidden) >= FEWEST_KEPT)[columns] for hidden in folds]


def hidden_cells(data: Array, rng: np.random.Generator) -> Mask:
    """Return one such set as a mask (N, D), for rows with NaN in the gaps."""
    hidden = ~np.isnan(data)
    rows, columns = np.nonzero(hidden)
    (hidden[rows, columns],) = hidden_folds(columns, 1, rng)
    return hidden


def never_paired(data: Array) -> Indices:
    """Number the columns (D,) by which others they are never observed with, and not by chance.

    The number is 0 for a column that meets all the others.
    """
    observed = np.isfinite(data).astype(np.float32)
    others = observed[:, :: 1 + data.shape[1] // _MOST_COLUMNS_PAIRED]
    expected = np.outer(observed.mean(axis=0), others.sum(axis=0))
    is_unmet = (observed.T @ others == 0) & (expected > np.log(expected.size))
    groups = np.unique(np.packbits(is_unmet, axis=1), axis=0, return_inverse=True)[1].ravel()
    return (groups + 1) * is_unmet.any(axis=1)


def calibration_folds(data: Array, rng: np.random.Generator, take_all: bool) -> list[Fold]:
    """Return folds of rows (N, D) that hide no constant cell: all ten, or else just enough.

    The gaps that a fit to a complete table meets are in new rows, so there whole rows are held
    out. Columns that go missing together, as on one form of a survey, are hidden together.
    The choice follows the cells, whatever the order of the rows and columns.
    """
    table = Table(data, standardise=True)
    sizes = np.abs(table.block().values)
    order = np.ix_(*(np.argsort(sizes.sum(axis).round(6), kind="stable") for axis in (1, 0)))
    scores, (turns, row_turns) = np.empty(data.shape), np.empty((2, *data.shape), np.intp)
    row_turns[order] = rng.permutation(len(data))[:, None]
    scores[order] = rng.random(data.shape)
    is_usable = np.isfinite(data) & (table.variance > 0)
    if table.complete:
        turns = row_turns
        is_usable &= scores < _MOST_NEW_GAPS * (turns + 1) / len(data)
    else:
        turns[order] = rng.integers(N_FOLDS, size=table.n_columns)
        turns += np.where(is_usable, scores, 1).argsort(axis=0).argsort(axis=0)
        forms = never_paired(data)
        turns = np.where(forms > 0, row_turns + forms, turns)
    n_folds = min(-(-_ENOUGH_CELLS * N_FOLDS // max(is_usable.sum(), 1)), N_FOLDS)
    masks = (
        is_usable & (turns % N_FOLDS == fold) for fold in range(N_FOLDS if take_all else n_folds)
    )
    masks = (mask & (table.counts - mask.sum(axis=0) >= FEWEST_KEPT) for mask in masks)
    return [Fold(mask, ~(mask.any(axis=1) & table.complete)) for mask in masks if mask.any()]
