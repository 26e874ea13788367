"""Monotone maps that make each column look Gaussian, and fences that shut out gross outliers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri, pdtrc

from ppca_tfp.gaussian.table import Table
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# Shapes are judged between these quantiles, so that outliers have no say in them.
_LEVELS = np.linspace(0.04, 0.96, 24)
# Candidates, in units of the distance between the outer two quantiles.
_CENTRES = (0.0, 0.15, 0.5, 0.85, 1.0)
_WIDTHS = (0.3, 0.1, 0.03)
STRAIGHT = 1e6
# A bend must remove this much of the squared distance from the Gaussian's quantiles.
_SMALLEST_GAIN = 0.01
# In the same units. For a Gaussian column, 14 standard deviations from the mean.
_FENCE = 3.5
# With fewer cells, a fence so near would often shut out a sound one.
_FENCED_CELLS = 10
# Extremes are real if two columns share them in this many rows, and this share of the time.
_RECURRING_ROWS, _RECURRING_SHARE, _RECURRING_MARGIN = 3, 0.3, 1.5
# Or if another column foretells them, by a test that errors pass this often.
_FALSE_ALARMS = 0.01
_LARGEST_EXPONENT = 30.0
# A heavy tail's smear is owed to its high rows, so a slower fade overfills the low ones.
_SMEAR_FADE = 5
# Below this, asinh x = x to eleven digits.
_LINEAR_REACH = 1e-5
#: asinh is a logarithm from a few widths on.
LOG_WIDTH = 1e-3


@record("warp")
class Warp(NamedTuple):
    """y = (asinh((x - centre) / width) - offset) / scale, with every field (D,).

    That is a logarithm when the centre is at one end of the data, draws in both tails when it is
    in the middle, and is a straight line when the width is large. A cell whose y is not between
    `low` and `high` is a gross outlier. Going back, sinh would turn a member's modest error into
    an enormous one, so the predictions of a bent column stay between `least` and `most`.
    `smear` is how far the column's mean lies above what a Gaussian y would give.
    """

    centre: Array
    width: Array
    offset: Array
    scale: Array
    low: Array
    high: Array
    least: Array
    most: Array
    smear: Array

    def forward(self, data: Array, keep_corroborated: bool = True) -> Array:
        """Return y (N, D), with gross outliers turned into gaps.

        An extreme cell is corroborated if another cell of its row is far out too. Such a row is
        no use for fitting, but its own gaps are best predicted from it as it stands.
        """
        warped = self.unfenced(data)
        is_gross = (warped < self.low) | (warped > self.high)
        rows = np.flatnonzero(is_gross.any(axis=1))
        if keep_corroborated:
            far = (warped[rows] < self.low / 3) | (warped[rows] > self.high / 3)
            is_gross[rows[far.sum(axis=1) > max(1, data.shape[1] // 10)]] = False
        warped[is_gross] = np.nan
        return warped

    def unfenced(self, data: Array) -> Array:
        """Return y for any x (..., D)."""
        warped = data - self.centre
        warped /= self.width
        # It is slow, and a straight warp needs it only for cells that are far out.
        is_straight = self.scale.max(initial=0) < _LINEAR_REACH
        np.arcsinh(
            warped, out=warped, where=np.abs(warped) > _LINEAR_REACH if is_straight else True
        )
        warped -= self.offset
        warped /= self.scale
        return warped

    def slope(self, data: Array) -> Array:
        """Return dx / dy at x (..., D)."""
        return self.scale * np.hypot(data - self.centre, self.width)

    def inverse(self, warped: Array) -> Array:
        """Return x for y (..., D)."""
        inner = np.clip(warped * self.scale + self.offset, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        return self.centre + self.width * np.sinh(inner)

    def predicted(self, warped: Array) -> Array:
        """Return x for a member's draws of y (..., D)."""
        return np.clip(self.inverse(warped), self.least, self.most)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the mean and variance of x if y is Gaussian with these (Johnson, 1949)."""
        inner = np.clip(mean * self.scale + self.offset, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        # A wider Gaussian would owe its moments to tails beyond any that the table shows.
        excess = np.expm1(np.minimum(variance, 2) * self.scale**2)
        sinh = np.sinh(inner)
        spread = excess / 2 * ((1 + excess) * (1 + 2 * sinh**2) + 1)
        return (
            np.clip(self.centre + self.width * sinh * np.sqrt(1 + excess), self.least, self.most),
            np.minimum(self.width**2 * spread, ((self.most - self.least) / 3) ** 2),
        )

    def smeared_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the `moments` if y keeps some of its column's shape, much as in Duan (1983).

        A row that says nothing of y leaves all of it, and so gets the column's mean.
        """
        share = np.minimum(variance, 1) ** _SMEAR_FADE
        mean, variance = self.moments(mean, variance)
        return mean + self.smear * share, variance

    def matched(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the mean and variance of the Gaussian y under which x has these `moments`."""
        sinh, spread = (mean - self.centre) / self.width, 2 * variance / self.width**2
        excess = spread / (1 + sinh**2 + np.sqrt((1 + sinh**2) ** 2 + spread))
        inner = np.arcsinh(sinh / np.sqrt(1 + excess))
        return (inner - self.offset) / self.scale, np.log1p(excess) / self.scale**2

    @property
    def is_log(self) -> Mask:
        """Whether each column's map is a plain logarithm."""
        return (self.centre == 0) & (self.offset > -np.log(LOG_WIDTH))

    @property
    def unit(self) -> Array:
        """The change in x for each unit of y, if the warp is straight."""
        return self.width * self.scale

    def of_columns(self, columns: Indices) -> "Warp":
        """Return the warp of the chosen columns, which may repeat."""
        return Warp(*(field[columns] for field in self))


def fit_warps(data: Array, fence: float = _FENCE, with_logs: bool = False) -> list[Warp]:
    """Return the straight map of a table (N, D), and the bent one if any column needs a bend.

    The fences lie `fence` times the width of each column's bulk beyond it. `with_logs`, a positive
    column that needs a bend gets a plain logarithm, unless another is clearly better.
    """
    ordered = np.sort(data, axis=0)
    quantiles = _quantiles(ordered, _LEVELS)
    low, high = _bulk(ordered, quantiles)
    span = np.where(high > low, high - low, 1)
    # The quantiles of n Gaussian cells stray by about 1 / n.
    best = _misfit(quantiles - low) - np.maximum(_SMALLEST_GAIN, 1 / np.isfinite(data).sum(axis=0))
    straight = low, STRAIGHT * span
    centre, width = straight
    if with_logs:
        log_width = LOG_WIDTH * np.where(ordered[0] > 0, low, span)
        misfit = _misfit(np.arcsinh(quantiles / log_width))
        is_log = (ordered[0] > 0) & (misfit < best)
        best = np.where(is_log, misfit - _SMALLEST_GAIN, best)
        centre, width = np.where(is_log, 0, centre), np.where(is_log, log_width, width)
    for position in _CENTRES:
        for share in _WIDTHS:
            candidate = low + position * span, share * span
            misfit = _misfit(np.arcsinh((quantiles - candidate[0]) / candidate[1]))
            is_better = misfit < best - 1e-6
            best = np.where(is_better, misfit, best)
            centre, width = np.where(is_better, candidate, (centre, width))
    shapes = [straight, (centre, width)] if (width < straight[1]).any() else [straight]
    return [_standardised(data, *shape, np.array([low, high]), fence) for shape in shapes]


def _quantiles(ordered: Array, levels: Array) -> Array:
    """Pick order statistics (L, D) from sorted columns, rounding toward the median."""
    middle = (np.isfinite(ordered).sum(axis=0) - 1) / 2
    ranks = middle * 2 * levels[:, None]
    ranks = np.where(ranks < middle, np.ceil(ranks), np.floor(ranks))
    return np.take_along_axis(ordered, ranks.astype(np.intp), axis=0)


def _bulk(ordered: Array, quantiles: Array) -> tuple[Array, Array]:
    """Return the ends of each column's bulk.

    Where one value fills most of a column, the bulk takes in that of the other cells. With few
    cells or few values, it is the whole range but for any stray.
    """
    low, high = quantiles[[0, -1]]
    median = quantiles[len(quantiles) // 2]
    others = _quantiles(
        np.sort(np.where(ordered == median, np.nan, ordered), axis=0), _LEVELS[[0, -1]]
    )
    is_tied = (quantiles == median).mean(axis=0) > 0.5
    low = np.where(is_tied, np.fmin(low, others[0]), low)
    high = np.where(is_tied, np.fmax(high, others[1]), high)
    is_whole = (high <= low) | (np.isfinite(ordered).sum(axis=0) < _FENCED_CELLS)
    least, most = _range_without_stray(ordered)
    return np.where(is_whole, least, low), np.where(is_whole, most, high)


def _range_without_stray(ordered: Array) -> Array:
    """Return the ends (2, D) of each sorted column, less one value that lies far from the rest.

    One of n cells lies F times the range of the others beyond them with a chance that falls as
    F^(2 - n). So the fence moves out as n falls, and false alarms stay as rare. A repeated value
    says less about the range, and counts as half a cell.
    """
    is_repeat = np.diff(ordered, axis=0, prepend=np.nan) == 0
    values = np.sort(np.where(is_repeat, np.nan, ordered), axis=0)
    counts = np.isfinite(values).sum(axis=0)
    ranks = np.array([[0], [1], [-2], [-1]]) % counts
    first, second, next_to_last, last = np.take_along_axis(values, ranks, axis=0)
    n_cells = (counts + is_repeat.sum(axis=0) / 2).clip(3, _FENCED_CELLS)
    fence = _FENCE ** ((_FENCED_CELLS - 2) / (n_cells - 2))
    is_low = (counts > 2) & (second - first > fence * (last - second))
    is_high = (counts > 2) & (last - next_to_last > fence * (next_to_last - first))
    return np.where([is_low, is_high], [second, next_to_last], [first, last])


def _misfit(quantiles: Array) -> Array:
    """Return 1 - r² between each column's quantiles and a Gaussian's."""
    gaussian, centred = ndtri(_LEVELS), quantiles - quantiles.mean(axis=0)
    squares = np.square(centred).sum(axis=0) * (gaussian @ gaussian)
    return 1 - (gaussian @ centred) ** 2 / np.where(squares > 0, squares, 1)


def _recurring_extremes(warped: Array, fences: Array) -> Array:
    """Return the rows with cells beyond the fences, NaN but for those of a real minority group.

    Errors strike cells one at a time, but a group is extreme in the same columns row after row.
    """
    is_gross = (warped < fences[0]) | (warped > fences[1])
    rows = is_gross.any(axis=1)
    gross = sparse.csr_array(is_gross[rows], dtype=np.float64)
    counts, pairs = gross.sum(axis=0), (gross.T @ gross).tocoo()
    needed = _RECURRING_SHARE * np.minimum(counts[pairs.row], counts[pairs.col])
    is_shared = (pairs.row != pairs.col) & (pairs.data >= needed.clip(_RECURRING_ROWS))
    # Where errors are common, some pair of columns shares a few of them by chance.
    first, second = counts[pairs.row[is_shared]], counts[pairs.col[is_shared]]
    by_chance = pdtrc(pairs.data[is_shared] - 1, first * second / len(warped))
    is_shared[is_shared] = by_chance < _FALSE_ALARMS / min(warped.shape[1] ** 2, 100)
    pairs.data = 1.0 * is_shared
    return np.where(is_gross[rows] & ((gross @ pairs).toarray() > 0), warped[rows], np.nan)


def _predicted_extremes(warped: Array, fences: Array) -> Array:
    """Return the farthest cells (2, D) beyond each fence that another column foretells, or NaN.

    Errors strike rows at random, but a group's rows bunch in some other column. Rayleigh's test on
    ranks laid round a circle finds a bunch at either end, at both, or between. Equal values count
    once, since a code for "not asked" is foretold too.
    """
    n_columns = warped.shape[1]
    farthest, threshold = np.full((2, n_columns), np.nan), np.log(n_columns / _FALSE_ALARMS)
    is_gross = np.array([warped < fences[0], warped > fences[1]])
    if len(suspects := np.argwhere(is_gross.sum(axis=1) > threshold)) == 0:
        return farthest
    is_seen = np.isfinite(warped)
    ranks = pd.DataFrame(np.where(is_seen, warped, np.inf)).rank().to_numpy()
    points = is_seen * np.exp(2j * np.pi * ranks / is_seen.sum(axis=0))
    points -= is_seen * points.sum(axis=0) / is_seen.sum(axis=0)
    for side, column in suspects:
        rows = np.flatnonzero(is_gross[side, :, column])
        values, firsts = np.unique(warped[rows, column], return_index=True)
        rows = rows[firsts]
        bunching = np.abs(points[rows].sum(axis=0)) ** 2 / is_seen[rows].sum(axis=0).clip(1)
        if np.delete(bunching, column).max(initial=0) > threshold:
            # The group can hold a true error, far beyond the rest of it.
            distances = np.abs(values - fences[:, column].mean())
            sound = distances <= _FENCE * np.median(distances)
            farthest[side, column] = values[sound][distances[sound].argmax()]
    return farthest


def _standardised(data: Array, centre: Array, width: Array, bulk: Array, fence: float) -> Warp:
    low, high = np.arcsinh((bulk - centre) / width)
    fences = np.array([low - fence * (high - low), high + fence * (high - low)])
    warped = np.arcsinh((data - centre) / width)
    recurring = (
        np.vstack([_recurring_extremes(warped, fences), _predicted_extremes(warped, fences)]) - low
    )
    fences[0] = np.minimum(
        fences[0], low + _RECURRING_MARGIN * np.fmin.reduce(recurring, initial=0)
    )
    fences[1] = np.maximum(
        fences[1], low + _RECURRING_MARGIN * np.fmax.reduce(recurring, initial=0)
    )
    warped[(warped < fences[0]) | (warped > fences[1])] = np.nan
    table = Table(warped, standardise=True)
    # By its standard deviation alone, a column that is nearly always 0 would drown the others.
    scale = np.maximum(table.scale, (high - low) / np.ptp(ndtri(_LEVELS)))
    least, most = centre + width * np.sinh([np.fmin.reduce(warped), np.fmax.reduce(warped)])
    is_bent = width < bulk[1] - bulk[0]
    margin = np.where(is_bent, most - least, np.inf)
    fences = (fences - table.mean) / scale
    zeros, (low, high) = np.zeros(len(scale)), fences
    warp = Warp(centre, width, table.mean, scale, low, high, least - margin, most + margin, zeros)
    mean = data.sum(axis=0, where=np.isfinite(warped)) / table.counts.clip(1)
    if_gaussian, _ = warp.moments(zeros, table.variance * (table.scale / scale) ** 2)
    return warp._replace(smear=is_bent * (mean - if_gaussian))
