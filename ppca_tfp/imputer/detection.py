"""Find the columns whose gaps lie beyond a detection limit, by a likelihood ratio.

Each column's values and gaps are modelled given u, their prediction from the rest of the row.

- With a **limit** at its lowest value, one censored regression explains both: where the values end
  abruptly, and which rows have gaps. Some gaps may also be lost at random.
- With **none**, the two have separate models. Either the values tail off, and the gaps may depend
  on u or on another column; or the values have a natural floor, and the gaps may depend on another
  column. So neither an abrupt end nor gaps in low rows is enough alone.

The prior odds on a limit are low, and rise with the number of other columns that show one. An upper
limit is a lower limit of the negated column.
"""

import numpy as np
from scipy.special import expit, logsumexp, ndtr, softmax

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR
from ppca_tfp.imputer.cavities import cavities
from ppca_tfp.imputer.limits import Limits, plain_gaps
from ppca_tfp.imputer.screen import Screen
from ppca_tfp.imputer.tails import Column, coarsened
from ppca_tfp.imputer.underlying import Resolved, fit_underlying
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array, Indices, Mask

# No model is exact, and with many more rows its faults would decide.
_MOST_ROWS = 400
# Imaginary columns with no limit, with a limit, and with a limit and lost cells.
_PRIOR = np.array([1, 0.06, 0.01])
# Where other columns lose cells, a censored one loses none, as many, or a share of its own.
_LOSS_PRIOR = np.array([0.1, 0.85, 0.05])
# A limit may be real and yet fit badly, so no column speaks against one by more than this.
_STRONGEST_DENIAL = 1.0
# What a model pays in log-likelihood for a further parameter, and for a natural end other than 0.
_PARAMETER, _ABRUPT_END = 2.0, 4.0
# To save time, a trial comes first: of the few columns whose gaps lean most toward rows that
# predict low or high values, and of a sample. It takes a lean that chance gives this seldom.
_LEANING_COLUMNS, _SAMPLED_COLUMNS, _BY_CHANCE = 3, 10, 0.01
_EM_STEPS = 30
# There is surely no limit if its best fit leaves more than this share of the gaps to chance.
_MOST_LOST = 0.8
# An end is the scale's own if it is 0, or holds this share of the values, or if they are so few.
_PILE_SHARE, _FEWEST_VALUES = 0.2, 10


def find_limits(
    rows: Readings, screen: Screen, rng: np.random.Generator, order: Indices | None = None
) -> Limits:
    """Test each column of a table (N, D) that has gaps, and no limits of its own.

    If the rows have an `order` (N,) in time or by groups, a run of gaps counts as one event.
    """
    n_columns, is_gap = rows.values.shape[1], plain_gaps(rows)
    is_open = is_gap.any(axis=0) & (np.isnan(rows.seen) == np.isnan(rows.values)).all(axis=0)
    if n_columns == 1 or not is_open.any():
        return Limits.none(n_columns)
    sample = rows if len(rows) <= _MOST_ROWS else rows[rng.permutation(len(rows))[:_MOST_ROWS]]
    warped, gaps = screen.warp.forward(sample.seen, False), plain_gaps(sample)
    n_values = 1 + (np.diff(np.sort(sample.seen, axis=0), axis=0) > 0).sum(axis=0)
    is_open &= gaps.any(axis=0) & (n_values >= _FEWEST_VALUES)
    given = cavities(screen.linear, Readings(warped))
    worth = np.ones(n_columns) if order is None else _worth(is_gap[order], len(sample))
    lean = _lean(gaps, given[0]) * np.sqrt(worth) * is_open
    is_clear = 2 * ndtr(-np.abs(lean)) * is_open.sum() < _BY_CHANCE * is_open
    is_common = 2 * ndtr(-abs(lean.sum()) / np.sqrt(is_open.sum() or 1)) < _BY_CHANCE
    if not (is_clear.any() or is_common):
        return Limits.none(n_columns)

    is_positive, seen = not (rows.seen < 0).any(), sample.seen
    is_usable, drivers = gaps | np.isfinite(warped), _standardised(np.nan_to_num(warped))
    censored: dict[int, Column] = {}

    def tested(columns: Indices, sides: Indices, given: Array) -> tuple[Array, Array]:
        """Return each kind's log ratio (D, 3) and the share lost (D,), for 1 a lower limit."""
        ratios, lost = np.tile([0, -np.inf, -np.inf], (n_columns, 1)), np.zeros(n_columns)
        ends = _ends(rows.seen, sides)

        def test(d: int) -> None:
            own = is_usable[:, d]
            values, (u, variance) = sides[d] * seen[own, d], given[:, own, d]
            floor = 0.0 if sides[d] > 0 and is_positive else -np.inf
            cells = Column(values, values, sides[d] * u, np.sqrt(variance), floor)
            driver = np.abs(gaps[:, d] @ drivers * (np.arange(n_columns) != d)).argmax()
            limit = sides[d] * ends[d]
            censored[d] = _censored(cells, limit)
            ratios[d, 1:], lost[d] = _log_ratios(cells, limit, drivers[own, driver], n_columns - 1)

        map_items(test, columns[np.isfinite(ends[columns])].tolist())
        ratios[:, 1:] *= worth[:, None]
        ratios[(ratios[:, 2] > ratios[:, 1]) & (lost > _MOST_LOST * gaps.mean(axis=0)), 0] = np.inf
        return ratios, lost

    def as_limits(kinds: Indices, sides: Indices, lost: Array) -> Limits:
        ends = _ends(rows.seen, sides)
        kinds = kinds * np.isfinite(ends)
        above, below = (np.where(kinds * sides * s > 0, ends, s * np.inf) for s in (-1, 1))
        # Even where the table shows no cell to have been lost, the next one may be.
        lost = np.where(kinds == 2, lost, 0.5 / len(rows)) * (kinds > 0)
        return Limits(above, below, lost, is_gap.mean(axis=0))

    sides = np.where(np.where(is_clear, lean, lean.sum()) < 0, 1, -1)
    leaning = np.argsort(-np.abs(lean))[: min(_LEANING_COLUMNS, is_clear.sum())]
    sampled = rng.permutation(np.flatnonzero(is_open))[: _SAMPLED_COLUMNS * is_common]
    ratios, lost = tested(trial := np.union1d(leaning, sampled), sides, given)
    ratios[np.setdiff1d(leaning, sampled), 1:] -= np.log(is_open.sum() / len(trial))
    if not (kinds := _kinds(ratios, sides)).any():
        return Limits.none(n_columns)

    # Rows with many gaps are predicted far better once those gaps are known to be low. Until then
    # they look lost. So the test is made again, with the limits that most columns seem to have.
    side = 1 if sides @ kinds > 0 else -1
    for is_usual in 2 * np.count_nonzero(kinds[sampled]) > len(sampled), True:
        if is_usual:
            kinds[is_open & (sides == side) & (lost < gaps.mean(axis=0) / 2)] = 1
        given = Resolved(fit_underlying(sample, as_limits(kinds, sides, lost), rng), sample).given
        sides = np.where(2 * ndtr(-_lean(gaps, given[0]) * side) < _BY_CHANCE, -side, side)
        ratios, lost = tested(np.flatnonzero(is_open), sides, given)
        kinds = _kinds(ratios, sides)
        if is_usual or 2 * np.count_nonzero(kinds) <= is_open.sum():
            break

    # Where nearly all columns have a limit, the gaps of the rest may well be a missed one's.
    shares, is_plain = is_gap.mean(axis=0), (kinds == 0) & is_gap.any(axis=0)
    if 2 * is_plain.sum() >= np.count_nonzero(kinds):
        for d in np.flatnonzero(kinds).tolist():
            usual = min(np.median(shares[is_plain]), _MOST_LOST * shares[d])
            kinds[d], lost[d] = 2, max(_expected_loss(censored[d], usual), 0.5 / len(rows))
    return as_limits(kinds, sides, lost)


def _worth(gaps: Mask, n_sampled: int) -> Array:
    """Return the evidence (D,) in a sampled row, against that in an independent one.

    Gaps (N, D) that fall independently, with chance p, come in N p (1 - p) runs.
    """
    n_runs, share = (gaps & ~np.roll(gaps, 1, axis=0)).sum(axis=0).clip(1), gaps.mean(axis=0)
    return np.minimum(n_runs / (n_sampled * share * (1 - share)).clip(1), 1)


def _standardised(table: Array) -> Array:
    centred = table - table.mean(axis=0)
    std = np.sqrt(np.einsum("nd,nd->d", centred, centred) / len(table))
    return np.divide(centred, np.maximum(std, RELATIVE_NOISE_FLOOR), out=centred)


def _lean(gaps: Mask, u: Array) -> Array:
    """Return by how many standard errors (D,) the gaps (n, D) are predicted above the rest."""
    counts = gaps.sum(axis=0)
    return _standardised(u).sum(axis=0, where=gaps) / np.sqrt(counts * (1 - counts / len(u))).clip(
        1
    )


def _ends(seen: Array, sides: Indices) -> Array:
    """Return each column's lowest or highest value (D,), or NaN if that is the scale's own end."""
    ends = np.where(sides > 0, np.fmin.reduce(seen), np.fmax.reduce(seen))
    is_pile = (seen == ends).sum(axis=0) > _PILE_SHARE * np.isfinite(seen).sum(axis=0)
    return np.where(is_pile | (ends == 0), np.nan, ends)


def _log_ratios(cells: Column, limit: float, driver: Array, n_others: int) -> tuple[Array, float]:
    """Compare a lower limit, without and with lost cells, to none. Also return the share lost.

    `driver` (n,) is the one of the other columns that best foretells the gaps.
    """
    from ppca_tfp.imputer.regression import regress  # A plain table need not load Numba.

    gaps = np.isnan(cells.low)
    pure, mixed = (_censored(cells, limit).fits(lost) for lost in (0.0, np.nan))
    values = Column._make([*(part[~gaps] for part in cells[:4]), cells.floor])
    tailing, floored = (values._replace(floor=end).fits()[0].max() for end in (cells.floor, limit))

    def of_gaps(predictor: Array) -> float:
        sides = np.where(gaps, [[-np.inf], [0.0]], [[0.0], [np.inf]])
        return regress(np.array([*sides, predictor, np.ones(len(gaps))]), -np.inf, True, 0.0)[-1]

    by_other = max(of_gaps(np.zeros(len(gaps))), of_gaps(driver) - _PARAMETER - np.log(n_others))
    by_any = max(by_other, of_gaps(cells.u) - _PARAMETER)
    none = max(tailing + by_any, floored + by_other - _ABRUPT_END)
    ratios = np.array([pure[0].max(), mixed[0].max() - _PARAMETER]) - none
    return ratios, mixed[-1, mixed[0].argmax()]


def _censored(cells: Column, limit: float) -> Column:
    gaps = np.isnan(cells.low)
    return cells._replace(
        low=np.where(gaps, -np.inf, cells.low), high=np.where(gaps, limit, cells.low)
    )


def _expected_loss(censored: Column, usual: float) -> float:
    """Return the posterior mean of the share lost: none, the table's `usual`, or one of its own.

    A column alone often says little of this, and shapes that fit it alike differ widely in it.
    """
    *_, free = fits = [censored.fits(lost) for lost in (0.0, usual, np.nan)]
    own = softmax(coarsened(free[0], len(censored.u))) @ free[-1]
    scores = np.array([fit[0].max() for fit in fits]) - [0, 0, _PARAMETER]
    return softmax(scores + np.log(_LOSS_PRIOR)) @ [0, usual, own]


def _kinds(log_ratios: Array, sides: Indices) -> Indices:
    """Return each column's likeliest kind (D,), in the order of `_PRIOR`, by empirical Bayes."""
    if not (is_tested := np.isfinite(log_ratios[:, 1])).any():
        return np.zeros(len(sides), np.intp)
    own, sides = log_ratios[is_tested, 1:], (sides[is_tested] > 0).astype(int)
    chances, found = np.zeros(own.shape), np.zeros(len(own))
    for _ in range(_EM_STEPS):
        by_side = np.array([chances[sides == side].sum(axis=0) for side in (0, 1)])
        votes = _PRIOR[1:] + (by_side[sides] - chances).clip(0)
        against = _PRIOR[0] + (1 - found).sum() - (1 - found)
        support = np.maximum(
            logsumexp(own, axis=1, b=votes), np.log(votes.sum(axis=1)) - _STRONGEST_DENIAL
        )
        found = expit(support - np.log(against) - log_ratios[is_tested, 0])
        chances = found[:, None] * softmax(own + np.log(votes), axis=1)
    kinds = np.zeros(len(is_tested), np.intp)
    kinds[is_tested] = (found > 0.5) * (1 + chances.argmax(axis=1))
    return kinds
