"""Carrying on from an earlier fit: on the same table, or on a stream of further rows."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.base.calibrated_model import FEWEST_SAMPLED_ROWS
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.data.measured import Measured
from ppca_tfp.data.weighted import with_weights
from ppca_tfp.gaussian.calibration import EXACT
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import maximise
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.stepwise import Memory, blended_statistics
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array, TableLike


class WarmModel(DensityModel):
    """A model that is fitted by blocks and, if `warm_start`, from its present parameters."""

    _fits_by_blocks = True
    warm_start: bool
    _earlier: Density | None = None
    # False if that is only an earlier stage of the same fit.
    _is_warm_by_choice = True

    def fit(self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps.

        `sample_weight` (N,) weights the rows. Integer weights count as repeated rows.
        """
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return super().fit(X, y, sample_weight)
        self._schema_.numbers(X)
        self._earlier = self.density_
        try:
            return super().fit(X, y, sample_weight)
        finally:
            del self._earlier

    def _warm_density(self, table: Table, **sizes: object) -> Density | None:
        """Return the density to carry on from, in working units, or None for a fresh fit.

        `sizes` are the arguments `n_components` and `n_clusters`, which must not have changed.
        """
        earlier = self._earlier
        if earlier is None:
            return None
        self._check_width(table.n_columns, earlier.n_columns)
        for name, size in sizes.items():
            fitted = earlier.rank if name == "n_components" else earlier.n_clusters
            if isinstance(size, int | np.integer) and size != fitted:
                raise ValueError(f"warm_start needs {name} to stay at {fitted}; got {size}.")
        return earlier.shifted(-table.mean).scaled(1 / table.scale)


class StreamingModel(WarmModel):
    """A model that can also learn from one batch of rows at a time."""

    _memory_: Memory
    _units_: Array
    _marginals_: Marginals
    _n_seen_at_test_: int

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches gradually lose weight, so supply the rows in random order.
        """
        if isinstance(X, Measured):
            raise TypeError(
                "partial_fit cannot use limits or errors. For a table that is too large for "
                "memory, give fit a measured memory map or Dask collection."
            )
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        data = with_weights(self._checked_rows(X, self._read_for_fit), sample_weight)
        if not hasattr(self, "_memory_"):
            raise ValueError("partial_fit needs a model fitted to data, not one from parameters.")
        if len(data) == 0 or (table := Table(data)).n_observed == 0:
            return self
        density = self._streamed_density()
        # A column that has been constant so far has no unit yet, and takes the first that it shows.
        units = np.where(self._units_ > 0, self._units_, np.sqrt(table.variance))
        scale = np.where(units > 0, units, 1)
        batch = table.in_units(density.mean, scale, density.variance / scale**2)
        density = density.shifted(-batch.mean).scaled(1 / batch.scale)
        memory = self._memory_.faded(batch.n_rows)
        with self._undoing_failure(), serial_blas():
            self._units_ = units
            self._memory_ = memory.after(batch)
            objective = self._step(density, memory, batch) / batch.n_observed - batch.log_scale
            self.history_ = np.append(self.history_, objective)
            self.n_iter_ = len(self.history_)
            self.__dict__.pop("_factors_", None)  # Any variational posterior is now out of date.
            self._recalibrate(table)
        return self

    def _recalibrate(self, batch: Table) -> None:
        """Test on this batch. If it is short, the last test serves until the rows have doubled."""
        n_seen = self._memory_.n_seen
        self._marginals_ = self._marginals_.joined(Marginals.of(batch))
        if batch.n_rows >= FEWEST_SAMPLED_ROWS:
            self._defer_calibration(batch, stream=self._marginals_)
            self._n_seen_at_test_ = n_seen
        elif n_seen > 2 * self._n_seen_at_test_:
            self._calibration_ = EXACT

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        table = super()._training_table(X, sample_weight)
        self._memory_ = Memory(table.n_rows, table.n_rows, table.counts)
        self._marginals_, self._n_seen_at_test_ = Marginals.of(table), table.n_rows
        self._units_ = table.scale * ((table.variance > 0) | (not table.standardised))
        return table

    def _streamed_density(self) -> Density:
        """Return the density that stands for the batches so far, in the data's units."""
        return self.density_.point_estimate()

    def _step(self, density: Density, memory: Memory, batch: Table) -> float:
        """Update the model, and return the batch's log-likelihood before the update."""
        statistics = blended_statistics(density, memory, batch)
        floor = RELATIVE_NOISE_FLOOR * batch.variance
        self._adopt_step(maximise(statistics, self._has_isotropic_noise(), floor), batch)
        return statistics.log_likelihood

    def _has_isotropic_noise(self) -> bool:
        return True

    def _adopt_step(self, density: Density, batch: Table) -> None:
        """Take an updated density, in the batch's working units."""
        raise NotImplementedError
