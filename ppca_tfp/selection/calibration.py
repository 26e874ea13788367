"""Learn, from cells that were hidden from a model, how far to believe its predictions of gaps.

Each column's estimates are shrunk toward the whole table's. A correction is kept only if it
predicts the hidden cells better than the model does, each cell being left out of its own estimate.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from ppca_tfp.gaussian.calibration import Calibration, Shrinkage, Widening, share
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.records import record
from ppca_tfp.selection.apart import find_separations
from ppca_tfp.selection.holdout import FEWEST_KEPT
from ppca_tfp.typing import Array, Indices, Mask

#: What the whole table's estimate is worth, in cells of one column.
PRIOR_CELLS = 20

# The level at which intervals are checked.
_LEVEL = 0.9
# With this multiple of its variance, a Gaussian interval covers any distribution at that level.
_CHEBYSHEV = 1 / (1 - _LEVEL) / ndtri((1 + _LEVEL) / 2) ** 2
# Fills stay as they are for a smaller share of the squared error, if that may also be chance.
_SLIGHT_GAIN = 0.01
_FLOORS = np.append(0, np.logspace(-12, 0, 25))


class HiddenCells(NamedTuple):
    """The column, the value, and the predictive mean and variance of C cells, each (C,)."""

    columns: Indices
    truth: Array
    mean: Array
    variance: Array


@record("marginals")
class Marginals(NamedTuple):
    """The count, mean and variance of each column's observed cells, (D,), in the data's units."""

    counts: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, table: Table) -> Self:
        """Read them from a table."""
        return cls(table.counts, table.mean, table.variance * table.scale**2)

    def of_columns(self, columns: Indices) -> "Marginals":
        """Return those of the chosen columns, which may repeat."""
        return Marginals(*(field[columns] for field in self))

    def joined(self, other: "Marginals") -> "Marginals":
        """Return those of both tables' rows together."""
        counts, step = self.counts + other.counts, other.mean - self.mean
        new = other.counts / np.maximum(counts, 1)
        variance = (1 - new) * (self.variance + new * step**2) + new * other.variance
        return Marginals(counts, self.mean + new * step, variance)

    @property
    def are_ample(self) -> bool:
        """Whether every column has cells enough to vouch for a model as it is."""
        return bool(self.counts.min() >= PRIOR_CELLS)

    @property
    def student_factor(self) -> Array:
        """What takes `spread` to the variance (D,) of a Gaussian with Student's interval."""
        level, (counts, places) = (1 + _LEVEL) / 2, np.unique(self.counts, return_inverse=True)
        return (stdtrit(np.maximum(counts - 1, 1), level)[places] / ndtri(level)) ** 2

    def spread(self, stated: Array) -> Array:
        """Return the variance (D,) of one more cell about its column's mean.

        Where n cells all agree, the next has the `stated` variance once in n + 1 times.
        """
        own = self.variance * (self.counts + 1) / np.maximum(self.counts - 1, 1)
        guess = np.minimum(stated, self.variance.max() or np.inf) / (self.counts + 1)
        return np.where(self.variance > 0, own, guess)


def calibrate(
    sample: Array,
    marginals: Marginals,
    cells: HiddenCells,
    stated: Array | None,
    fences: tuple[Array, Array],
) -> Calibration:
    """Learn from cells hidden in a `sample` (N, D) of a table's rows, or in all of them.

    `stated` (D,) is the model's variance of each column, or None if it gives no variances.
    `fences` are those of `strays.fences`.
    """
    (low, high), columns = fences, cells.columns
    if np.isfinite(low).any():
        winsorised = Marginals.of(Table(sample.clip(low, high)))
        marginals = Marginals(*np.where(np.isfinite(low), winsorised, marginals))
    truth, guess = (part.clip(low[columns], high[columns]) for part in (cells.truth, cells.mean))
    unit = np.sqrt(marginals.spread(np.ones(len(low)) if stated is None else stated))[columns]
    centre = marginals.mean[columns]
    centre += (centre - truth) / (marginals.counts[columns] - 1)
    trust, errors = _trust((truth - centre) / unit, (guess - centre) / unit, columns, marginals)
    trust[_are_beyond_prediction(sample, marginals)] = 0
    is_shrunk = (trust < 1).any() or np.isfinite(low).any()
    return Calibration(
        Shrinkage(marginals.mean, trust, low, high) if is_shrunk else None,
        None if stated is None else _widening(sample, marginals, cells, errors, stated),
        doubts_tails=True,
    )


def by_leverage(marginals: Marginals, n_coefficients: int, stated: Array) -> Calibration:
    """Correct a model that cannot be tested, as generalised cross-validation would.

    With p coefficients for n cells, errors on new cells are 1 / (1 - p / n) times the residuals.
    A model that passes through every cell has shown nothing, and gets the columns' own spread.
    """
    residual = 1 - n_coefficients / np.maximum(marginals.counts, 1)
    is_saturated, ones = residual <= 0, np.ones(len(stated))
    widening = Widening(
        stated=stated * np.where(is_saturated, 1, residual**2),
        actual=marginals.spread(stated) * marginals.student_factor,
        claimed=ones,
        found=ones,
        is_untested=ones < 0,
        floor=ones * is_saturated,
    )
    return Calibration(widening=widening, doubts_tails=True)


def _are_beyond_prediction(sample: Array, marginals: Marginals) -> Mask:
    """Find the columns (D,) with too few cells to hide one, or with none beside another cell."""
    observed = np.isfinite(sample)
    is_scarce = (marginals.counts <= FEWEST_KEPT) & (2 * marginals.counts < len(sample))
    is_alone = ~observed[observed.sum(axis=1) > 1].any(axis=0)
    return is_scarce | (is_alone & (observed.sum(axis=0) == marginals.counts))


def _trust(
    truth: Array, guess: Array, columns: Indices, marginals: Marginals
) -> tuple[Array, Array]:
    """Regress centred cells on their predictions, (C,). Return slopes (D,) and squared errors."""
    n_columns = len(marginals.counts)
    errors, power, ones = np.square(truth - guess), np.square(guess).mean(), np.ones(n_columns)
    if power == 0:
        return ones, errors
    products = _pooled(guess * truth, columns, ones * np.clip(np.mean(guess * truth), 0, power))
    squares = _pooled(np.square(guess), columns, ones * power)
    trust, left_out = ((a / b).clip(0, 1) for a, b in zip(products, squares, strict=True))
    shrunk = np.square(truth - left_out * guess)
    # A total is mostly predicted exactly. It is spared a shrinkage that gains it little elsewhere.
    harms = np.log((shrunk + RELATIVE_NOISE_FLOOR) / (errors + RELATIVE_NOISE_FLOOR)) - 1
    is_harmed = np.bincount(columns, harms, n_columns) > PRIOR_CELLS
    is_harmed &= np.bincount(columns, shrunk - 0.9 * errors, n_columns) > 0
    trust[is_harmed], shrunk = 1, np.where(is_harmed[columns], errors, shrunk)
    gains = errors - shrunk
    is_slight = gains.mean() <= min(gains.std() / np.sqrt(len(gains)), _SLIGHT_GAIN * errors.mean())
    return (ones, errors) if is_slight and marginals.are_ample else (trust, shrunk)


def _widening(
    sample: Array, marginals: Marginals, cells: HiddenCells, errors: Array, stated: Array
) -> Widening | None:
    """Find the knee of each column's φ, from squared errors (C,) in units of its spread."""
    columns, actual = cells.columns, marginals.spread(stated)
    claims = np.maximum(cells.variance / stated[columns], RELATIVE_NOISE_FLOOR)
    typical, counts = claims.mean(), np.bincount(columns, minlength=len(stated))
    claimed = (np.bincount(columns, claims, len(stated)) + typical) / (counts + 1)
    overall = (errors.sum() + typical) / (len(errors) + 1)
    found, left_out = _pooled(errors, columns, share(claimed, typical, overall))
    shares = share(claims, claimed[columns], left_out)

    def deviance(variances: Array) -> float:
        return np.sum(np.log(variances) + errors / variances)

    # Cells that the model takes to be certain may not be, whatever the rest of their column.
    floor = min(_FLOORS, key=lambda floor: deviance(np.maximum(shares, floor * left_out)))
    shares = np.maximum(shares, floor * left_out)
    # Matching variances covers too seldom if errors have light tails, or the shares are uneven.
    reach = np.quantile(errors / shares, _LEVEL, method="weibull")
    factor = np.clip(reach / ndtri((1 + _LEVEL) / 2) ** 2, 1, _CHEBYSHEV)
    is_untested = np.zeros(len(stated), bool)
    for separation in find_separations(sample, is_rough=True):
        is_untested |= separation.columns
    is_testable = marginals.are_ample and not is_untested.any()
    if is_testable and deviance(claims * (stated / actual)[columns]) <= deviance(factor * shares):
        return None
    found = np.minimum(found, _CHEBYSHEV / factor)
    actual *= factor * marginals.student_factor
    return Widening(stated, actual, claimed, found, is_untested, floor * found)


def _pooled(values: Array, columns: Indices, prior: Array) -> tuple[Array, Array]:
    """Return each column's mean (D,), shrunk toward `prior`; and without each cell in turn (C,)."""
    sums = np.bincount(columns, values, len(prior))
    counts = np.bincount(columns, minlength=len(prior)) + PRIOR_CELLS
    others = (sums[columns] - values) + PRIOR_CELLS * prior[columns]
    return (sums + PRIOR_CELLS * prior) / counts, others / (counts[columns] - 1)
