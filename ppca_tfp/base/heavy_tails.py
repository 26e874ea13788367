"""What `likelihood="student_t"` adds to a model: noise with heavy tails in each cell."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_between
from ppca_tfp.base.calibrated_model import CalibratedModel
from ppca_tfp.base.continuing import StreamingModel
from ppca_tfp.base.criticism import AnomalyModel
from ppca_tfp.base.likelihood_argument import CONTINUOUS, DISCRETE, column_likelihoods
from ppca_tfp.base.mixture_model import MixtureModel
from ppca_tfp.base.warning import silenced, warn
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.rows import Rows, some_rows
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian import outliers
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.heavy_table import HeavyTable
from ppca_tfp.gaussian.sampling import sample_underlying
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.inference.tails import learn_tails
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.selection.screening import Screen, mostly_tied
from ppca_tfp.typing import Array, Likelihood, Mask, TableLike

# The κ = 1 / ν of the first fit. ν = 4 is the choice of Lange, Little and Taylor (1989).
_FIRST_TAILS = 1 / 4
# A sample for the screen, or for the tails, has at least so many rows and cells.
_SAMPLED_ROWS, _SAMPLED_CELLS = 1000, 2**15
_USUAL_THRESHOLD = 4.0


class HeavyTailedModel(StreamingModel, AnomalyModel):
    """A model whose noise may be Student's t, so that it discounts single cells.

    The model's own `_fit` runs on a `HeavyTable`, in turn with steps that learn the tails.
    """

    likelihood: Likelihood
    # Which columns (D,) are to have heavy tails, while a table is being read for `fit`.
    _is_heavy: Mask | None = None

    @property
    def degrees_of_freedom_(self) -> float:
        """ν, from 1 to 100, which the "student_t" columns share. Infinite if there are none."""
        tails = self._fitted_tails()
        return np.inf if tails is None else 1 / float(tails.max())

    def outlier_cells(self, X: TableLike, threshold: float = _USUAL_THRESHOLD) -> TableLike:
        """Mark the cells of `X` (N, D) that the model distrusts. It needs "student_t".

        A marked cell lies over `threshold` standard deviations from what the rest of its row
        predicts. The deviation is that of an ordinary cell: it counts the prediction's error, any
        known error, and Gaussian noise with the fitted noise's quartiles. At 4, about one clean
        Gaussian cell in 10,000 is marked. Gaps never are.
        """
        threshold = check_between("threshold", threshold, 0)
        if self._fitted_tails() is None:
            raise ValueError(
                f"This {type(self).__name__} has Gaussian noise, so it trusts every cell, and "
                "gross ones will have bent its fit. Fit it with likelihood='student_t'."
            )
        marks: Any = outliers.outlier_cells(self.density_, self._new_source(X), threshold)
        return frames.like(plain_table(X), marks)

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        if self._fitted_tails() is None:
            return super().score_samples(X)
        return outliers.log_density(self.density_, self._new_source(X))

    def anomaly_score(self, X: TableLike) -> Array:
        """Return -log₁₀ of the share of the model's rows that are less likely than each, (N,).

        About one row in 1,000 from the model scores above 3. Unlike `score_samples`, this can be
        compared between rows with different gaps. It needs Gaussian noise.
        """
        self._refuse_tails("anomaly_score", "Gross cells are usual for it. Call outlier_cells.")
        return super().anomaly_score(X)

    def distribution(self) -> Any:
        """Return the fitted density of one row as a TFP distribution. It needs Gaussian noise."""
        self._refuse_tails("distribution", "Call joint_distribution, which keeps z.")
        return super().distribution()

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches slowly fade, so feed the rows in random order.
        """
        is_heavy = self.__sklearn_is_fitted__() and self.density_.tails is not None
        if is_heavy or self._heavy_columns(X).any():
            raise ValueError(
                "partial_fit needs Gaussian noise. For likelihood='student_t' on a table that is "
                "too large for memory, give fit a memory map or a Dask collection."
            )
        return super().partial_fit(X, y, sample_weight)

    def _require_gaussian_noise(self, call: str) -> None:
        self._refuse_tails(call, "Give JointModel a program from joints.student_t.")

    def _fitted_tails(self) -> Array | None:
        self._require_fit()
        return self.density_.tails

    def _refuse_tails(self, call: str, advice: str) -> None:
        if self._fitted_tails() is not None:
            raise ValueError(
                f"{call} needs Gaussian noise, but this {type(self).__name__} was fitted with "
                f"likelihood='student_t'. {advice}"
            )

    def _heavy_columns(self, X: TableLike) -> Mask:
        allowed = CONTINUOUS if isinstance(self, MixtureModel) else CONTINUOUS + DISCRETE
        if isinstance(self.likelihood, str) and self.likelihood in ("auto", "gaussian"):
            return np.zeros(0, bool)
        return np.array(column_likelihoods(self.likelihood, X, allowed), str) == "student_t"

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        is_heavy = self._heavy_columns(X)
        self._is_heavy = is_heavy if is_heavy.any() else None
        try:
            return super()._training_table(X, sample_weight)
        finally:
            del self._is_heavy

    def _read_for_fit(self, X: TableLike) -> Array | Rows:
        source = super()._read_for_fit(X)
        if self._is_heavy is None or isinstance(source, PartlyKnown):
            return source
        return PartlyKnown(_dense(source), Readings, source.shape[1])

    def _new_source(self, X: TableLike) -> Array | Rows:
        source = super()._new_source(X)
        return source if self.density_.tails is None else _dense(source)

    def _partial_table(self, source: PartlyKnown, weights: Array | None) -> Table:
        if self._is_heavy is None:
            return super()._partial_table(source, weights)
        if (method := getattr(self, "method", None)) in ("closed_form", "profile", "vi", "hmc"):
            raise ValueError(
                f"method={method!r} needs Gaussian noise. With likelihood='student_t', use "
                "method='auto', or give JointModel a program from joints.student_t."
            )
        rows = source if weights is None else WeightedRows(source, weights)
        # Not the model's own seed, or a fit that needs none would give answers that vary.
        sample = rows[some_rows(len(rows), _sample_size(source.shape[1]), np.random.default_rng(0))]
        is_heavy = self._is_heavy & ~self._warn_if_tied(sample, self._is_heavy)
        screen = Screen.of(sample, is_heavy, isinstance(self, MixtureModel))
        bulk: Any = super()._partial_table(source.changed(screen).held(), weights)
        tails = np.where(is_heavy, _FIRST_TAILS, 0.0)
        return HeavyTable(bulk, source, tails) if is_heavy.any() else bulk

    def _warn_if_tied(self, sample: Array, is_heavy: Mask) -> Mask:
        """Find the columns whose t likelihood would shrink onto one value, and deny the others."""
        is_tied = mostly_tied(sample)
        varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
        places = np.flatnonzero(is_tied & is_heavy & varies).tolist()
        if named := [self._schema_.labels[d] for d in places]:
            warn(
                f"One value fills over half of column {frames.listing(named)}, so heavy tails "
                "would take all its others for outliers. It keeps Gaussian noise."
            )
        return is_tied

    def _learn(self, table: Table, rng: np.random.Generator) -> None:
        if not isinstance(table, HeavyTable):
            return super()._learn(table, rng)
        size = _sample_size(table.n_columns)
        tails = self._sampled_tails(table, size, rng) if 2 * size <= table.n_rows else None
        pilot, start = self, None
        if tails is None:
            pilot, tails, start = self._pilot(table, rng)
        table = table.with_tails(tails)
        # Under needlessly heavy tails the bound is loose, and may have hidden weak structure.
        if start is None or tails.max() < _FIRST_TAILS / 2:
            self._fit(table, rng)
        else:
            self._carry_on(pilot, start, table, rng)
        self.density_ = replace(self.density_, tails=tails)

    def _sampled_tails(
        self, table: HeavyTable, size: int, rng: np.random.Generator
    ) -> Array | None:
        """Learn the tails from so many rows, unless those are too few for this model."""
        sample = table.of_rows(some_rows(table.n_rows, size, rng))
        try:
            return self._pilot(sample, rng)[1] if sample.seen_counts.min() >= PRIOR_CELLS else None
        except ValueError:
            return None

    def _pilot(self, table: HeavyTable, rng: np.random.Generator) -> tuple[Self, Array, Density]:
        """Return a rough fit, the tails that it shows, and a start under those."""
        pilot = self._fitted_copy(table, rng, self._earlier)
        table, start = pilot._with_learned_tails(table)
        if table.tails.max() > 2 * _FIRST_TAILS:
            table, start = self._fitted_copy(table, rng, start)._with_learned_tails(table)
        return pilot, table.tails, start

    def _fitted_copy(self, table: Table, rng: np.random.Generator, start: Density | None) -> Self:
        """Fit a copy roughly, from any `start` in the data's units."""
        pilot = copy.copy(self)
        pilot.tol, pilot._earlier = ROUGH.tol, start
        with silenced():
            pilot._fit(table, rng)
        return pilot

    def _with_learned_tails(self, table: HeavyTable) -> tuple[HeavyTable, Density]:
        """Return the table under the best tails for this fit, and a start in the data's units."""
        fitted = self.density_.shifted(-table.mean).scaled(1 / table.scale)
        table, start = learn_tails(table, fitted)
        return table, start.scaled(table.scale).shifted(table.mean)

    def _carry_on(
        self, pilot: Self, start: Density, table: Table, rng: np.random.Generator
    ) -> None:
        """Finish from a start that the `pilot` led to, keeping the record of its search."""
        model = copy.copy(self)
        model._earlier, model._is_warm_by_choice = start, self._earlier is not None
        model._fit(table, rng)
        learned = {name: part for name, part in vars(model).items() if name.endswith("_")}
        self.__dict__ |= learned | {
            name: vars(pilot)[name] for name in learned.keys() & {"bic_scores_"}
        }

    def _warm_density(self, table: Table, **sizes: object) -> Density | None:
        earlier = super()._warm_density(table, **sizes)
        return earlier and replace(earlier, tails=None)

    def _draw_underlying(self, rows: Readings, rng: np.random.Generator) -> Array:
        """Leave out the distrusted cells, so that intervals are calibrated for ordinary ones."""
        if self.density_.tails is None:
            return super()._draw_underlying(rows, rng)
        marks = outliers.outlier_cells(self.density_, rows.table(), _USUAL_THRESHOLD)
        gaussian, rows = replace(self.density_, tails=None), rows.without(marks)
        drawn = sample_underlying(gaussian, rows, rng)
        if rows.kinds is None:
            return drawn
        # A cell whose row contradicts its limit is as gross, once drawn.
        return np.where(
            outliers.outlier_cells(self.density_, drawn, _USUAL_THRESHOLD), np.nan, drawn
        )

    def _refit(self, rows: Array, labels: np.ndarray | None, weights: Array) -> CalibratedModel:
        """The rows to test on have no distrusted cell, so a Gaussian fit serves, and is quicker."""
        twin = copy.copy(self)
        twin.likelihood = self.likelihood if self.density_.tails is None else "gaussian"
        return super(HeavyTailedModel, twin)._refit(rows, labels, weights)


def _sample_size(n_columns: int) -> int:
    return max(_SAMPLED_ROWS, _SAMPLED_CELLS // n_columns)


def _dense(source: Any) -> Any:
    """Every cell has its own trust, which sparse products cannot use."""
    return source[:] if isinstance(source, ObservedCells) else source
