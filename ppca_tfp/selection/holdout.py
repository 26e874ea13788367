"""Choose observed cells to hide from a fit, so that its predictions of them can be judged."""

import numpy as np

from ppca_tfp.typing import Array, Indices, Mask

#: The cells are dealt into this many folds, so each hides a tenth of them.
N_FOLDS = 10

#: The cells that a fold leaves in every column.
FEWEST_KEPT = 2

# Gaps clump if those of a row, or of successive rows, go together by this much more than chance.
_CLUMPING = 0.25


def count_folds(n_cells: int, wanted: int, most: int = N_FOLDS // 2) -> int:
    """Return how many folds it takes to hide the `wanted` number of a table's cells."""
    return min(-(-wanted * N_FOLDS // max(n_cells, 1)), most)


def deal_cells(columns: Indices, keys: Array, n_folds: int, rng: np.random.Generator) -> list[Mask]:
    """Return disjoint folds (C,) of the cells whose columns are given, each a tenth of a column.

    A column's cells are dealt in the order of their `keys` (C,), which lie in [0, 1), from a
    random fold onward. No table is needed, so this serves a sparse one too.
    """
    counts, places = np.bincount(columns), np.empty(len(columns), np.intp)
    places[np.argsort(columns + keys)] = np.arange(len(columns))
    starts = rng.integers(N_FOLDS, size=len(counts)) - (counts.cumsum() - counts)
    turns = (places + starts[columns]) % N_FOLDS
    can_spare = (counts > FEWEST_KEPT)[columns]
    return [can_spare & (turns == fold) for fold in range(n_folds)]


def hide_cells(
    gaps: Mask, is_usable: Mask, n_folds: int, rng: np.random.Generator, keys: Array | None = None
) -> list[Mask]:
    """Return folds (N, D) of a table's usable cells, in the shape of its gaps if those clump.

    A scattered cell has neighbours to lean on that a gap in a block lacks, so it would promise too
    much. `keys` (N, D) are those of `deal_cells`, and by default random.
    """
    keys = rng.random(gaps.shape) if keys is None else keys
    folds = np.zeros((n_folds, *gaps.shape), bool)
    dealt = deal_cells(np.nonzero(is_usable)[1], keys[is_usable], n_folds, rng)
    for fold, cells in zip(folds, dealt, strict=True):
        fold[is_usable] = cells
    if not are_clumped(gaps):
        return list(folds)
    return [_like_the_gaps(gaps, is_usable, scattered, rng) for scattered in folds]


def without_copies(data: Array) -> tuple[Indices, Array]:
    """Return the rows of (N, D) to test on, and their counts. A copy gives a hidden cell away.

    Equal rows are copies if they are over a tenth of all, and some column's values are mostly
    distinct among the other rows. In a table of a few levels, rows are equal by chance.
    """
    as_bytes = np.ascontiguousarray(data).view(np.dtype((np.void, data[0].nbytes))).ravel()
    _, firsts, counts = np.unique(as_bytes, return_index=True, return_counts=True)
    if len(firsts) < len(data) * (1 - 1 / N_FOLDS):
        n_values = 1 + (np.diff(np.sort(data[firsts], axis=0), axis=0) > 0).sum(axis=0)
        if n_values.max() > max(len(firsts) / 2, N_FOLDS):
            return firsts, counts.astype(np.float64)
    return np.arange(len(data)), np.ones(len(data))


def sparing(hidden: Mask, counts: Array) -> Mask:
    """Hide nothing in a column that would keep too few of its `counts` (D,) cells."""
    return hidden & (counts - hidden.sum(axis=0) >= FEWEST_KEPT)


def are_clumped(gaps: Mask) -> bool:
    """Say whether the gaps (N, D) of a row, or of successive rows, go together."""
    centred = gaps - gaps.mean(axis=0)
    by_chance = np.vdot(centred, centred)
    in_rows = np.square(centred.sum(axis=1)).sum() - by_chance
    in_columns = np.vdot(centred[1:], centred[:-1])
    return bool(max(in_rows, in_columns) > (_CLUMPING + 3 / np.sqrt(len(gaps))) * by_chance)


def _like_the_gaps(gaps: Mask, is_usable: Mask, scattered: Mask, rng: np.random.Generator) -> Mask:
    """Hide cells under the real gaps, moved down the table, in enough runs of rows for a tenth.

    Scattered cells serve only in columns where the moved gaps hide too few or too many.
    """
    n_rows, n_runs, missing = len(gaps), 2 * N_FOLDS, gaps.mean(axis=0)
    runs = rng.permutation(n_runs)[np.arange(n_rows) * n_runs // n_rows, None]
    is_taken = runs / n_runs * missing < 1 / N_FOLDS
    moved = np.roll(gaps, rng.integers(n_rows), axis=0) & is_taken & is_usable
    counts, is_rare = is_usable.sum(axis=0), (missing < 0.3 / N_FOLDS) | ~moved.any(axis=0)
    hidden = np.where(2 * moved.sum(axis=0) > counts, scattered, moved | (scattered & is_rare))
    return sparing(hidden, counts)
