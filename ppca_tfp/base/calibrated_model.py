"""Models that fill gaps, and test themselves on hidden cells before they do."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from ppca_tfp.arguments import generator
from ppca_tfp.base.deferred import Deferred
from ppca_tfp.base.imputing_model import ImputingModel
from ppca_tfp.base.warning import silenced
from ppca_tfp.data.readings import Readings
from ppca_tfp.data.rows import some_rows
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian.calibration import EXACT, Calibration
from ppca_tfp.gaussian.partial_table import PartialTable
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.selection import strays
from ppca_tfp.selection.calibration import PRIOR_CELLS, Marginals
from ppca_tfp.selection.cross_validation import CrossValidation, GapMoments
from ppca_tfp.selection.holdout import N_FOLDS, without_copies
from ppca_tfp.typing import Array, Mask, TableLike

#: Fewer rows than this say too little of a table that has more.
FEWEST_SAMPLED_ROWS = 100

# With this many cells for each coefficient, a fit predicts its own within 2% as well as new ones.
_AMPLE_CELLS = 50
# The observed cells to sample, and the most to make dense for them.
_SAMPLED_CELLS, _MOST_DENSE_CELLS = 2**14, 2**20
_ROUGH_FIT: dict[str, Any] = {"tol": 1e-3, "max_iter": 50, "random_state": 0, "progress": False}


class CalibratedModel(ImputingModel):
    """A model whose answers about gaps are calibrated by cross-validation.

    That takes further fits, which many uses of a model have no need of. So `fit` only sets some
    rows aside, until the model is first asked about a gap, saved or pickled.
    """

    _calibration_: Deferred[Calibration] | Calibration = EXACT
    _most_folds: ClassVar[int] = N_FOLDS

    def fit(self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps.

        `sample_weight` (N,) weights the rows. Integer weights count as repeated rows.
        """
        with self._refitting():
            table = self._training_table(X, sample_weight)
            try:
                self._learn(table, generator(self.random_state, "fit"))
            except ValueError as error:
                if table.given_rows is table.data:
                    raise
                raise ValueError(
                    f"{error} By their weights, the rows count as {table.n_rows:,}."
                ) from None
            self._defer_calibration(table)
        return self

    def _learn(self, table: Table, rng: np.random.Generator) -> None:
        """Run `_fit`. A likelihood with parameters of its own may run it several times."""
        self._fit(table, rng)

    @property
    def calibration_(self) -> pd.DataFrame:
        """How each column's gaps are corrected: "trust", "low", "high" and "widening"."""
        self._require_fit()
        shrinkage, widening, _ = self._calibration
        found: dict[str, Any] = {"trust": 1.0, "low": -np.inf, "high": np.inf}
        if shrinkage is not None:
            found = {name: getattr(shrinkage, name) for name in found}
        found["widening"] = 1.0 if widening is None else widening.typical_factor
        index = pd.Index(self._schema_.labels, name="column")
        return pd.DataFrame(found, index)

    @property
    def _calibration(self) -> Calibration:
        held = self._calibration_
        return held.result() if isinstance(held, Deferred) else held

    def _fill(self, data: Array) -> Array:
        calibration, gaps, filled = self._calibration, np.isnan(data), data.copy()
        guesses = self._gap_moments(calibration.winsorised(data), gaps)[0]
        filled[gaps] = calibration.mean(guesses, np.nonzero(gaps)[1])
        return filled

    def _gap_moments(self, data: Array, chosen: Mask) -> tuple[Array, Array | None]:
        """Return the uncalibrated mean and any variance (C,) of the `chosen` gaps, by rows."""
        raise NotImplementedError

    def _n_coefficients(self) -> int:
        """Count the parameters that predict one column."""
        raise NotImplementedError

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        """Return the arguments that fit this model's like to `n_rows` rows, with no search."""
        return {}

    def _is_too_slow_to_test(self) -> bool:
        return False

    def _untested(self, marginals: Marginals) -> Calibration:
        """Return the calibration to use if no cell can be hidden."""
        return EXACT

    def _defer_calibration(
        self, table: Table, labels: np.ndarray | None = None, stream: Marginals | None = None
    ) -> None:
        """Keep a table that must be refitted, or else a sample of it.

        `labels` are `fit`'s y, one for each row given. If the table is only the latest batch,
        `stream` describes all.
        """
        fitted, marginals = copy.copy(self), stream or Marginals.of(table)
        fitted._calibration_ = EXACT
        most_rows = AFFORDABLE_CELLS // table.n_columns
        leverage = self._leverage(marginals)
        refits = stream is None and table.n_rows <= most_rows and _AMPLE_CELLS * leverage > 1
        size = table.n_rows if refits else _sample_size(table)
        if size > most_rows or self._is_too_slow_to_test() or (leverage >= 1 and not refits):
            self._calibration_ = Deferred(partial(fitted._untested, marginals))
            return
        # Not the model's own seed, or a fit that needs none would give answers that vary.
        rows = some_rows(table.n_rows, size, np.random.default_rng(0))
        if labels is not None:
            labels = labels[
                table.data.origins(rows) if isinstance(table.data, WeightedRows) else rows
            ]
        if isinstance(table, PartialTable):
            test = partial(fitted._cross_validate_underlying, table.readings(rows))
        else:
            test = partial(fitted._cross_validate, table.data[rows])
        self._calibration_ = Deferred(partial(test, labels, marginals, refits, stream is None))

    def _cross_validate_underlying(self, rows: Readings, *problem: Any) -> Calibration:
        """Test on one draw of the underlying values, as no uncertain cell shows its own.

        Strays would fling the cells beyond a limit as far out as they are, and so hide among them.
        Where there are any, a fit to the winsorised rows makes the draw.
        """
        seen, model = rows.seen, self
        low, high = strays.beyond_bulk(seen, PRIOR_CELLS)
        if (is_stray := (seen < low) | (seen > high)).any() and rows.kinds is not None:
            rows = replace(rows, values=rows.values.clip(low, high))
            with serial_blas(), silenced(), suppress(ValueError):
                model = self._refit(rows.table(), None, np.ones(len(rows)))
        drawn = model._draw_underlying(rows, generator(0, "underlying"))
        return self._cross_validate(
            drawn if model is self else np.where(is_stray, seen, drawn), *problem
        )

    def _draw_underlying(self, rows: Readings, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _leverage(self, marginals: Marginals) -> float:
        return self._n_coefficients() * float(np.mean(1 / np.maximum(marginals.counts, 1)))

    def _cross_validate(
        self,
        sample: Array,
        labels: np.ndarray | None,
        marginals: Marginals,
        refits: bool,
        can_refit: bool,
    ) -> Calibration:
        kept, weights = without_copies(sample)
        if can_refit and len(kept) < len(sample):
            weights = weights * round(marginals.counts.sum() / np.isfinite(sample).sum())
            sample, labels, refits = sample[kept], None if labels is None else labels[kept], True
            marginals = marginals._replace(counts=np.isfinite(sample).sum(axis=0).clip(1.0))
        else:
            weights = np.ones(len(sample))
        refit = partial(self._refit_moments, labels, weights) if refits else None
        test = CrossValidation(
            sample, marginals, self._gap_moments, self._leverage(marginals), refit
        )
        with serial_blas(), silenced():
            found = test.run(self._most_folds, generator(0, "calibration"))
        return self._untested(marginals) if found is None else found

    def _refit_moments(
        self, labels: np.ndarray | None, weights: Array, data: Array, rows: Mask
    ) -> GapMoments | None:
        try:
            y = None if labels is None else labels[rows]
            return self._refit(data[rows], y, weights[rows])._gap_moments
        except ValueError:  # A tiny table's fold may not hold a model of this size.
            return None

    def _refit(
        self, rows: TableLike, labels: np.ndarray | None, weights: Array
    ) -> "CalibratedModel":
        """Fit a copy roughly, by the quickest method. A warm start would recall hidden cells."""
        twin = clone(self)
        arguments = {name: _ROUGH_FIT[name] for name in _ROUGH_FIT.keys() & twin.get_params(False)}
        if getattr(self, "method", None) in ("vi", "hmc"):
            arguments["method"] = "auto"
            arguments |= dict.fromkeys(self._arguments_that_are_code)  # It takes no `priors`.
        return twin.set_params(**arguments | self._same_model(len(rows))).fit(rows, labels, weights)


def _sample_size(table: Table) -> int:
    wanted = table.n_rows * _SAMPLED_CELLS // table.n_observed
    size = max(min(wanted, _MOST_DENSE_CELLS // table.n_columns), FEWEST_SAMPLED_ROWS)
    return min(size, table.n_rows)
