"""Reading discrete columns as evidence on underlying values, and fitting those."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.arguments import is_auto
from ppca_tfp.base import coded_table
from ppca_tfp.base.likelihood_argument import DISCRETE, column_likelihoods
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian import sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.marginals import partial_table
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.likelihoods.coding import Coding
from ppca_tfp.likelihoods.column import Levelled
from ppca_tfp.likelihoods.ordinal import Ordinal
from ppca_tfp.likelihoods.poisson import RIDGE, Poisson
from ppca_tfp.linear.variational_model import StreamingLinearModel
from ppca_tfp.typing import Array, Likelihood, Mask, TableLike


class UnderlyingLinearModel(StreamingLinearModel):
    """A linear model that takes `likelihood`. With no discrete column it changes nothing.

    With one, `density_` and all that describes it are of the D' underlying values, which
    `underlying_columns_` names.
    """

    likelihood: Likelihood
    _coding_: Coding | None = None

    @property
    def underlying_columns_(self) -> list[Any]:
        """What each row of `loadings_` describes: a column, or a contrast between its levels."""
        self._require_fit()
        return list(self._schema_.labels)

    @property
    def thresholds_(self) -> dict[Any, Array]:
        """Where each ordinal column's underlying value passes from one level to the next."""
        names, columns = self._column_labels(), self._levelled_columns()
        return {names[d]: own.thresholds for d, own in columns.items() if isinstance(own, Ordinal)}

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches gradually lose weight, so supply the rows in random order.
        """
        is_new = not self.__sklearn_is_fitted__()
        if self._coding_ or (is_new and self._discrete_likelihoods(X)):
            raise ValueError(
                "partial_fit cannot use discrete columns. For a table that is too large for "
                "memory, give fit a memory map or a Dask collection."
            )
        return super().partial_fit(X, y, sample_weight)

    def _discrete_likelihoods(self, X: TableLike) -> list[str]:
        """Return every column's likelihood if any is discrete, and otherwise none."""
        if is_auto(self.likelihood) and not isinstance(plain_table(X), pd.DataFrame):
            return []
        names = column_likelihoods(self.likelihood, X)
        return names if set(names) & set(DISCRETE) else []

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        if not (likelihoods := self._discrete_likelihoods(X)):
            return super()._training_table(X, sample_weight)
        self._check_discrete_fit(likelihoods)
        labels = coded_table.find_labels(X, likelihoods)
        cells = coded_table.read_cells(X, labels)
        rows = self._weighted_rows(cells, sample_weight)
        weights = rows.weights if isinstance(rows, WeightedRows) else None
        self._remember_columns(X, len(likelihoods))
        names = self._schema_.labels
        self._coding_ = coding = coded_table.learn_coding(
            cells, likelihoods, labels, weights, names
        )
        self._schema_ = self._schema_._replace(underlying=coding.underlying_names(names))
        source, margin = coded_table.underlying_rows(X, cells, coding), coding.margin
        if np.count_nonzero(margin.varies) < 2:
            raise ValueError("This model needs at least 2 columns that vary.")
        table = partial_table(source, weights, self._schema_.labels, margin[:2])
        self._check_columns(table.counts + ~margin.varies)
        # Log rates have like units already. Nothing else does.
        is_like = set(likelihoods) == {"poisson"} and not self._is_standardised()
        return table if is_like else table.standardise()

    def _check_discrete_fit(self, likelihoods: list[str]) -> None:
        self._require_em("cannot fit discrete columns")
        if self._earlier is not None:
            raise ValueError("warm_start cannot carry on a fit to discrete columns.")
        if "student_t" in likelihoods:
            raise ValueError("'student_t' cannot share a model with discrete columns.")

    def _learn(self, table: Any, rng: np.random.Generator) -> None:
        """Fit the underlying values that vary, and give those that show only a sign variance 1."""
        if not self._coding_:
            return super()._learn(table, rng)
        margin, schema = self._coding_.margin, self._schema_
        fitted = np.flatnonzero(margin.varies)
        self._schema_ = schema._replace(underlying=[schema.labels[d] for d in fitted.tolist()])
        varying = table if margin.varies.all() else table.of_columns(fitted)
        is_count = np.array([isinstance(c, Poisson) for c in self._coding_.columns])
        if (is_count := is_count[self._coding_.owners[fitted]]).any():
            # Imaginary rows are exact, and would outweigh the little that small counts tell of ψ.
            shares = np.where(is_count, varying.information / varying.counts, 1)
            varying.prior_share = float(np.mean(shares**2))
            varying.ridge = is_count * RIDGE * varying.scale**2
        self._fit(varying, rng)
        self._schema_ = schema
        density = _with_constants(self.density_, margin.varies, margin.mean, margin.variance)
        density = density.scaled(np.where(margin.is_scale_free, density.variance**-0.5, 1))
        # From here on, the fit's own margins stand in for the rough ones that it started from.
        is_discrete = np.isfinite(margin.mean)
        table.mean = np.where(is_discrete, density.mean, table.mean)
        table.variance = np.where(is_discrete, density.variance / table.scale**2, table.variance)
        self._adopt(density.shifted(-table.mean).scaled(1 / table.scale), table)
        # Error bars count a cell for what it tells.
        self._memory_ = Memory(table.n_rows, table.n_rows, np.maximum(table.information, 1))

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        same = super()._same_model(n_rows)
        if self._coding_:  # It is tested on the underlying values.
            same |= {"likelihood": "auto", "scale": bool((self.scale_ != 1).any())}
        return same

    def _draw_underlying(self, rows: Readings, rng: np.random.Generator) -> Array:
        if not self._coding_:
            return super()._draw_underlying(rows, rng)
        # Forks off a cell's path too, or each would be missing just where it is unusual.
        owners = self._coding_.owners
        chosen = rows.is_uncertain[:, owners.searchsorted(owners)]
        return sampling.sample_gaps(self._density, rows.table(), 1, rng, chosen=chosen)[0]

    def _count_parameters(self) -> int:
        """Thresholds take the place of a column's mean, and fix its scale."""
        count = super()._count_parameters()
        if not (columns := self._levelled_columns().values()):
            return count
        n_probits = sum(column.width for column in columns)
        count += sum(len(c.levels) - 2 for c in columns if isinstance(c, Ordinal))
        n_noises = self._n_noise_variances()
        is_every = n_probits == self.density_.n_columns
        return count - (n_noises if is_every else n_probits if n_noises > 1 else 0)

    def _checked_rows(self, X: TableLike, read: Callable[[TableLike], Any]) -> Any:
        return self._read(X)[1] if self._coding_ else super()._checked_rows(X, read)

    def _read(self, X: TableLike) -> tuple[PartlyKnown, PartlyKnown]:
        """Validate rows, and return their cells (N, D) and what those say, (N, D')."""
        assert self._coding_
        if len(shape := np.shape(plain_table(X))) == 2:
            self._check_width(shape[1], self.n_features_in_)
        cells = coded_table.read_cells(self._schema_.numbers(X), self._coding_.labels)
        return cells, coded_table.underlying_rows(X, cells, self._coding_)

    def _column_labels(self) -> Sequence[Any]:
        self._require_fit()
        return self._schema_.names or range(self.n_features_in_)

    def _levelled_columns(self) -> dict[int, Levelled]:
        self._require_fit()
        columns = self._coding_.columns if self._coding_ else []
        return {d: column for d, column in enumerate(columns) if isinstance(column, Levelled)}


def _with_constants(density: Density, is_fitted: Mask, mean: Array, variance: Array) -> Density:
    """Add the values that were not fitted, as independent ones with these moments (D',)."""
    if is_fitted.all():
        return density
    mean, noise, size = mean.copy(), variance.copy(), density.rank + 1
    loadings, uncertainty = np.zeros((len(mean), density.rank)), None
    mean[is_fitted], noise[is_fitted] = density.means[0], density.noise[0]
    loadings[is_fitted] = density.loadings[0]
    if density.uncertainty is not None:
        uncertainty = RELATIVE_NOISE_FLOOR * noise[:, None, None] * np.eye(size)
        uncertainty[is_fitted] = density.uncertainty[0]
    return Density.gaussian(mean, loadings, noise, uncertainty)
