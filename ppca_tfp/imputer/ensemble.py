"""The fitted average of models, and its answers for rows (N, D) with NaN in the gaps."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.imputer import scarcity
from ppca_tfp.imputer.calibration import Calibration
from ppca_tfp.imputer.columns.corrections import Correction, corrected
from ppca_tfp.imputer.columns.predictors import Predictors
from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.members import Member, Moments, gap_moments, mixed
from ppca_tfp.imputer.predictive import EASED_SHARE, GRID, Predictive, as_probits, score_quantiles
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
    n_averaged : how many of the members predictions need, or None for all. Draws use every one.
    """

    name: str
    warp: Warp
    members: list[Member]
    weights: Array
    n_averaged: int | None = None

    def moments(self, data: Array) -> Array:
        """Return the gaps' mean and variance in the data's units, then in the warp's: (4, C)."""
        gaps = np.isnan(data)
        warped = gap_moments(self.members[: self.n_averaged], self.warp.forward(data), gaps)
        return np.array(
            [*self.warp.of_columns(np.nonzero(gaps)[1]).smeared_moments(*warped), *warped]
        )

    def distributions(self, data: Array, moments: Array) -> Array:
        """Return the distribution function (C, G) of the gaps' scores, given their `moments`."""
        points = moments[0, :, None] + np.outer(np.sqrt(moments[1]), GRID)
        gaps, first = np.isnan(data), self.members[0]
        points = self.warp.of_columns(np.nonzero(gaps)[1][:, None]).unfenced(points)
        if not isinstance(first, Gaussians) or len(first.weights) == 1:
            return ndtr((points - moments[2, :, None]) / np.sqrt(moments[3, :, None]))
        sums, rows = np.zeros(points.shape), gaps.any(axis=1)
        warped, members = self.warp.forward(data[rows]), self.members[: self.n_averaged]
        for member in members:
            assert isinstance(member, Gaussians)
            member.add_distributions(warped, gaps[rows], 1 / len(members), points, sums)
        return sums


@record("ensemble")
class Ensemble(NamedTuple):
    """Weighted groups of members, their corrections, valid values, and calibrated error bars.

    A file of format 1 has no `predictive`. Its intervals ignore the shape of the members' draws.
    """

    groups: list[Group]
    trend: Trend
    domain: Domain
    calibration: Calibration
    marginals: Marginals
    separations: Sequence[Separation] = ()
    predictors: Predictors | None = None
    corrections: dict[int, Correction] | None = None
    predictive: Predictive | None = None

    def mean(self, data: Array) -> Array:
        """Return the expected value of each gap, (C,), by rows."""

        def of_block(rows: Array) -> Array:
            mean, std, columns = self._predictive(rows)
            if self.predictive is None:
                return mean
            # A line can run into a limit that no value reaches. The distribution is then skewed
            # away from it, so its mean lies at least as far off as its median.
            limits = self.predictive.open_limits[:, columns]
            is_near = np.abs(mean - limits) < EASED_SHARE * std
            if len(cells := np.flatnonzero(is_near.any(axis=0))):
                own, at = mean[cells], columns[cells]
                median = self._values(np.zeros(len(cells)), own, std[cells], at, 0)
                mean[cells] = np.where(
                    is_near[0, cells], np.fmax(own, median), np.fmin(own, median)
                )
            return mean

        return _by_blocks(of_block, data)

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
            rows = data[block[0]]
            moments = self._group_moments(rows)
            mean, std, columns = self._predictive(rows, moments)
            probits = np.outer(ndtri(levels), np.ones(len(mean)))
            if self.predictive is None:
                values = self._values(probits, mean, std, columns, doubt[block[1]])
                return self.domain.clip(values, columns)
            grid = as_probits(self._distributions(rows, moments))
            scores = np.array([score_quantiles(grid, level) for level in levels])
            probits = self.predictive.probits(scores, columns)
            values = self._values(probits, mean, std, columns, doubt[block[1]])
            if (cells := self.domain.is_two_valued[columns]).any():
                own = mean[cells], values[:, cells], probits[:, cells], columns[cells]
                values[:, cells] = self.domain.nearest(*own)
            return self.domain.clip(values, columns)

        return np.concatenate(map_items(of_block, _blocks(data, len(GRID) // 4)), axis=-1)

    def _values(
        self, probits: Array, mean: Array, std: Array, columns: Indices, doubt: Array | float
    ) -> Array:
        """Return the values (..., C) at these probits, with a further standard deviation (C,)."""
        errors = self.calibration.offsets(probits, std, columns)
        spread = self.calibration.spread(std, columns)
        values = (
            self.predictive.values(mean, spread, errors, columns)
            if self.predictive
            else mean + errors
        )
        return values + (values - mean) * (np.hypot(1, doubt / spread) - 1)

    def distributions(self, data: Array) -> Array:
        """Return the distribution function (C, G) of each gap's score, on the grid."""
        return _by_blocks(
            lambda rows: self._distributions(rows, self._group_moments(rows)).T, data
        ).T

    def draw_gaps(
        self, data: Array, n_draws: int, rng: np.random.Generator, doubt: Array | None = None
    ) -> Array:
        """Draw valid values for the gaps, (n_draws, C)."""
        unlimited, std, draws = self.draw_scores(data, n_draws, rng)
        for rows, own in _blocks(data, n_draws):
            columns, scores, spread = np.nonzero(np.isnan(data[rows]))[1], draws[:, own], std[own]
            mean = self.domain.expected(data[rows], unlimited[own], columns)
            if self.predictive is None:
                is_piled = self.domain.is_piled[columns]
                mean = np.where(is_piled, unlimited[own], mean)
                spread = np.where(is_piled, spread, self.calibration.spread(spread, columns))
                values = mean + spread * scores
            else:
                scores = self.predictive.probits(scores, columns)
                values = self._values(
                    scores, mean, spread, columns, 0 if doubt is None else doubt[own]
                )
            draws[:, own] = self.domain.valid(data[rows], mean, values, scores, rng)
        return draws

    def draw_scores(
        self, data: Array, n_draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return the gaps' mean and spread (C,) before limits or calibration, and scores (S, C).

        Each row's gaps are drawn jointly. A table comes from one member, or from as many as bring
        the differences between tables down to what the number of training rows warrants.
        """

        def of_block(rows: Array) -> Array:
            moments = self._group_moments(rows)
            mean, std, _ = self._unlimited(rows, moments)
            own = moments[:, :2] if self.predictive else [mixed(moments[:, :2], self._shares())]
            return np.concatenate([[[mean, std]], own])

        (mean, std), *standards = _by_blocks(of_block, data)
        scores, (rows, columns) = np.empty((n_draws, len(mean))), np.nonzero(np.isnan(data))
        n_parts = self.predictive.members_a_table(columns) if self.predictive else 1
        places = _spaced(n_draws, rng)
        parts = rng.permutation(len(data)) % n_parts if n_parts > 1 else np.zeros(len(data), int)
        for part in np.unique(parts[rows]):
            given, cells = data[parts == part], np.flatnonzero(parts[rows] == part)
            gaps = np.isnan(given)
            for group, member, chosen in self._allotted((places + part / n_parts) % 1, given.size):
                number = [each is group for each in self.groups].index(True)
                centre, variance = standards[number if self.predictive else 0]
                # These rows share one draw of the member's coefficients, so they are drawn at once.
                tables = member.sample_gaps(group.warp.forward(given), len(chosen), rng)
                for block, own in _blocks(given, len(chosen)):
                    at = cells[own]
                    drawn = tables[:, block][:, gaps[block]]
                    drawn = group.warp.of_columns(columns[at]).predicted(drawn)
                    drawn = (drawn - centre[at]) / np.sqrt(variance[at])
                    marginals = self.marginals.of_columns(columns[at])
                    scores[chosen[:, None], at] = scarcity.bounded_scores(marginals, drawn)
                del tables
        return mean, std, scores

    def draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw synthetic rows (n_rows, D), each from one member."""
        n_columns = len(self.domain.low)
        empty, columns = np.full((1, n_columns), np.nan), np.arange(n_columns)
        mean, variance = mixed(self._group_moments(empty)[:, :2], self._shares())
        std, rows = np.sqrt(variance), np.empty((n_rows, n_columns))
        for group, member, chosen in self._allotted(_spaced(n_rows, rng), n_columns):
            drawn = group.warp.predicted(member.sample(len(chosen), rng))
            rows[chosen] = scarcity.bounded_scores(self.marginals, (drawn - mean) / std)
        mean = self.domain.expected(empty, mean, columns)
        for part in row_slices(0, n_rows, n_columns):
            errors = std * rows[part]
            values = (
                self.predictive.values(mean, std, errors, columns)
                if self.predictive
                else mean + errors
            )
            rows[part] = self.domain.valid(empty, mean, values, rows[part], rng)
        return rows

    def ignored(self, data: Array) -> Mask:
        """Mark the cells (N, D) that every member takes for gross errors."""
        ignored = ~np.isnan(data)
        for group in self.groups:
            rows = ignored.any(axis=1)
            ignored[rows] &= np.isnan(group.warp.forward(data[rows]))
        return ignored

    def _predictive(
        self, data: Array, moments: Array | None = None
    ) -> tuple[Array, Array, Indices]:
        """Return each gap's mean, its standard deviation before calibration, and its column."""
        mean, std, columns = self._unlimited(
            data, self._group_moments(data) if moments is None else moments
        )
        return self.domain.expected(data, mean, columns), std, columns

    def _distributions(self, data: Array, moments: Array) -> Array:
        parts = zip(self.groups, self._shares(), moments, strict=True)
        return np.sum([share * group.distributions(data, own) for group, share, own in parts], 0)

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
        """Weigh the groups' moments by column, correct them, and extend them along the lines."""
        columns = np.nonzero(np.isnan(data))[1]
        weights = np.array([group.weights[columns] for group in self.groups])
        mean, variance = mixed(moments[:, :2], weights)
        if self.predictors and self.corrections:
            floors = np.where(self.domain.is_open, self.domain.low, -np.inf)
            mean, variance = corrected(
                self.predictors, self.corrections, data, mean, variance, floors
            )
        return self.trend.extended(data, mean, variance, columns)

    def _group_moments(self, data: Array) -> Array:
        """Return every group's `moments`, (J, 4, C)."""
        data = data[np.isnan(data).any(axis=1)]
        with serial_blas():
            return np.array([group.moments(data) for group in self.groups])

    def _shares(self) -> Array:
        return np.array([group.weights.mean() for group in self.groups])

    def _allotted(self, places: Array, width: int) -> Iterator[tuple[Group, Member, Indices]]:
        """Share out `places` in [0, 1) among the members by weight, in blocks of `width`."""
        pairs = [(group, member) for group in self.groups for member in group.members]
        chances = [group.weights.mean() / len(group.members) for group, _ in pairs]
        picks = np.searchsorted(np.cumsum(chances)[:-1], places)
        for pick in np.unique(picks):
            (group, member), chosen = pairs[pick], np.flatnonzero(picks == pick)
            yield from ((group, member, chosen[part]) for part in row_slices(0, len(chosen), width))


def _spaced(size: int, rng: np.random.Generator) -> Array:
    """Return uniform places that repeat no member needlessly, which would narrow the draws."""
    return (rng.permutation(size) + rng.random()) / max(size, 1)


def _blocks(data: Array, n_draws: int = 1) -> list[tuple[slice, slice]]:
    """Cut a table into one or more blocks of rows, each with its place among the gaps."""
    ends = np.append(0, np.isnan(data).sum(axis=1).cumsum())
    slices = row_slices(0, len(data), n_draws * data.shape[1]) or [slice(0, 0)]
    return [(rows, slice(ends[rows.start], ends[rows.stop])) for rows in slices]


def _by_blocks(answer: Callable[[Array], Array], data: Array) -> Array:
    """Join the answers (..., C) for the gaps in each block of rows."""
    return np.concatenate(map_items(lambda block: answer(data[block[0]]), _blocks(data)), axis=-1)
