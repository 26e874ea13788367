"""The fitted average of models, and its answers for rows (N, D) with NaN in the gaps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.calibration import Calibration
from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.members import Member, gap_moments
from ppca_tfp.imputer.scarcity import Margins
from ppca_tfp.imputer.trend import Trend
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.records import record
from ppca_tfp.selection.apart import Separation
from ppca_tfp.typing import Array, Indices, Mask

Moments = tuple[Array, Array]

# Every member's predictions are held at once, for this many cells of the table.
_BATCH_CELLS = 2**20
# How far a gap follows columns that it was never seen with. They help if a few factors drive the
# whole table and mislead if not, and the table cannot tell which.
_UNTESTED_SHARE = 0.5


@record("group")
class Group(NamedTuple):
    """Members of one kind, from different starts, which count equally.

    warp : the units that the members are in.
    weights : (D,) the group's share in the prediction of each column.
    """

    name: str
    warp: Warp
    members: list[Member]
    weights: Array

    def moments(self, data: Array) -> Moments:
        """Return the mean and variance (C,) of the gaps, by rows, in the data's own units."""
        gaps = np.isnan(data)
        warped = gap_moments(self.members, self.warp.forward(data), gaps)
        return self.warp.of_columns(np.nonzero(gaps)[1]).moments(*warped)


@record("ensemble")
class Ensemble(NamedTuple):
    """Weighted groups of members, lines beyond them, valid values, and corrected error bars."""

    groups: list[Group]
    trend: Trend
    domain: Domain
    calibration: Calibration
    margins: Margins
    separations: Sequence[Separation] = ()

    def mean(self, data: Array) -> Array:
        """Return the expected value of each gap, (C,), by rows."""
        return self._predictive(data)[0]

    def std(self, data: Array) -> Array:
        """Return the standard deviation of each gap, (C,)."""
        _, std, columns = self._doubtful(data)
        return self.calibration.spread(std, columns) * (self.domain.high > self.domain.low)[columns]

    def quantiles(self, data: Array, levels: list[float]) -> Array:
        """Return quantiles of each gap, (L, C)."""
        mean, std, columns = self._doubtful(data)
        offsets = np.array([self.calibration.offset(level, std, columns) for level in levels])
        return self.domain.clip(mean + offsets, columns)

    def draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw valid values for the gaps, (n_draws, C)."""
        return self.domain.valid(data, *self.draw_scores(data, n_draws, rng), rng)

    def draw_scores(
        self, data: Array, n_draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return the gaps' mean and spread (C,), and standard scores (n_draws, C).

        Each table of scores comes from one member, with each row's gaps drawn jointly.
        """
        gaps = np.isnan(data)
        moments = self._group_moments(data)
        mean, std, columns = self._unlimited(data, moments)
        # A piled column keeps the members' own draws, as in `draw_rows`, for its knots to correct.
        is_piled = self.domain.is_piled[columns]
        mean = np.where(is_piled, mean, self.domain.expected(data, mean, columns))
        centre, variance = mixed(moments, self._shares())
        scores = np.empty((n_draws, len(columns)))
        for group, member, chosen in self._allotted(n_draws, rng):
            tables = member.sample_gaps(group.warp.forward(data), len(chosen), rng)
            drawn = group.warp.of_columns(columns).predicted(tables[:, gaps])
            scores[chosen] = (drawn - centre) / np.sqrt(variance)
        scores = self._bounded(scores, columns)
        return mean, np.where(is_piled, std, self.calibration.spread(std, columns)), scores

    def draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw synthetic rows (n_rows, D), each from one member."""
        n_columns = len(self.domain.low)
        empty, columns = np.full((1, n_columns), np.nan), np.arange(n_columns)
        mean, variance = mixed(self._group_moments(empty), self._shares())
        std, scores = np.sqrt(variance), np.empty((n_rows, n_columns))
        for group, member, chosen in self._allotted(n_rows, rng):
            drawn = group.warp.predicted(member.sample(len(chosen), rng))
            scores[chosen] = (drawn - mean) / std
        mean = self.domain.expected(empty, mean, columns)
        return self.domain.valid(empty, mean, std, self._bounded(scores, columns), rng)

    def ignored(self, data: Array) -> Mask:
        """Mark the cells (N, D) that every member takes for gross errors, in rows with gaps."""
        gaps = np.isnan(data)
        ignored = ~gaps & gaps.any(axis=1, keepdims=True)
        for group in self.groups:
            rows = ignored.any(axis=1)
            ignored[rows] &= np.isnan(group.warp.forward(data[rows]))
        return ignored

    def _doubtful(self, data: Array) -> tuple[Array, Array, Indices]:
        """Widen `_predictive` by how far an ignored cell would move it, were it at the fence."""
        mean, std, columns = self._predictive(data)
        if (rows := self.ignored(data).sum(axis=1) > 0).any():
            believed = data[rows]
            for warp in (group.warp for group in self.groups):
                believed = believed.clip(*warp.inverse(0.999 * np.array([warp.low, warp.high])))
            cells = rows[np.nonzero(np.isnan(data))[0]]
            std[cells] = np.hypot(std[cells], self.mean(believed) - mean[cells])
        return mean, std, columns

    def _predictive(self, data: Array) -> tuple[Array, Array, Indices]:
        """Return each gap's mean, its standard deviation before calibration, and its column."""
        mean, std, columns = self._unlimited(data, self._group_moments(data))
        return self.domain.expected(data, mean, columns), std, columns

    def _unlimited(self, data: Array, moments: Array) -> tuple[Array, Array, Indices]:
        """Do the same from the groups' moments, with no regard to the columns' limits."""
        rows, columns = np.nonzero(np.isnan(data))
        mean, variance = self._averaged(data, moments)
        for apart, others in self.separations:
            is_untested = apart[columns] & (np.isfinite(data) @ others)[rows]
            if len(cells := np.flatnonzero(is_untested)):
                chosen, places = np.unique(rows[cells], return_inverse=True)
                blind = np.where(others, np.nan, data[chosen])
                tested = np.empty((2, *blind.shape))
                tested[:, np.isnan(blind)] = self._averaged(blind, self._group_moments(blind))
                centre, spread = tested[:, places, columns[cells]]
                shift = _UNTESTED_SHARE * (mean[cells] - centre)
                mean[cells], variance[cells] = centre + shift, spread + shift**2
        own = self.margins.of_columns(columns)
        mean, variance = own.tempered(mean, variance * own.optimism())
        return mean, np.sqrt(variance), columns

    def _averaged(self, data: Array, moments: Array) -> Moments:
        """Weigh the groups' moments by column, and extend them along the lines."""
        columns = np.nonzero(np.isnan(data))[1]
        weights = np.array([group.weights[columns] for group in self.groups])
        return self.trend.extended(data, *mixed(moments, weights), columns)

    def _group_moments(self, data: Array) -> Array:
        """Return every group's means and variances, (J, 2, C)."""
        data = data[np.isnan(data).any(axis=1)]
        batches = np.array_split(data, 1 + data.size // _BATCH_CELLS)
        with serial_blas():
            parts = [[group.moments(batch) for group in self.groups] for batch in batches]
        return np.concatenate(parts, axis=-1)

    def _bounded(self, scores: Array, columns: Indices) -> Array:
        return self.margins.of_columns(columns).bounded_scores(scores)

    def _shares(self) -> Array:
        return np.array([group.weights.mean() for group in self.groups])

    def _allotted(
        self, size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Group, Member, Indices]]:
        """Share out the numbers below `size` among the members, by their weights."""
        pairs = [(group, member) for group in self.groups for member in group.members]
        chances = [group.weights.mean() / len(group.members) for group, _ in pairs]
        # Evenly spaced picks repeat no member needlessly, which would narrow the draws' spread.
        places = (rng.permutation(size) + rng.random()) / max(size, 1)
        picks = np.searchsorted(np.cumsum(chances)[:-1], places)
        for pick in np.unique(picks):
            group, member = pairs[pick]
            yield group, member, np.flatnonzero(picks == pick)


def mixed(moments: Sequence[Moments | Array] | Array, weights: Array | None = None) -> Moments:
    """Return the moments of a mixture of J predictions of C cells. Weights are (J,) or (J, C)."""
    means, variances = np.swapaxes(moments, 0, 1)
    shares = np.full(len(means), 1 / len(means)) if weights is None else weights
    shares = shares[:, None] if shares.ndim == 1 else shares
    mean = (shares * means).sum(axis=0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(axis=0)
