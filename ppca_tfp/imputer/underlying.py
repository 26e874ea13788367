"""The step from partly known cells to their underlying values, which the ensemble then works on.

Factor analysis, fitted under the true likelihood of limits and errors, ties the cells of a row
together. `Tails` gives each gap beyond a limit its distribution. The ensemble learns from one draw
of the underlying values, and answers for the other gaps given their expectations.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian import sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.imputer.cavities import cavities
from ppca_tfp.imputer.domains import FLOOR_SHARE
from ppca_tfp.imputer.limits import Limits
from ppca_tfp.imputer.tails import Beyond, Column, Tails
from ppca_tfp.imputer.warps import Warp, fit_warps
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.marginals import partial_table
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

_CONTROLS, _HIGHEST_RANK = Controls(30, 1e-3), 20
# A column's tails are learned from at most this many rows.
_MOST_ROWS = 1000
# A gap that is less likely than this to lie beyond a limit that was found is an ordinary one.
_NEGLIGIBLE_CHANCE = 0.05
# Limits cut off one side of a row's distribution, but their Gaussian sites narrow both, the more so
# the more alike the columns are. This share of the variance that they remove is put back.
_UNSEEN_SHARE = 0.3
# In log-likelihood.
_CLEAR_GAIN = 2.0


@record("underlying")
class Underlying(NamedTuple):
    """A linear model in the units of a warp, and each column's tails.

    floor : (D,) about 0 for amounts, and else -∞.
    is_whole : (D,) whether every value is an integer.
    limits : those that the table itself showed.
    """

    warp: Warp
    linear: Density
    tails: Tails
    floor: Array
    is_whole: Mask
    limits: Limits

    @classmethod
    def of(cls, warp: Warp, linear: Density, floor: Array, is_whole: Mask) -> Self:
        """Take a model of a table that had no limits."""
        return cls(warp, linear, Tails.of(warp), floor, is_whole, Limits.none(len(floor)))

    def blocks(self, rows: Readings) -> Iterator[tuple[slice, "Resolved"]]:
        """Resolve a table by blocks of rows."""
        slices = row_slices(0, len(rows), rows.values.shape[1]) or [slice(0, 0)]
        return ((part, Resolved(self, rows[part])) for part in slices)

    def drawn(self, rows: Readings, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return one draw (N, D), in which ordinary gaps stay, and the gaps beyond limits (D,)."""
        table, counts = np.empty(rows.values.shape), np.zeros(len(self.floor))
        for part, resolved in self.blocks(rows):
            table[part] = resolved.drawn(rng.random((1, len(resolved.beyond.columns))), rng)[0]
            counts += np.bincount(resolved.beyond.columns, resolved.beyond.chance, len(counts))
        return table, counts


class Resolved:
    """Rows (n, D) whose partly known cells are worked out.

    Attributes
    ----------
    is_beyond : (n, D) the gaps that lie, or may well lie, beyond a limit.
    beyond : their distributions, by rows.
    sites : the rows as the linear model sees them.
    given : (2, n, D) its mean and variance for each cell, from the rest of the row.
    """

    def __init__(self, model: Underlying, rows: Readings) -> None:
        self._model, self._rows = model, rows
        self._limits, self._lost = model.limits.of_cells(rows)
        self.is_beyond: Mask = np.isfinite(self._limits[0]) | np.isfinite(self._limits[1])
        is_doubtful = self._lost > 0
        # A gap that may have been lost has a likelihood that is not log-concave. So it informs the
        # rest of its row only if it is more likely beyond the limit than not.
        self._condition(~is_doubtful | (self._lost < model.limits.share / 2))
        if is_doubtful.any():
            chance = np.zeros(is_doubtful.shape)
            chance[self.is_beyond] = self.beyond.chance
            self.is_beyond &= chance > _NEGLIGIBLE_CHANCE
            self._condition(chance > 0.5)

    def _condition(self, is_site: Mask) -> None:
        model, columns = self._model, np.nonzero(self.is_beyond)[1]
        limits = np.where(is_site, self._limits, [[[-np.inf]], [[np.inf]]])
        self.sites = _warped(model.warp, self._rows, limits)
        self.given = cavities(model.linear, self.sites)
        own = (part[..., self.is_beyond] for part in (self.given, self._limits, self._lost))
        given, limits, lost = own
        if self.is_beyond.any():
            given[1] += _UNSEEN_SHARE * (self._variance_if_gaps[self.is_beyond] - given[1]).clip(0)
        self.beyond = Beyond(model.tails, columns, given, limits, lost, model.floor[columns])

    @cached_property
    def _variance_if_gaps(self) -> Array:
        """Each cell's (n, D), given only the values in its row."""
        return cavities(self._model.linear, Readings(self.sites.seen, self.sites.errors))[1]

    @cached_property
    def moments(self) -> Array:
        """The mean and variance (2, C) of the gaps beyond limits."""
        return self.beyond.moments()

    @cached_property
    def expected(self) -> Array:
        """The rows with each partly known cell at its expected value. Ordinary gaps stay."""
        table, (mean, variance) = self._rows.seen.copy(), self.given
        if self.sites.errors is not None:
            mean = mean + (self.sites.seen - mean) * variance / (variance + self.sites.errors)
            table = np.where(self._is_noisy, self._model.warp.predicted(mean), table)
        table[self.is_beyond] = self.moments[0]
        return table

    def doubt(self) -> Array:
        """Return the standard deviation (n, D) that `expected` hides from each ordinary gap."""
        warp, (mean, variance) = self._model.warp, self.given
        exact = cavities(self._model.linear, Readings(warp.forward(self.expected)))[1]
        return np.sqrt((variance - exact).clip(0)) * warp.slope(warp.predicted(mean))

    def drawn(self, picks: Array, rng: np.random.Generator) -> Array:
        """Draw the partly known cells of each row jointly: (S, n, D), for uniform picks (S, C).

        A gap is drawn from the linear model, and moved to the same quantile of its own tail,
        whose shape is the one that it picks.
        """
        from ppca_tfp.likelihoods import interval  # A plain table need not load Numba.

        model, cells, chosen = self._model, self.is_beyond, self.is_beyond | self._is_noisy
        warped = sampling.sample_gaps(
            model.linear, self.sites.table(), len(picks), rng, chosen=chosen
        )
        tables = np.where(self._is_noisy, model.warp.predicted(warped), self._rows.seen)
        (mean, variance), low = self.given[:, cells], self.sites.first[cells]
        log_mass = interval.truncated(+mean, +variance, low, self.sites.second[cells])[0]
        limits = np.where(self._lost[cells] > 0, [[-np.inf], [np.inf]], self._limits[:, cells])
        # A limit is not itself beyond the limit, so under "<1" there may be no whole number.
        least = np.maximum(np.floor(limits[0]) + 1, np.ceil(model.floor[self.beyond.columns]))
        most = np.ceil(limits[1]) - 1
        is_rounded = model.is_whole[self.beyond.columns] & (least <= most)
        for table, draw, own in zip(tables, warped, picks, strict=True):
            log_below = interval.truncated(+mean, +variance, low, draw[cells])[0]
            values = self.beyond.drawn(np.exp(np.fmin(log_below - log_mass, 0)), own)
            whole = np.round(values).clip(least, most)
            table[cells] = np.where(is_rounded, whole, values)
        return tables

    @property
    def _is_noisy(self) -> Mask:
        errors = self.sites.errors
        return np.zeros(self.is_beyond.shape, bool) if errors is None else errors > 0


def fit_underlying(rows: Readings, limits: Limits, rng: np.random.Generator) -> Underlying:
    """Fit each column alone, choose the warp on a draw from that, and then fit them together."""
    seen, (n_rows, n_columns) = rows.seen, rows.values.shape
    floor = _floors(rows.seen, limits.of_cells(rows)[0])
    is_whole = np.nansum(np.abs(seen - np.round(seen)), axis=0) == 0
    alone = Density.gaussian(np.zeros(n_columns), np.empty((n_columns, 0)), np.ones(n_columns))
    model = Underlying.of(fit_warps(rows.values)[-1], alone, floor, is_whole)._replace(
        limits=limits
    )

    exact = replace(rows, errors=None)
    if rows.errors is not None:  # Errors of unlike sizes would pass for heavy tails.
        denoised = partial_table(Readings(seen, rows.errors).table(), None, range(n_columns)).data
        exact = replace(exact, values=np.where(rows.errors > 0, denoised, rows.values))
    model = _with_tails(model, exact, rng)
    warp = fit_warps(model.drawn(exact, rng)[0])[-1]
    table = partial_table(
        _warped(warp, rows, _sure_limits(model, exact, rng)).table(), None, range(n_columns)
    )
    rank = min(_HIGHEST_RANK, n_columns - 1, n_rows - 1)
    linear = fit_vb(table, rank, rng, _CONTROLS, "diagonal").parameters.shifted(table.mean)
    model = model._replace(warp=warp, linear=linear.point_estimate(), tails=Tails.of(warp))
    return _with_tails(model, rows, rng)


def _floors(seen: Array, limits: Array) -> Array:
    """Return about 0 for the columns of amounts, and -∞ for the rest, (D,)."""
    smallest = np.fmin.reduce(np.fmin(seen, limits[1]))
    is_amount = (smallest >= 0) & ~(np.isfinite(limits[0]) & (limits[0] < 0)).any(axis=0)
    is_amount &= (limits[1] > 0).all(axis=0)
    floor = np.where(is_amount, FLOOR_SHARE * smallest, -np.inf)
    if (seen < 0).any():
        # Then the values above a limit may all be positive by luck, and the likelihood decides.
        is_bounded = np.isfinite(limits[0]) | np.isfinite(limits[1])
        for column in np.flatnonzero(is_amount & is_bounded.any(axis=0)):
            ends = np.where(is_bounded[:, column], limits[..., column], seen[:, column])
            ends = ends[:, ~np.isnan(ends[0])]
            low, high = ends[:, :: ends.shape[1] // _MOST_ROWS + 1]
            cells = Column(low, high, np.zeros(len(low)), np.ones(len(low)), floor[column])
            gain = cells._replace(floor=-np.inf).fits()[0].max() - cells.fits()[0].max()
            floor[column] = -np.inf if gain > _CLEAR_GAIN else floor[column]
    return floor


def _sure_limits(model: Underlying, rows: Readings, rng: np.random.Generator) -> Array:
    """Return the limits (2, N, D) of the gaps, deciding by lot which of them were only lost."""
    limits, lost = model.limits.of_cells(rows)
    is_lost = lost > 0
    if is_lost.any():
        drawn = model.drawn(rows, rng)[0]
        is_lost &= ~((limits[0] <= drawn) & (drawn <= limits[1]))
    return np.where(is_lost, [[[-np.inf]], [[np.inf]]], limits)


def _with_tails(model: Underlying, rows: Readings, rng: np.random.Generator) -> Underlying:
    """Regress each column that has gaps beyond limits on its prediction by the linear model."""
    columns, limits = {}, _sure_limits(model, rows, rng)
    sites, is_bounded = _warped(model.warp, rows, limits), np.isfinite(limits).any(axis=0)
    mean, variance = cavities(model.linear, sites)
    std = np.sqrt(variance if sites.errors is None else variance + sites.errors)
    low, high = np.where(is_bounded, limits, rows.seen)
    is_usable = is_bounded | np.isfinite(sites.seen)
    for column in np.flatnonzero(is_bounded.any(axis=0)).tolist():
        own = rng.permutation(np.flatnonzero(is_usable[:, column]))[:_MOST_ROWS], column
        columns[column] = Column(low[own], high[own], mean[own], std[own], model.floor[column])
    # The loadings were fitted to the same cells, which makes the residuals too small.
    optimism = 1 + (model.linear.rank + 2) / np.isfinite(sites.seen).sum(axis=0).clip(1)
    return model._replace(tails=Tails.of(model.warp).refitted(columns, optimism))


def _warped(warp: Warp, rows: Readings, limits: Array) -> Readings:
    """Return the rows in a warp's units, with their gaps between these limits (2, N, D)."""
    seen, ends, errors = rows.seen, warp.unfenced(limits), None
    values, is_end = warp.forward(seen, keep_corroborated=False), np.isfinite(ends)
    if rows.errors is not None:
        std = np.sqrt(rows.errors)
        errors = ((warp.unfenced(seen + std) - warp.unfenced(seen - std)) / 2) ** 2
        errors[np.isnan(values)] = 0
    is_site = is_end.any(axis=0)
    values[is_site] = ends[:, is_site].mean(axis=0, where=is_end[:, is_site])
    return Readings(values, errors, is_site.view(np.int8), *ends)
