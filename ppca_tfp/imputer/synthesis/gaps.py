"""The pattern of a table's gaps, to be laid over synthetic rows.

Whether a cell is a gap is a logistic regression on the row's other values, and on which of its
earlier cells are gaps. That keeps skipped questions, and columns that go missing together.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from ppca_tfp.imputer.columns import ridge
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_MOST_ROWS = 1500
# An indicator is scaled up, so that a mild prior lets one gap all but decide another.
_INDICATOR = 4.0


@record("gap_pattern")
class GapPattern(NamedTuple):
    """For each of D columns: the log odds of a gap, and any slopes (D, E + D)."""

    intercepts: Array
    slopes: Array | None

    @classmethod
    def of(cls, gaps: Mask, warped: Array | None, sources: Indices) -> Self:
        """Fit to gaps (N, D) in random order, and numbers (N, E) that stand for these columns (E,).

        Without numbers, each column's gaps fall at random.
        """
        intercepts = logit(gaps.mean(axis=0))
        if warped is None or not gaps.any():
            return cls(intercepts, None)
        gaps, n_columns = gaps[:_MOST_ROWS], gaps.shape[1]
        design = np.hstack([np.nan_to_num(warped[:_MOST_ROWS]), _INDICATOR * gaps])
        slopes, sizes = np.zeros((n_columns, design.shape[1])), gaps.sum(axis=0)
        for column in np.flatnonzero(np.minimum(sizes, len(gaps) - sizes) >= FEWEST_ROWS_BEHIND):
            is_used = np.append(sources != column, (np.arange(n_columns) < column) & (sizes > 0))
            groups = np.append(0, 1 + (np.flatnonzero(is_used) >= len(sources)))
            own = np.insert(design[:, is_used], 0, 1, axis=1)
            most = np.full(len(groups), 1e9)
            found = np.diff(
                ridge.fit_odds(own, gaps[:, column].astype(np.intp), 2, groups, most)[0]
            )
            intercepts[column], slopes[column, is_used] = found[0, 0], found[1:, 0]
        return cls(intercepts, slopes)

    def drawn(self, n_rows: int, warped: Array | None, rng: np.random.Generator) -> Mask:
        """Draw the gaps (n, D) of complete rows (n, E)."""
        levels = rng.random((n_rows, len(self.intercepts)))
        if self.slopes is None or warped is None:
            return levels < expit(self.intercepts)
        of_values, of_gaps = np.split(self.slopes, [warped.shape[1]], axis=1)
        logits, gaps = self.intercepts + warped @ of_values.T, np.zeros(levels.shape, bool)
        for column in np.flatnonzero(np.isfinite(self.intercepts)):
            odds = logits[:, column] + gaps @ (_INDICATOR * of_gaps[column])
            gaps[:, column] = levels[:, column] < expit(odds)
        return gaps
