"""What a column looks like beyond its limits, where none of its cells is seen.

The linear model predicts a cell from the rest of its row as u, with the standard deviation r. The
column is regressed on u through each of several warps: straight, logarithms from either side, and
heavy in both tails. Those fit the seen cells much alike and differ beyond them, so all are kept,
weighted by their likelihood. Their disagreement is what keeps the intervals honest.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, softmax

from ppca_tfp.imputer.warps import LOG_WIDTH, STRAIGHT, Warp
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

# Where a logarithm starts, as a share of the column's span beyond its lowest or highest cell.
_SHIFTS = np.array([1.5, 0.5, 0.15])
# Cells above a limit show only so much of what lies below it, however many they are. So no
# likelihood counts for more rows than this (Miller and Dunson's coarsened posterior, 2019).
_TELLING_ROWS = 20
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_HALVINGS = 30
# Scores and exponents are kept within this.
_FAR = 35.0
# The prior odds on a plain Gaussian or lognormal column, against each other shape.
_PLAIN_ODDS = 4
# The columns of a table are often alike. It takes this many to outvote that prior.
_PRIOR_COLUMNS = 30


class Column(NamedTuple):
    """Cells (n,) that lie between `low` and `high`, which are equal for a value.

    u, r : each cell's prediction from the rest of its row, and its standard deviation.
    floor : what no value lies below.
    """

    low: Array
    high: Array
    u: Array
    r: Array
    floor: float

    def fits(self, lost: float = 0.0) -> Array:
        """Fit each of the K shapes, with this share of cells `lost`, or for NaN the likeliest.

        Returns (10, K): the log-likelihood, the fields of `Tails` after its weights, and the share
        of cells that is lost.
        """
        from ppca_tfp.imputer.regression import regress  # A plain table need not load Numba.

        is_value, found = self.low == self.high, []
        ends = np.concatenate([self.low, self.high[~is_value]])
        known, typical = np.sort(ends[np.isfinite(ends)]), np.median(self.r)
        bounds = np.array([np.maximum(self.low, self.floor), self.high])
        cells = np.array([*bounds, self.u, self.r / typical])
        reach = _reach(known, len(is_value) / max(is_value.sum(), 1), np.isfinite(self.floor))
        for centre, width in _shapes(known, self.floor):
            y = np.arcsinh((known - centre) / width)
            origin, unit = y[len(y) // 2], y.std() or 1 / np.hypot(width / _span(known), 1)
            cells[:2], floor = (
                (np.arcsinh((x - centre) / width) - origin) / unit for x in (bounds, self.floor)
            )
            jacobian = np.log(unit * np.hypot(self.low[is_value] - centre, width)).sum()
            for is_logistic in False, True:
                level, slope, spread, odds, score = regress(cells, floor, is_logistic, lost)
                line = origin + unit * level, unit * slope, unit * np.exp(spread) / typical
                found.append(
                    [score - jacobian, centre, width, *line, is_logistic, *reach, expit(odds)]
                )
        return np.transpose(found)


def coarsened(scores: Array, n_rows: Indices | int) -> Array:
    """Scale the shapes' log-likelihoods down to what their rows can tell of the unseen tail."""
    return scores * np.minimum(_TELLING_ROWS / n_rows, 1)


def _span(known: Array) -> float:
    return np.ptp(np.quantile(known, [0.05, 0.95])) or np.ptp(known) or abs(known[0]) or 1.0


def _reach(known: Array, ranges: float, is_amount: bool) -> tuple[float, float]:
    """Go so many `ranges` beyond a column's sorted values, and for amounts as far in logarithms.

    A limit counts once toward the median, which it would be if most cells lay beyond it.
    """
    margin, median = ranges * (np.ptp(known) or _span(known)), np.median(np.unique(known))
    most = known[-1] + margin
    if is_amount and median > 0:
        most = max(most, known[-1] * np.exp(min(2 * ranges * np.log(known[-1] / median), _FAR)))
    return known[0] - margin, most


def _shapes(known: Array, floor: float) -> Iterator[tuple[float, float]]:
    """Yield the centre and width of each warp, for a column's sorted values and limits."""
    span, median = _span(known), known[len(known) // 2]
    yield median, STRAIGHT * span
    above = known[known > floor]
    if np.isfinite(floor) and len(above):
        yield floor, LOG_WIDTH * (above[0] - floor)
    else:
        yield median, span / 5
    yield median, span / 2
    for shift in _SHIFTS * span:
        yield known[0] - shift, LOG_WIDTH * shift
    for shift in _SHIFTS[:-1] * span:  # A strong skew to the left is rare.
        yield known[-1] + shift, LOG_WIDTH * shift
    # These are much like two of the logarithms where cells are seen, but set no end to the rest.
    for shift in _SHIFTS[1:] * span:
        yield known[0], 2 * shift


@record("tails")
class Tails(NamedTuple):
    """asinh((x - centre) / width) = level + slope u + spread r t, for a Gaussian or logistic t.

    Every field is (K, D), and `weights` are those of the K shapes. The heaviest tails would give
    the odd absurd value, so x is held between `least` and `most`.
    """

    weights: Array
    centre: Array
    width: Array
    level: Array
    slope: Array
    spread: Array
    is_logistic: Array
    least: Array
    most: Array

    @classmethod
    def of(cls, warp: Warp) -> Self:
        """Take the linear model at its word."""
        fields = warp.centre, warp.width, warp.offset, warp.scale, warp.scale
        ones = np.ones(len(warp.centre))
        return cls._make(np.array([ones, *fields, 0 * ones, warp.least, warp.most])[:, None])

    def refitted(self, columns: dict[int, Column], optimism: Array) -> Self:
        """Fit some columns, by number, of a result of `of`. `optimism` (D,) widens their errors."""
        if not columns:
            return self
        fits = np.stack([column.fits()[:-1] for column in columns.values()], axis=2)
        sizes = np.array([len(column.u) for column in columns.values()])
        scores = coarsened(fits[0], sizes)
        prior = np.ones(scores.shape)
        is_amount = np.isfinite([column.floor for column in columns.values()])
        prior[0] = prior[2, is_amount] = _PLAIN_ODDS
        alone = softmax(scores + np.log(prior), axis=0)
        votes = _PRIOR_COLUMNS * prior / prior.sum(axis=0) + alone.sum(axis=1)[:, None] - alone
        fits[0] = softmax(scores + np.log(votes), axis=0)
        fits[5] *= optimism[list(columns)]
        fields = np.array(self).repeat(fits.shape[1], axis=1)
        fields[0] /= fits.shape[1]
        fields[..., list(columns)] = fits
        return type(self)(*fields)


class Beyond:
    """The distributions of C gaps, each a mixture of K warped distributions that are cut at limits.

    `limits` (2, C) are the gaps' own. If a share `lost` (C,) of such cells goes missing whatever
    its value, the rest of the line above `floor` (C,) keeps that much of its density.
    """

    def __init__(
        self, tails: Tails, columns: Indices, given: Array, limits: Array, lost: Array, floor: Array
    ) -> None:
        own, (u, variance), (low, high) = Tails(*(f[:, columns] for f in tails)), given, limits
        self.columns, self._own, self._lost = columns, own, lost
        self._location, self._scale = own.level + own.slope * u, own.spread * np.sqrt(variance)
        # A limit that is told overrules a floor that was only inferred.
        floor = np.where(high > floor, floor, -np.inf)
        low = np.maximum(low, floor)
        self._ends = np.where(lost > 0, floor, low), np.where(lost > 0, np.inf, high)
        # F keeps its digits only in the lower tail, so the interval is mirrored into that.
        a, b = self._scores(low), self._scores(high)
        self._side = np.where(np.where(lost > 0, np.isinf(high), a + b > 0), -1, 1)
        self._first, self._last = np.sort(self._below(self._side * np.array([a, b])), axis=0)
        end = np.where(self._side > 0, 1, self._below(-self._scores(floor)))
        self._inside = self._last - self._first + np.finfo(float).tiny
        self._mass = self._inside + lost * (end - self._last)

    @property
    def chance(self) -> Array:
        """The probability (C,) that each gap lies between its limits."""
        return (self._own.weights * self._inside / self._mass).sum(axis=0)

    def moments(self) -> Array:
        """Return the mean and variance, (2, C), by quadrature over the quantiles."""
        origin, sums = self._quantiles(0.5)[0], np.zeros((2, len(self.columns)))
        # Levels crowd toward both ends, where the quantiles change fastest.
        angles = (_NODES + 1) * np.pi / 2
        for angle, weight in zip(angles, _NODE_WEIGHTS * np.sin(angles) * np.pi / 4, strict=True):
            offsets = self._quantiles((1 - np.cos(angle)) / 2) - origin
            sums += weight * (self._own.weights * [offsets, offsets**2]).sum(axis=1)
        return np.array([np.clip(origin + sums[0], *self._ends), (sums[1] - sums[0] ** 2).clip(0)])

    def quantile(self, level: float) -> Array:
        """Return that quantile, (C,), by bisection between the warps' own."""
        own = self._quantiles(level)
        low, high = own.min(axis=0), own.max(axis=0)
        for _ in range(_HALVINGS if (low < high).any() else 0):
            middle = (low + high) / 2
            below = self._below(self._side * self._scores(middle))
            below = np.minimum(below, self._last) + self._lost * (below - self._last).clip(0)
            share = (below - self._first) / self._mass
            is_short = (self._own.weights * self._mirrored(share)).sum(axis=0) < level
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return (low + high) / 2

    def drawn(self, levels: Array, picks: Array) -> Array:
        """Turn uniform levels (C,) into draws. Uniform `picks` (C,) choose each one's warp."""
        warps = (self._own.weights[:-1].cumsum(axis=0) < picks).sum(axis=0)
        return self._quantiles(levels)[warps, np.arange(len(levels))]

    def _scores(self, x: Array) -> Array:
        warped = np.arcsinh((x - self._own.centre) / self._own.width)
        return np.clip((warped - self._location) / self._scale, -_FAR, _FAR)

    def _below(self, scores: Array) -> Array:
        return np.where(self._own.is_logistic, expit(scores), ndtr(scores))

    def _mirrored(self, levels: Array | float) -> Array:
        return np.where(self._side > 0, levels, 1 - levels)

    def _quantiles(self, levels: Array | float) -> Array:
        """Return each warp's own, (K, C)."""
        mass = self._mirrored(levels) * self._mass
        outside = (mass - self._inside).clip(0) / np.where(self._lost > 0, self._lost, 1)
        below = self._first + np.minimum(mass, self._inside) + outside
        below = below.clip(np.finfo(float).tiny, 1 - np.finfo(float).eps)
        scores = self._side * np.where(self._own.is_logistic, logit(below), ndtri(below))
        warped = np.clip(self._location + self._scale * scores, -_FAR, _FAR)
        values = self._own.centre + self._own.width * np.sinh(warped)
        return values.clip(self._own.least, self._own.most).clip(*self._ends)
