"""A table with gaps, as the fitting code sees it: centred blocks of rows whose statistics add."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ppca_tfp.caching import cached_property
from ppca_tfp.data.rows import Block, Rows, as_rows, centred_block, zero_gaps
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian.affine import complete_moments
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.threads import Sums, fieldwise, map_items, row_slices, sum_items
from ppca_tfp.typing import Array, Indices, Mask

# Variances are differences of sums of squares, so below this share of the whole they are rounding.
RELATIVE_NOISE_FLOOR = 1e-12

_NARROW_COLUMNS = 350
# A dense array with at most this share observed, and so many cells, is fitted as a sparse one.
SPARSE_SHARE = 0.12
_FEWEST_SPARSE_CELLS = 100_000


class Table:
    """Rows (N, D) with NaN in the gaps, served in *working units*: (x - mean) / scale.

    `covariance_next` says that `covariance` will be wanted if there are no gaps, so that one pass
    can find it with the means. With `weights` (N,) it is the table of repeated rows: see
    `WeightedRows`.

    Attributes
    ----------
    data : (N, D), the rows as given: an array, or `Rows` if not held as one. Never changed.
    counts : (D,) observed cells in each column.
    mean : (D,) of the observed cells. Exact for a constant column.
    scale : (D,) standard deviations if `standardise` (at most 1 for a constant column), or ones.
    variance : (D,) of the observed cells, in working units.
    seen_counts, information : (D,) the cells that show a value, and what all are worth as exact
        ones. They differ from `counts` only in a `PartialTable`.
    prior_share : what a prior's imaginary rows count for.
    ridge : (D,) the precisions of any prior on the columns' variances; see `linear.prior.Ridge`.
    """

    is_partly_known = False
    prior_share = 1.0
    ridge: Array | None = None
    tails: Array | None = None

    def __init__(
        self,
        data: Array | Rows,
        standardise: bool = False,
        covariance_next: bool = False,
        weights: Array | None = None,
    ) -> None:
        if weights is not None:
            data = WeightedRows(data, weights)
        self.data: Any = data
        self.n_rows, self.n_columns = data.shape
        self.standardised = standardise
        self._covariance = None
        is_quick = covariance_next and self.n_columns <= min(self.n_rows, _NARROW_COLUMNS)
        if is_quick and isinstance(data, np.ndarray) and (moments := complete_moments(data)):
            self.mean, self._covariance = moments
            self.counts = np.full(self.n_columns, float(self.n_rows))
            variance = np.maximum(self._covariance.diagonal(), 0)
        else:
            self.counts, self.mean, variance = _column_moments(data)
        self.seen_counts = self.information = self.counts
        self.scale = self._unit_scale(variance) if standardise else np.ones(self.n_columns)
        self.variance = variance / self.scale**2
        self.n_observed = round(self.counts.sum())
        self.complete = bool((self.counts == self.n_rows).all())

    @staticmethod
    def _unit_scale(variance: Array) -> Array:
        # A constant column's noise floor must not dwarf a table in tiny units.
        return np.sqrt(np.where(variance > 0, variance, min(variance.max() or 1, 1)))

    @property
    def typical_variance(self) -> float:
        """The mean variance of a column in working units, or 1 if every column is constant."""
        return float(self.variance.mean()) or 1.0

    @property
    def noise_floor(self) -> float:
        """The smallest noise variance that arithmetic on this table can resolve."""
        return RELATIVE_NOISE_FLOOR * self.typical_variance

    @property
    def attenuation(self) -> Array:
        """What each column's covariances are multiplied by when its gaps are set to the mean, (D,).

        A column that shows no value is drawn given its cells, and keeps only what those tell.
        """
        return np.where(self.seen_counts > 0, self.counts, self.information) / self.n_rows

    @property
    def has_covariance(self) -> bool:
        """Whether `covariance` needs no pass over the rows."""
        return self._covariance is not None

    @property
    def is_at_hand(self) -> bool:
        """Whether a copy of the whole table is affordable: it is an array already, or small."""
        return isinstance(self.data, np.ndarray) or self.n_rows * self.n_columns <= AFFORDABLE_CELLS

    @property
    def log_scale(self) -> float:
        """What a log-likelihood per observed cell loses on return to the original units."""
        return float(self.seen_counts @ np.log(self.scale)) / self.n_observed

    def in_units(self, mean: Array, scale: Array, variance: Array) -> "Table":
        """Return these rows in the working units, and with the variances, of a larger table."""
        table = copy.copy(self)
        vars(table).pop("_sorted_rows", None)
        table._covariance = None
        table.mean, table.scale, table.variance = mean, scale, variance
        table.standardised = bool((scale != 1).any())
        return table

    def of_rows(self, rows: slice | Indices, jitter: Array | None = None) -> "Table":
        """Return some rows, held in memory and in these working units, plus any `jitter`."""
        cells = self.data[rows] if jitter is None else self.data[rows] + jitter
        return Table(cells).in_units(self.mean, self.scale, self.variance)

    def standardise(self) -> "Table":
        """Return the table in units of its columns' standard deviations."""
        return self if self.standardised else Table(self.data, True, covariance_next=True)

    def plain(self) -> "Table":
        """Return a table whose cells are all exact or missing, which this one is."""
        return self

    def reweighted(self, weights: Array) -> "Table":
        """Return these rows with weights (N,) that add up to N, as a bootstrap's do.

        The working units, the columns' moments and the centred rows are shared, not found again.
        """
        table = copy.copy(self)
        table.data, table._sorted_rows = WeightedRows(self.data, weights), self._sorted_rows
        return table

    def resampled(self) -> "Table":
        """Return the table for work that reads rows one by one, and so cannot weigh them."""
        if not isinstance(self.data, WeightedRows):
            return self
        return Table(self.data.resample()).in_units(self.mean, self.scale, self.variance)

    def block(self, rows: slice | Indices = slice(None)) -> Block:
        """Return the chosen rows in working units."""
        return centred_block(self.data[rows], self.mean, self.scale if self.standardised else None)

    def working_rows(self, rows: slice | Indices = slice(None)) -> Array:
        """Return the chosen rows in working units, with NaN in the gaps."""
        return (self.data[rows] - self.mean) / self.scale

    def total(self, statistic: Callable[[Block], Sums], width: int = 0, once: bool = False) -> Sums:
        """Add `statistic(block)`, an array or a tuple of arrays, over all blocks of rows.

        `width` is how many numbers the statistic holds for a row while it works. The centred
        rows of an array are kept for the next pass, unless this one is made only `once`.
        """
        if once or isinstance(self.given_rows, Rows):
            scale = self.scale if self.standardised else None
            return as_rows(self.data).total(statistic, self.mean, scale, width)
        width = max(width, self.n_columns)
        values, observed, n_complete, order = self._sorted_rows
        if isinstance(self.data, WeightedRows):
            statistic = self.data.weighing(statistic)

        def of_rows(rows: slice) -> Sums:
            mask = None if rows.stop <= n_complete else observed[rows].astype(np.float64)
            return statistic(Block(values[rows], mask, ids=rows if order is None else order[rows]))

        slices = row_slices(0, n_complete, width) + row_slices(n_complete, len(values), width)
        return sum_items(of_rows, slices)

    def expectation(self, statistic: Callable[[Block], Sums], width: int = 0) -> Sums:
        """Do the same for an E-step, which a `PartialTable` gives all that its cells say."""
        return self.total(statistic, width)

    def covariance(self) -> Array:
        """Return S = XᵀX / N, (D, D), in working units, with gaps at their column's mean."""
        if self._covariance is not None:
            return self._covariance / np.outer(self.scale, self.scale)
        products: Any = self.total(
            lambda block: block.weighted(block.values.T) @ block.values, once=True
        )
        return (products.toarray() if sparse.issparse(products) else products) / self.n_rows

    def condensed(self) -> "Table":
        """Return a stand-in that is quicker to pass over, for fitting a single Gaussian.

        That fit sees a complete table only through its covariance, which 2D rows can carry. And
        where nearly every cell is a gap, sparse products beat dense ones.
        """
        if isinstance(self.data, np.ndarray) and _is_sparse(self.n_observed, self.data.size):
            stand_in = copy.copy(self)
            stand_in.data = ObservedCells.from_dense(self.data)
            return stand_in
        is_worthwhile = self.complete and self.n_rows > 4 * self.n_columns
        return CondensedTable(self) if is_worthwhile else self

    @property
    def given_rows(self) -> Any:
        """The rows before any weights repeated them."""
        return self.data.cells if isinstance(self.data, WeightedRows) else self.data

    @cached_property
    def _sorted_rows(self) -> tuple[Array, Mask, int, Indices | None]:
        """Centred values and their mask, complete rows first so that they share factorisations."""
        data = self.given_rows
        is_complete = ~np.isnan(data @ np.ones(self.n_columns))
        # A few complete rows are not worth a block of their own.
        n_rows, n_complete = len(data), int(is_complete.sum())
        if n_complete < min(n_rows, max(256, n_rows // 20)):
            n_complete = 0
        order = np.argsort(~is_complete, kind="stable") if 0 < n_complete < n_rows else None
        values, observed = np.empty(data.shape), np.empty(data.shape, dtype=bool)

        def fill(rows: slice) -> None:
            source = data[rows if order is None else order[rows]]
            part = np.subtract(source, self.mean, out=values[rows])
            if self.standardised:
                part /= self.scale
            zero_gaps(part, np.equal(part, part, out=observed[rows]))

        map_items(fill, row_slices(0, *data.shape))
        return values, observed, n_complete, order


class CondensedTable(Table):
    """A complete table whose sums are taken over 2D weighted rows with the same covariance.

    The sums are exact for statistics that are at most quadratic in a row.
    """

    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table))
        # Factorising the correlations keeps columns in small units as precise as the rest.
        std = np.sqrt(np.where(table.variance > 0, table.variance, 1))
        variances, axes = np.linalg.eigh(table.covariance() / np.outer(std, std))
        rows = (axes * np.sqrt(self.n_columns * np.maximum(variances, 0))).T
        rows *= np.sqrt(table.variance)
        self.stand_in = Block(np.vstack([rows, -rows]), None)
        self.row_weight = self.n_rows / (2 * self.n_columns)

    def total(self, statistic: Callable[[Block], Sums], width: int = 0, once: bool = False) -> Sums:
        """Weigh the statistic of the stand-in rows up to that of the table."""
        return fieldwise(lambda sums: sums * self.row_weight, statistic(self.stand_in))

    def condensed(self) -> Table:
        """Return this table."""
        return self


def _is_sparse(n_observed: int, n_cells: int) -> bool:
    return n_cells >= _FEWEST_SPARSE_CELLS and n_observed <= SPARSE_SHARE * n_cells


def _column_moments(data: Array | Rows) -> tuple[Array, Array, Array]:
    """Count, mean and variance (D,) of each column's observed cells.

    Sums are taken about a value from the column, so that a large offset costs no precision. Where
    cells cannot be picked out cheaply, a first pass finds a rough mean for the purpose.
    """

    def moments_about(origin: Array) -> tuple[Array, Array, Array]:
        counts, sums, squares = as_rows(data).total(_power_sums, origin, None, 0)
        divisor = np.where(counts > 0, counts, 1)
        offset = sums / divisor
        variance = np.maximum(squares / divisor - offset**2, 0)
        return counts, np.nan_to_num(origin + offset), variance

    if isinstance(data, Rows):
        counts, mean, variance = moments_about(moments_about(np.zeros(data.shape[1]))[1])
        # A spread below the mean's last digit is what rounding makes of a constant column.
        return counts, mean, variance * (np.sqrt(variance) > np.spacing(np.abs(mean)))
    origin, searched = np.full(data.shape[1], np.nan), slice(0, 1)
    while searched.start < len(data) and np.isnan(origin).any():
        origin = np.fmax(origin, np.fmax.reduce(data[searched], axis=0))
        searched = slice(searched.stop, 2 * searched.stop)
    return moments_about(origin)


def _power_sums(block: Block) -> tuple[Array, Array, Array]:
    values, mask = block.values, block.mask
    ones = block.weighted(np.ones(values.shape[0]))
    counts = np.full(values.shape[1], ones.sum()) if mask is None else ones @ mask
    sums = ones @ values
    values **= 2
    return counts, sums, ones @ values
