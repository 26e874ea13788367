"""Choose observed cells to hide from a fit, so that its predictions of them can be judged."""

import numpy as np

from ppca_tfp.typing import Array, Indices, Mask

#: The cells are dealt into this many folds, so each hides about a tenth of them.
N_FOLDS = 10

_FEWEST_KEPT = 2


def hidden_folds(columns: Indices, n_folds: int, rng: np.random.Generator) -> list[Mask]:
    """Return disjoint sets of the cells whose columns are given. Each leaves a column two cells."""
    labels = rng.integers(N_FOLDS, size=len(columns), dtype=np.int8)
    folds = (labels == fold for fold in range(n_folds))
    return [hidden & (np.bincount(columns, ~hidden) >= _FEWEST_KEPT)[columns] for hidden in folds]


def hidden_cells(data: Array, rng: np.random.Generator) -> Mask:
    """Return one such set as a mask (N, D), for rows with NaN in the gaps."""
    hidden = ~np.isnan(data)
    rows, columns = np.nonzero(hidden)
    (hidden[rows, columns],) = hidden_folds(columns, 1, rng)
    return hidden
