"""The fitted average of models, and its answers for rows (N, D) with NaN in the gaps."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer import scarcity
from ppca_tfp.imputer.calibration import Calibration
from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.members import Member, Moments, gap_moments, mixed
from ppca_tfp.imputer.trend import Trend
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.linalg.threads import map_items, row_slices, serial_blas
from ppca_tfp.records import record
from ppca_tfp.selection.apart import Separation
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array, Indices, Mask

# How far a gap follows columns that it was never seen with. They help if a few factors drive the
# whole table and mislead if not, and the table cannot tell which.
_UNTESTED_SHARE = 0.5


@record("group")
class Group(NamedTuple):
    """Members of one kind, from different starts, which count equally.

    warp : the units that the members are in.
    weights : (D,) the group's share in the prediction of each column. A fit makes them equal.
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
    marginals: Marginals
    separations: Sequence[Separation] = ()

    def mean(self, data: Array) -> Array:
        """Return the expected value of each gap, (C,), by rows."""
        return _by_blocks(lambda rows: self._predictive(rows)[0], data)

    def std(self, data: Array) -> Array:
        """Return the standard deviation of each gap, (C,)."""

        def of_block(rows: Array) -> Array:
            _, std, columns = self._predictive(rows)
            varies = self.domain.high > self.domain.low
            return self.calibration.spread(std, columns) * varies[columns]

        return _by_blocks(of_block, data)

    def quantiles(self, data: Array, levels: list[float], doubt: Array) -> Array:
        """Return quantiles of each gap, (L, C), with a further standard deviation (C,)."""

        def of_block(block: tuple[slice, slice]) -> Array:
            mean, std, columns = self._predictive(data[block[0]])
            offsets = np.array([self.calibration.offset(level, std, columns) for level in levels])
            offsets *= np.hypot(1, doubt[block[1]] / self.calibration.spread(std, columns))
            return self.domain.clip(mean + offsets, columns)

        return np.concatenate(map_items(of_block, _blocks(data)), axis=-1)

    def draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw valid values for the gaps, (n_draws, C)."""
        mean, std, draws = self.draw_scores(data, n_draws, rng)
        for rows, own in _blocks(data, n_draws):
            draws[:, own] = self.domain.valid(data[rows], mean[own], std[own], draws[:, own], rng)
        return draws

    def draw_scores(
        self, data: Array, n_draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return the gaps' mean and spread (C,), and standard scores (n_draws, C).

        Each table of scores comes from one member, with each row's gaps drawn jointly.
        """

        def of_block(rows: Array) -> Array:
            moments = self._group_moments(rows)
            mean, std, columns = self._unlimited(rows, moments)
            # A piled column keeps the members' draws, as in `draw_rows`, for its knots to correct.
            is_piled = self.domain.is_piled[columns]
            mean = np.where(is_piled, mean, self.domain.expected(rows, mean, columns))
            std = np.where(is_piled, std, self.calibration.spread(std, columns))
            return np.array([mean, std, *mixed(moments, self._shares())])

        mean, std, centre, variance = _by_blocks(of_block, data)
        scores, gaps = np.empty((n_draws, len(mean))), np.isnan(data)
        for group, member, chosen in self._allotted(n_draws, data.size, rng):
            # The rows of a table share one draw of the member's coefficients, so it is drawn whole.
            tables = member.sample_gaps(group.warp.forward(data), len(chosen), rng)
            for rows, own in _blocks(data, len(chosen)):
                columns = np.nonzero(gaps[rows])[1]
                drawn = group.warp.of_columns(columns).predicted(tables[:, rows][:, gaps[rows]])
                drawn = (drawn - centre[own]) / np.sqrt(variance[own])
                marginals = self.marginals.of_columns(columns)
                scores[chosen, own] = scarcity.bounded_scores(marginals, drawn)
            del tables
        return mean, std, scores

    def draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw synthetic rows (n_rows, D), each from one member."""
        n_columns = len(self.domain.low)
        empty, columns = np.full((1, n_columns), np.nan), np.arange(n_columns)
        mean, variance = mixed(self._group_moments(empty), self._shares())
        std, rows = np.sqrt(variance), np.empty((n_rows, n_columns))
        for group, member, chosen in self._allotted(n_rows, n_columns, rng):
            drawn = group.warp.predicted(member.sample(len(chosen), rng))
            rows[chosen] = scarcity.bounded_scores(self.marginals, (drawn - mean) / std)
        mean = self.domain.expected(empty, mean, columns)
        for part in row_slices(0, n_rows, n_columns):
            rows[part] = self.domain.valid(empty, mean, std, rows[part], rng)
        return rows

    def ignored(self, data: Array) -> Mask:
        """Mark the cells (N, D) that every member takes for gross errors."""
        ignored = ~np.isnan(data)
        for group in self.groups:
            rows = ignored.any(axis=1)
            ignored[rows] &= np.isnan(group.warp.forward(data[rows]))
        return ignored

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
        own = self.marginals.of_columns(columns)
        mean, variance = scarcity.tempered(own, mean, variance * scarcity.optimism(own))
        return mean, np.sqrt(variance), columns

    def _averaged(self, data: Array, moments: Array) -> Moments:
        """Weigh the groups' moments by column, and extend them along the lines."""
        columns = np.nonzero(np.isnan(data))[1]
        weights = np.array([group.weights[columns] for group in self.groups])
        return self.trend.extended(data, *mixed(moments, weights), columns)

    def _group_moments(self, data: Array) -> Array:
        """Return every group's means and variances, (J, 2, C)."""
        data = data[np.isnan(data).any(axis=1)]
        with serial_blas():
            return np.array([group.moments(data) for group in self.groups])

    def _shares(self) -> Array:
        return np.array([group.weights.mean() for group in self.groups])

    def _allotted(
        self, size: int, width: int, rng: np.random.Generator
    ) -> Iterator[tuple[Group, Member, Indices]]:
        """Share out the numbers below `size` among the members by weight, in blocks of `width`."""
        pairs = [(group, member) for group in self.groups for member in group.members]
        chances = [group.weights.mean() / len(group.members) for group, _ in pairs]
        # Evenly spaced picks repeat no member needlessly, which would narrow the draws' spread.
        places = (rng.permutation(size) + rng.random()) / max(size, 1)
        picks = np.searchsorted(np.cumsum(chances)[:-1], places)
        for pick in np.unique(picks):
            (group, member), chosen = pairs[pick], np.flatnonzero(picks == pick)
            yield from ((group, member, chosen[part]) for part in row_slices(0, len(chosen), width))


def _blocks(data: Array, n_draws: int = 1) -> list[tuple[slice, slice]]:
    """Cut a table into one or more blocks of rows, each with its place among the gaps."""
    ends = np.append(0, np.isnan(data).sum(axis=1).cumsum())
    slices = row_slices(0, len(data), n_draws * data.shape[1]) or [slice(0, 0)]
    return [(rows, slice(ends[rows.start], ends[rows.stop])) for rows in slices]


def _by_blocks(answer: Callable[[Array], Array], data: Array) -> Array:
    """Join the answers (..., C) for the gaps in each block of rows."""
    return np.concatenate(map_items(lambda block: answer(data[block[0]]), _blocks(data)), axis=-1)
