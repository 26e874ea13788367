"""Fitting with `likelihood="student_t"`, in three steps.

1. A rough *pilot* fit under t noise with ν = 4 finds the gross cells. It is not shown
   those that stand out from their own column, for which a spare cluster would be the cheaper home.
2. The model is fitted with gaps in their place, as a reweighted robust estimator is. Going on under
   the t's variational bound would lose every component that is not well above the noise.
3. The tails are learned from all the cells, each set against what the rest of its row predicts.
"""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import generator
from ppca_tfp.base.continuing import StreamingModel
from ppca_tfp.base.likelihood_argument import CONTINUOUS, DISCRETE, column_likelihoods
from ppca_tfp.base.mixture_model import MixtureModel
from ppca_tfp.base.warning import silenced, warn
from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.rows import Rows, some_rows
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian import outliers
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.heavy_table import HeavyTable
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.inference.tails import Tails, learn_tails
from ppca_tfp.likelihoods.student_t import USUAL_TAILS
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.selection.screening import Screen, mostly_tied
from ppca_tfp.typing import Array, Likelihood, Mask, TableLike

# In the pilot's scales. Gaussian noise never goes so far, and a real table's extremes seldom do.
_GROSS = 6.0
# A sample has at least so many rows and cells.
_SAMPLED_ROWS, _SAMPLED_CELLS = 1000, 2**15


class _Pilot(NamedTuple):
    """What the first step leaves for the others: its fit, and a sample of the rows as given."""

    model: Any
    tails: Array
    sample: Readings


class TrimmingModel(StreamingModel):
    """A model whose fit can leave out gross cells.

    Its `density_` has the noise variance of an ordinary cell, and the `tails` by which its answers
    discount cells. `_tails_` holds the t noise that describes all the cells.
    """

    likelihood: Likelihood
    _tails_: Tails | None = None
    # These last only as long as a fit. The first marks the columns (D,) that are "student_t".
    _is_heavy: Mask | None = None
    _is_measured = False
    _pilot: _Pilot | None = None

    def _heavy_columns(self, X: TableLike) -> Mask | None:
        if isinstance(self.likelihood, str) and self.likelihood in ("auto", "gaussian"):
            return None
        allowed = CONTINUOUS if isinstance(self, MixtureModel) else CONTINUOUS + DISCRETE
        is_heavy = np.array(column_likelihoods(self.likelihood, X, allowed), str) == "student_t"
        return is_heavy if is_heavy.any() else None

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        self._is_heavy, self._is_measured = self._heavy_columns(X), isinstance(X, Measured)
        try:
            return super()._training_table(X, sample_weight)
        finally:
            del self._is_heavy, self._is_measured

    def _read_for_fit(self, X: TableLike) -> Array | Rows:
        source = super()._read_for_fit(X)
        if self._is_heavy is None or isinstance(source, PartlyKnown):
            return source
        return PartlyKnown(dense(source), Readings, source.shape[1])

    def _partial_table(self, source: PartlyKnown, weights: Array | None) -> Table:
        """Make the first step, and return the table without its gross cells."""
        if self._is_heavy is None:
            return super()._partial_table(source, weights)
        self._require_em(
            "needs Gaussian noise, not likelihood='student_t'",
            ", or give JointModel a program from joints.student_t",
        )
        sample = _sample(source, weights)
        is_heavy = self._is_heavy & ~self._warn_if_tied(sample.seen, self._is_heavy)
        if is_heavy.any():
            screen = Screen.of(sample.seen, is_heavy, isinstance(self, MixtureModel))
            tails = np.where(is_heavy, USUAL_TAILS, 0.0)
            if (pilot := self._fit_pilot(source, weights, sample, screen, tails)) is not None:
                self._pilot = _Pilot(pilot, tails, sample)
                judge = replace(pilot.density_.point_estimate(), tails=tails)
                source = source.changed(partial(_trimmed, judge)).held()
        if self._is_measured:
            return super()._partial_table(source, weights)
        cells = source.readings().values if source.is_held else source
        return Table(cells, self.scale, self._uses_covariance, weights)

    def _warn_if_tied(self, sample: Array, is_heavy: Mask) -> Mask:
        """Find the columns whose t likelihood would shrink onto one value, and deny the others."""
        is_tied = mostly_tied(sample)
        varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
        places = np.flatnonzero(is_tied & is_heavy & varies).tolist()
        if named := [self._schema_.labels[d] for d in places]:
            warn(
                f"Over half of the values in column {frames.listing(named)} are equal, so heavy "
                "tails would treat all the others as outliers. It keeps Gaussian noise."
            )
        return is_tied

    def _fit_pilot(
        self,
        source: PartlyKnown,
        weights: Array | None,
        sample: Readings,
        screen: Screen,
        tails: Array,
    ) -> Self | None:
        """Fit a copy roughly under these tails. None if a column is empty, which `fit` reports."""

        def fit(rows: PartlyKnown, weights: Array | None) -> Self | None:
            bulk: Any = super(TrimmingModel, self)._partial_table(
                rows.changed(screen).held(), weights
            )
            if not bulk.counts.all():
                return None
            pilot = copy.copy(self)
            pilot.tol, pilot._earlier = ROUGH.tol, None
            with silenced():
                pilot._fit(HeavyTable(bulk, tails), generator(self.random_state, "pilot"))
            return pilot

        # A sample could miss a small cluster, all of whose cells would then seem gross.
        is_ample = np.isfinite(sample.seen).sum(axis=0).min() >= PRIOR_CELLS
        if is_ample and 2 * len(sample) <= len(source) and not isinstance(self, MixtureModel):
            with suppress(ValueError):  # The sample may have too few rows for this rank.
                return fit(sample.table(), None)
        return fit(source, weights)

    def _learn(self, table: Table, rng: np.random.Generator) -> None:
        if (pilot := self.__dict__.pop("_pilot", None)) is None:
            return super()._learn(table, rng)
        if isinstance(self, MixtureModel) and self._earlier is None and _has_heavy_remainder(pilot):
            self._keep_clusters(pilot.model, table, rng)
        else:
            self._fit(table, rng)
        if "n_parameters_" in vars(self):
            self.__dict__["n_parameters_"] += 1
        density = replace(self._with_most_noise(self.density_), tails=pilot.tails)
        self._tails_ = learn_tails(density, pilot.sample)
        # Answers with heavier tails than the pilot's would waste more of the ordinary cells.
        self.density_ = replace(density, tails=pilot.tails.clip(max=1 / self._tails_.degrees))

    def _keep_clusters(self, pilot: Self, table: Table, rng: np.random.Generator) -> None:
        """Carry on from the pilot's clusters. A Gaussian search would spend more on the tails."""
        model = copy.copy(self)
        model._earlier, model._is_warm_by_choice = self._with_most_noise(pilot.density_), False
        model._fit(table, rng)
        self.__dict__ |= {name: part for name, part in vars(model).items() if name.endswith("_")}
        self.__dict__["bic_scores_"] = vars(pilot)["bic_scores_"]

    def _with_most_noise(self, density: Density) -> Density:
        """Restate a density in the form of this model, if that leaves open how much is noise."""
        return density

    def _warm_density(self, table: Table, **sizes: object) -> Density | None:
        earlier = super()._warm_density(table, **sizes)
        return earlier and replace(earlier, tails=None)


def dense(source: Any) -> Any:
    """Return any sparse table as an array. Sparse products cannot give each cell its own trust."""
    return source[:] if isinstance(source, ObservedCells) else source


def _sample(source: PartlyKnown, weights: Array | None) -> Readings:
    """Return some rows, each as often as its weight."""
    rows = source if weights is None else WeightedRows(source, weights)
    size = max(_SAMPLED_ROWS, _SAMPLED_CELLS // source.shape[1])
    # Not the model's own seed, or a fit that needs none would give answers that vary.
    chosen = some_rows(len(rows), size, np.random.default_rng(0))
    return source.readings(rows.origins(chosen) if isinstance(rows, WeightedRows) else chosen)


def _trimmed(judge: Density, rows: Readings) -> Readings:
    return rows.without(outliers.outlier_cells(judge, rows.table(), _GROSS))


def _has_heavy_remainder(pilot: _Pilot) -> bool:
    """Whether the noise is still far from Gaussian once the gross cells are gone."""
    judge = replace(pilot.model.density_, tails=pilot.tails)
    return learn_tails(judge, _trimmed(judge, pilot.sample)).degrees < 4 / USUAL_TAILS
