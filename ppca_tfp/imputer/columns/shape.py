"""A column's shape: an increasing map that gives draws its peaks, piles and edges.

Observed cells are drawn again, and the map takes the quantiles of those draws to the quantiles of
the cells. If the draws are precise, or already have the right distribution, it changes nothing.
A knot is a value that several cells share, or a mean of several, so the map holds no single cell.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_MOST_KNOTS, _MOST_REPEATED = 120, 600
# The slope beyond the knots is that over this share of the cells, within these limits.
_TAIL_SHARE, _TAIL_SLOPES = 0.04, (0.02, 1.5)
_TAIL_LENGTH, _OUTRUN = 1.5, 10.0
# A cell is eased over at most this many of its spreads, or a precise one would be moved far.
_MOST_ROOM = 4.0
_MOST_STRETCH, _ROUNDS = 2.0, 3
# A knot moves only if it is off by more than this many standard errors.
_DOUBT = 2.5
# Chance alone gives a χ² of 1 for each bin, and this much about one time in 5,000.
_TESTED_BINS, _MISFIT_A_BIN = 16, 2.8
# A cell with less than this share of the typical spread is moved less, as its variance is.
_PRECISE_SHARE = 0.7
# A pile holds this share of the cells, and takes in those within this many of their spreads.
_PILE_SHARE, _PILE_REACH = 0.05, 4.0


@record("shape")
class Shape(NamedTuple):
    """x = map(centre + stretch · (mean - centre) + error).

    knots : (2, Q), as draws and then values.
    slopes : (2,) below the first knot and above the last.
    stretch : makes up for the way that the map flattens the relation of a draw to its mean.
    spread : below this, a cell is too well known to be moved by the whole map.
    piles : the values that take in every cell near them, however well it is known.
    reach : (2,) the range that its cells and their means share. It fades out beyond that.
    ends : (2,) how far the tails go on, if they are as long as their last stretch suggests.
    """

    knots: Array
    slopes: Array
    centre: float
    stretch: float
    spread: float
    piles: Array
    reach: Array
    ends: Array

    @classmethod
    def of(
        cls, mean: Array, std: Array | None, errors: Array, truth: Array, margins: Array
    ) -> Self:
        """Fit to cells `truth` (n,), their predicted means and spreads (n,), and errors (S, n).

        A repeated value x stands for the range from x - margins[0] to x + margins[1], (2, n).
        Without spreads it is the plain map of quantiles, which treats all cells alike.
        """
        order = np.argsort(truth)
        spans, values = _spans(truth[order], margins[:, order])
        centre, levels = float(mean.mean()), spans.mean(axis=0) / len(truth)
        # Rounded outward, since the farthest mean may be all but a cell.
        unit = np.ptp(mean) / 16 or 1.0
        reach = np.round((np.array([mean.min(), mean.max()]) - centre) / unit + [-0.51, 0.51])
        if std is None:
            pooled = _means(np.sort(mean + errors, axis=None), spans * len(errors))
            knots = np.array([np.maximum.accumulate(pooled), values])
            return cls(
                knots, _slopes(knots, levels), centre, 1.0, 0.0, np.empty(0), *np.zeros((2, 2))
            )
        spread = _PRECISE_SHARE * float(np.sqrt(np.mean(std**2)))
        outer = values[[0, -1]]
        ends = (
            outer + _TAIL_LENGTH * (outer - values[_inner(levels)]) + np.array([-1, 1]) * spread / 8
        )
        distinct, firsts, counts = np.unique(truth, return_index=True, return_counts=True)
        is_apart = (margins[0, firsts] == 0) | np.isin(distinct, distinct[[0, -1]])
        piles = distinct[
            is_apart & (counts >= max(_PILE_SHARE * len(truth), 2 * FEWEST_ROWS_BEHIND))
        ]
        shape = unmoved = cls(
            np.array([values] * 2),
            np.ones(2),
            centre,
            1.0,
            spread,
            piles,
            (centre + unit * reach).clip(*outer),
            ends,
        )
        draws, centred, noise = mean + errors, mean - centre, 0.0
        if not len(piles):  # With a pile, there is no doubt that the shape is its own.
            doubt = _DOUBT**2 * (1 - _chance_of_own_shape(draws, truth))
            noise = doubt * np.var([_means(own, spans) for own in np.sort(draws)], 0, ddof=1)
            noise *= ~_is_overrun(draws, spans, values)
        for left in reversed(range(_ROUNDS)):
            shifts = _means(np.sort(draws, axis=None), spans * len(errors)) - values
            shifts *= (1 - noise / (shifts**2 + 1e-300)).clip(0)
            knots = np.array([np.maximum.accumulate(values + shifts), values])
            shape = shape._replace(knots=knots, slopes=_slopes(knots, levels))
            if not left or not shifts.any():
                break
            # The draws' own noise is on both sides, or it would swamp a weak relation.
            wanted = centred @ (centred + errors.mean(axis=0))
            found = centred @ shape.values(mean, std, errors).mean(axis=0)
            if min(wanted, found) > 0:
                shape = shape._replace(
                    stretch=float(np.clip(shape.stretch * wanted / found, 1, _MOST_STRETCH))
                )
            draws = shape._draws(mean, std, errors)
        # One map for cells of very unlike spreads can fit the column, and yet miss the cells.
        drawn = np.array([each.values(mean, std, errors) for each in (unmoved, shape)])
        losses = np.diff(_crps(drawn.clip(truth.min(), truth.max()), truth), axis=0) / std
        return unmoved if losses.sum() > _DOUBT * np.linalg.norm(losses) else shape

    def values(self, mean: Array, std: Array | None, errors: Array) -> Array:
        """Return the values (..., n) of cells with this mean and spread (n,), and errors."""
        draws = mean + errors if std is None else self._draws(mean, std, errors)
        return _continued(draws, self.knots, self.slopes)

    def easing(self, mean: Array, std: Array, limits: Array) -> tuple[Array, Array]:
        """Return the cells' edges within their `limits`, and the rooms to ease in, all (2, n).

        An edge is a little beyond the column's cells, or far if a mean is out of reach. The map
        itself holds up to its last knots, and nearer the edge for a cell of small `std` (n,).
        """
        beyond = np.abs(mean - mean.clip(*self.reach))
        edges = self.ends[:, None] + np.outer([-1, 1], _OUTRUN * beyond)
        rooms = np.abs(self.ends[:, None].clip(*limits) - self.knots[1, [0, -1], None])
        return edges.clip(*limits), np.minimum(rooms, _MOST_ROOM * std)

    def _draws(self, mean: Array, std: Array, errors: Array) -> Array:
        """Return what to map. For a cell that is not to be moved, that is the map's inverse."""
        draws = self.centre + self.stretch * (mean - self.centre) + errors
        beyond = np.abs(mean - mean.clip(*self.reach))
        share = np.minimum(std / self.spread, 1) ** 2
        for pile in self.piles:
            share = np.maximum(share, np.exp(-(((mean - pile) / (_PILE_REACH * std)) ** 4)))
        share *= np.exp(-beyond / np.minimum(std, self.spread))
        if len(cells := np.flatnonzero(share < 1)):
            unmoved = _continued(
                mean[cells] + errors[..., cells], self.knots[::-1], 1 / self.slopes
            )
            draws[..., cells] = unmoved + share[cells] * (draws[..., cells] - unmoved)
        return draws


def _is_overrun(draws: Array, spans: Array, values: Array) -> Mask:
    """Mark the knots (Q,) that far more of the draws (S, n) than of the cells lie beyond.

    At a hard edge the draws' quantiles are too noisy to show that they are wrong. Counts are not.
    """
    size, below = draws.shape[1], np.sort(draws, axis=None).searchsorted(values) / len(draws)
    drawn, seen = np.array([below, size - below]), np.array([spans[1], size - spans[0]])
    return ((seen < _TAIL_SHARE * size) & (drawn - seen > _DOUBT * np.sqrt(drawn))).any(axis=0)


def _crps(draws: Array, truth: Array) -> Array:
    """Return the continuous ranked probability score (..., n) of draws (..., S, n)."""
    return (np.abs(draws - truth) - np.abs(draws - np.roll(draws, 1, axis=-2)) / 2).mean(axis=-2)


def _chance_of_own_shape(draws: Array, truth: Array) -> float:
    """Weigh a column's own histogram against that of its draws (S, n), by Pearson's χ².

    Peaks and valleys show in a histogram long before any one quantile is clearly off.
    """
    edges = np.unique(np.quantile(draws, np.linspace(0, 1, _TESTED_BINS + 1)[1:-1]))
    seen, expected = (
        np.bincount(places.ravel(), minlength=len(edges) + 1) * len(truth) / places.size
        for places in (edges.searchsorted(truth), edges.searchsorted(draws))
    )
    misfit = (np.square(seen - expected) / expected.clip(1)).sum()
    return float(expit((misfit - _MISFIT_A_BIN * len(edges)) / 2))


def _continued(points: Array, knots: Array, slopes: Array) -> Array:
    """Interpolate between knots (2, Q), and go on in straight lines beyond them."""
    below, above = np.minimum(points - knots[0, 0], 0), np.maximum(points - knots[0, -1], 0)
    return np.interp(points, *knots) + slopes[0] * below + slopes[1] * above


def _spans(ordered: Array, margins: Array) -> tuple[Array, Array]:
    """Return the ranks (2, Q) that each knot is a mean over, and its value (Q,)."""
    size = len(ordered)
    step = max(FEWEST_ROWS_BEHIND, size // _MOST_KNOTS)
    starts = np.flatnonzero(np.diff(ordered, prepend=np.nan) != 0)
    counts = np.diff(starts, append=size)
    is_repeated = counts >= max(FEWEST_ROWS_BEHIND, size // _MOST_REPEATED)
    starts, counts = starts[is_repeated], counts[is_repeated]
    # A repeated value takes the middle half of its draws exactly, and the rest after rounding.
    ranks = (starts + counts * np.array([[0.0], [0.25], [0.75], [1.0]])).T.clip(0.5, size - 0.5)
    low, high = margins[:, starts]
    values = ordered[starts, None] + np.column_stack([-low, 0 * low, 0 * low, high])
    # The tails get knots at 1, 2, 4... times the fewest cells from the end.
    tail = FEWEST_ROWS_BEHIND * (2 ** np.arange(np.log2(step / FEWEST_ROWS_BEHIND) + 1) - 1)
    firsts = np.concatenate([tail, np.arange(2 * step, size - 2 * step, step), size - tail])
    firsts = np.unique(firsts.clip(0, size - FEWEST_ROWS_BEHIND).astype(np.intp))
    firsts = firsts[np.diff(firsts, append=2 * size) >= FEWEST_ROWS_BEHIND]
    is_shared = np.zeros(size + 1)
    np.add.at(is_shared, np.append(starts, starts + counts), np.repeat([1, -1], len(starts)))
    windows = firsts[:, None] + np.arange(FEWEST_ROWS_BEHIND)
    windows = windows[is_shared.cumsum()[windows].sum(axis=1) == 0]
    spans = np.hstack([[ranks.ravel()] * 2, [windows[:, 0], windows[:, -1] + 1]])
    values = np.append(values, ordered[windows].mean(axis=1))
    order = np.argsort(spans.sum(axis=0), kind="stable")
    return spans[:, order], np.maximum.accumulate(values[order])


def _means(ordered: Array, spans: Array) -> Array:
    """Return the means (Q,) of sorted draws between ranks (2, Q), or the draw at a single rank."""
    low = (np.round(spans[0]) - (spans[0] == spans[1])).clip(0, len(ordered) - 1).astype(np.intp)
    high = (np.round(spans[1]) + (spans[0] == spans[1])).clip(1, len(ordered)).astype(np.intp)
    middle = ordered[len(ordered) // 2]
    sums = np.append(0, np.cumsum(ordered - middle))
    return middle + (sums[high] - sums[low]) / (high - low)


def _inner(levels: Array) -> Indices:
    """Return the two knots where the tails begin, given the level (Q,) of each."""
    inner = levels.searchsorted([levels[0] + _TAIL_SHARE, levels[-1] - _TAIL_SHARE]) - [0, 1]
    return inner.clip(0, len(levels) - 1)


def _slopes(knots: Array, levels: Array) -> Array:
    run, rise = np.abs(knots[:, _inner(levels)] - knots[:, [0, -1]])
    return np.divide(rise, run, out=np.ones(2), where=run > 0).clip(*_TAIL_SLOPES)
