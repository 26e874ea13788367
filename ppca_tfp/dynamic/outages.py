"""Hiding cells as a table's own gaps are shaped, so that a test on them is like the real task."""

import numpy as np

from ppca_tfp.dynamic.times import Timeline
from ppca_tfp.typing import Mask

_MOST_SHIFTS = 30
_LONGEST_DEFAULT_RUN = 4
# One shift takes at most about so many times the wanted share from any column.
_DENSEST = 2


def hide_like_outages(
    gaps: Mask, line: Timeline, rng: np.random.Generator, share: float = 0.1
) -> Mask:
    """Mark about `share` of the observed cells of a table whose `gaps` (N, D) are given.

    The gaps are slid along the timeline, so the marks have their lengths and strike the same
    columns together. A column with no gaps gets marks only if no column has any: short runs.
    No column loses more than half its values.
    """
    gaps = gaps[line.order]
    n_rows = len(gaps)
    pattern = gaps & ~gaps.all(axis=0)
    if not pattern.any():
        begins = rng.random(gaps.shape) < share / 2
        lengths = begins * rng.geometric(0.5, gaps.shape).clip(max=_LONGEST_DEFAULT_RUN)
        for lag in range(_LONGEST_DEFAULT_RUN):
            pattern |= np.roll(lengths > lag, lag, axis=0)
    hidden, n_seen = np.zeros_like(gaps), (~gaps).sum(axis=0)
    wanted = share * n_seen[pattern.any(axis=0)].sum()
    rows = np.arange(n_rows, dtype=np.int32)[:, None]
    first_rows = np.maximum.accumulate(np.where(pattern, 0, rows + 1))
    # Hiding most of what a sparse column has would join its short gaps into long ones.
    chances = _DENSEST * share / pattern.mean(axis=0).clip(share)
    for _ in range(_MOST_SHIFTS if n_rows > 1 else 0):
        if (lacking := wanted - hidden.sum()) <= 0.1 * wanted:
            break
        # Outages are taken whole, and those that begin together share their lot.
        lots = rng.random(n_rows + 1, np.float32)[first_rows]
        lots = np.roll(np.where(pattern & (lots < chances), lots, 1), rng.integers(1, n_rows), 0)
        marks = (lots < 1) & ~gaps & ~hidden
        if marks.sum() > lacking:
            marks &= lots <= np.partition(lots[marks], int(lacking))[int(lacking)]
        hidden |= marks & (2 * (hidden | marks).sum(axis=0) <= n_seen)
    return line.restored(hidden)
