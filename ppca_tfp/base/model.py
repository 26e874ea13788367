"""What every estimator shares: reading tables, fitting safely, reporting and saving."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.base import saving
from ppca_tfp.base.lazy import LazyForDask
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.base.summary import summary_html
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames, sources
from ppca_tfp.data.column_types import ColumnTypes
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.data.rows import Rows
from ppca_tfp.data.schema import Schema
from ppca_tfp.data.sentinels import SentinelWarning, find_sentinels
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.data.weighted import (
    FrequencyWeightsWarning,
    WeightedRows,
    seem_relative,
    with_weights,
)
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.marginals import partial_table
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array, Mask, Seed, TableLike

# A long table is searched for codes such as -999 in a sample, which keeps a quick fit quick.
_CELLS_SEARCHED, _FEWEST_ROWS_SEARCHED = 2**16, 500


class Model(BaseEstimator, metaclass=LazyForDask):
    """A thin shell over pure fitting functions.

    A subclass stores its arguments in `__init__` and implements `_fit`. All that it learns goes
    in attributes ending in an underscore. Annotating them in the class declares them to `save`.
    """

    scale: bool = False
    random_state: Seed = None
    progress: bool | None = None
    max_iter: int | None = None
    tol: float | None = None

    # Whether `_fit` can take a table that is read by blocks, and one of sparse blocks.
    _fits_by_blocks: ClassVar[bool] = False
    _fits_sparse_blocks: ClassVar[bool] = False
    _uses_covariance: ClassVar[bool] = False
    # Whether it can use the limits and errors of a `measured` table.
    _takes_measured: ClassVar[bool] = False
    # Whether it has its own rule for keeping amounts above 0, in place of that in `floors`.
    _finds_floors: ClassVar[bool] = False
    # Whether a row's answer is the same whatever rows come with it.
    _answers_row_by_row: ClassVar[bool] = True
    # A model file holds None for these.
    _arguments_that_are_code: ClassVar[tuple[str, ...]] = ()

    n_features_in_: int
    feature_names_in_: np.ndarray
    _schema_: Schema
    _floors_: Mask | None = None  # The columns whose censored gaps lie above 0, if any do.
    history_: Array
    n_iter_: int
    converged_: bool
    gap_codes_: list[Any]  # The command line's `--na` codes.
    reading_options_: dict[str, list[str]]  # Its `--below`, `--errors` and the like.

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps."""
        with self._refitting():
            self._fit(self._training_table(X), generator(self.random_state, "fit"))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically. `ppca_tfp.load` reads it."""
        self._require_fit()
        saving.save(self, path)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _restore_code(self, joint: Any) -> None:
        """Take what `load` was given besides the file."""
        if joint is not None:
            raise ValueError(f"Only a JointModel takes a joint; this is a {type(self).__name__}.")

    @contextmanager
    def _refitting(self) -> Iterator[None]:
        """Forget any earlier fit, but bring it back if this one fails or is interrupted."""
        with self._undoing_failure(), serial_blas():
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
            yield

    @contextmanager
    def _undoing_failure(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        """Validate the table given to `fit`, and remember its columns."""
        return self._table_of(X, self._read_for_fit(X), sample_weight)

    def _table_of(
        self,
        X: TableLike,
        source: Array | Rows,
        sample_weight: ArrayLike | None,
        is_numeric: Mask | None = None,
    ) -> Table:
        """Do so given the rows that were read from `X`, or from the columns that are numeric."""
        data = self._weighted_rows(source, sample_weight)
        self._remember_columns(X, data.shape[1], is_numeric)
        if isinstance(source, np.ndarray):
            self._warn_of_sentinels(source)
        if isinstance(source, PartlyKnown):
            table = self._partial_table(
                source, data.weights if isinstance(data, WeightedRows) else None
            )
        else:
            table = Table(data, self.scale, self._uses_covariance)
        self._check_columns(table.counts)
        return table

    def _warn_of_sentinels(self, data: Array) -> None:
        step = max(min(data.size // _CELLS_SEARCHED, len(data) // _FEWEST_ROWS_SEARCHED), 1)
        for found in find_sentinels(data[::step], self._schema_.labels):
            warn(
                f"Among {len(data[::step]):,} rows, {found} It is modelled as data. If it marks "
                f"gaps, replace it with NaN, or read the file with na={found.code}.",
                SentinelWarning,
            )

    def _weighted_rows(self, rows: Array | Rows, sample_weight: ArrayLike | None) -> Array | Rows:
        data = with_weights(rows, sample_weight)
        if len(data) < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least 2 rows; got {len(data)} sample(s), "
                f"n_samples = {len(data)}."
            )
        if isinstance(data, WeightedRows) and seem_relative(data):
            warn(
                f"Whole weights count as repeats, so these {len(rows):,} rows count as "
                f"{len(data):,}. If they are survey weights, that gives too many components and "
                "too narrow error bars: divide them by their mean.",
                FrequencyWeightsWarning,
            )
        return data

    def _check_columns(self, counts: Array) -> None:
        if not counts.all():
            labels = self._schema_.labels
            raise frames.empty_columns([labels[d] for d in np.flatnonzero(counts == 0).tolist()])

    def _require_em(self, obstacle: str, alternative: str = "") -> None:
        """Refuse a `method` with no E-step, which is where cells that are not plain come in."""
        if (method := getattr(self, "method", None)) in ("closed_form", "profile", "vi", "hmc"):
            raise ValueError(f"method={method!r} {obstacle}. Use method='auto'{alternative}.")

    def _partial_table(self, source: PartlyKnown, weights: Array | None) -> Table:
        self._require_em("needs cells that are exact or missing")
        table = partial_table(source, weights, self._schema_.labels)
        return table.standardise() if self.scale else table

    def _measured_rows(self, X: Measured) -> PartlyKnown:
        if not self._takes_measured:
            raise TypeError(
                f"{type(self).__name__} cannot use limits or errors. Use PPCA, BayesianPCA, "
                "FactorAnalysis, GaussianMixture, MixturePPCA, GTM, PPS, SphericalPPS, "
                "DynamicPPCA or the Imputer, or pass the plain table, X.table."
            )
        return X.rows()

    def _read_for_fit(self, X: TableLike) -> Array | Rows:
        """Leave a table sparse or on disk if `_fit` can take it so, or else load it."""
        if isinstance(X, Measured):
            rows = self._measured_rows(X)
            if rows.is_held and (n_beyond := X.count_if_limits_are_idle()):
                warn(
                    f"The limits have no effect, since they apply only to gaps, yet {n_beyond:,} "
                    "values lie at or beyond them. If those stand for cells that were not "
                    "detected, set them to NaN."
                )
            return rows
        is_sparse = isinstance(X, ObservedCells)
        by_blocks = self._fits_sparse_blocks if is_sparse else self._fits_by_blocks
        return sources.as_source(X) if by_blocks else frames.as_array(X)

    def _remember_columns(
        self, X: TableLike, n_numeric: int, is_numeric: Mask | None = None
    ) -> None:
        names = frames.column_names(X)
        is_numeric = np.ones(n_numeric, bool) if is_numeric is None else is_numeric
        # Rows on disk may have names, but hold only floats.
        types = (
            ColumnTypes.of(plain_table(X)) if names and hasattr(plain_table(X), "dtypes") else None
        )
        self._schema_ = Schema(names, is_numeric, types=types)
        self.n_features_in_ = len(self._schema_.is_numeric)
        if names is not None and names == X.columns.tolist():
            self.feature_names_in_ = np.array(names, dtype=object)

    def _new_rows(self, X: TableLike) -> Array:
        """Validate rows given to a fitted model, and return them as (N, D) with NaN gaps.

        A measured table comes back `PartlyKnown`, for a model that takes one.
        """
        if isinstance(X, Measured):
            X.require_in_memory()
        return self._checked_rows(X, frames.as_array)

    def _new_source(self, X: TableLike) -> Array | Rows:
        """Validate rows given to a fitted model, leaving them sparse or on disk if they are."""
        return self._checked_rows(X, sources.as_source)

    def _checked_rows(self, X: TableLike, read: Callable[[TableLike], Any]) -> Any:
        self._require_fit()
        numbers = self._schema_.numbers(X)
        data = self._measured_rows(numbers) if isinstance(X, Measured) else read(numbers)
        self._check_width(data.shape[1], int(self._schema_.is_numeric.sum()))
        return data

    def _check_width(self, given: int, fitted: int) -> None:
        if given != fitted:
            raise ValueError(
                f"X has {given} features, but {type(self).__name__} is expecting {fitted} features "
                "as input."
            )

    def _latent_rows(self, Z: TableLike, n_components: int) -> Array:
        """Validate the coordinates given to `inverse_transform`."""
        latent = frames.as_array(Z)
        if latent.shape[1] != n_components:
            raise ValueError(f"Z needs {n_components} columns; got {latent.shape[1]}.")
        if np.isnan(latent).any():
            raise ValueError("Z holds NaN, but latent coordinates cannot have gaps.")
        return latent

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _require_gaussian_noise(self, call: str) -> None:
        """Refuse a `call` that knows no other likelihood, if the model was fitted with one."""

    @contextmanager
    def _controls(self, max_iter: int, tol: float) -> Iterator[Controls]:
        """Yield a loop's controls, with these defaults for a `max_iter` or `tol` left as None."""
        if self.max_iter is not None:
            max_iter = check_count("max_iter", self.max_iter, 1)
        if self.tol is not None:
            tol = check_between("tol", self.tol, 0, include_low=True)
        with progress_bar(type(self).__name__, self.progress) as report:
            yield Controls(max_iter, tol, report)

    def _record(self, fit: Fit[Any], offset: float = 0.0) -> None:
        """Keep a loop's diagnostics, adding `offset` to its history; warn if it fell short."""
        self.history_ = fit.history + offset
        self.n_iter_ = len(fit.history)
        self.converged_ = bool(fit.converged)
        if not fit.converged:
            advice = fit.obstacle or "Raise max_iter, or try a smaller model."
            warn(
                f"{type(self).__name__} did not converge in {self.n_iter_} steps, and keeps the "
                f"best parameters that it found. {advice}",
                ConvergenceWarning,
            )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        return (
            bundle | {"text/html": summary_html(self)} if self.__sklearn_is_fitted__() else bundle
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
