"""The other columns of a row as predictors: standardised, and with their own gaps filled."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians, diagonals
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.starts import uncentred
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.mixture import full
from ppca_tfp.mixture.shrinkage import Shrinkage
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

#: A table with more columns than this is wide: not every column can have a model of its own.
MOST_COLUMNS = 100
_MOST_INPUTS, _WIDE_RANK = 60, 20
_CONTROLS = Controls(10, 2e-3)


class Rows(NamedTuple):
    """Predictors (n, F) in bent units, the variance (n, F) of each, and the straight units of those
    that are bent (n, B)."""

    values: Array
    variances: Array
    straight: Array


@record("predictors")
@dataclass(frozen=True, eq=False)
class Predictors:
    """A table's two warps, and one Gaussian in the bent one's units, which fills the gaps.

    A gap is filled without the column that is to be predicted, in `fit` as later. Otherwise the
    fills would give it away.
    """

    straight: Warp
    bent: Warp
    gaussian: Density

    @classmethod
    def of(cls, data: Array, warps: list[Warp], rng: np.random.Generator) -> Self:
        """Fit to a table (N, D)."""
        rows = warps[-1].forward(data, keep_corroborated=False)
        if data.shape[1] > MOST_COLUMNS:
            table, rank = Table(rows), min(_WIDE_RANK, len(rows) - 1)
            fitted = fit_vb(table, rank, rng, _CONTROLS, "diagonal").parameters
            return cls(warps[0], warps[-1], fitted.point_estimate().shifted(table.mean))
        prior, filled = Shrinkage(ridge=0.5), np.insert(np.nan_to_num(rows), 0, 1, axis=1)
        products = (filled.T @ filled)[None]
        diagonals(products)[:, 1:] += np.isnan(rows).sum(axis=0)
        gaussian = prior.maximise(products)
        if np.isnan(rows).any():
            step = partial(full.step, uncentred(rows), prior=prior)
            gaussian = run_em(step, gaussian, _CONTROLS, is_monotone=False).parameters
        density = full.full_density(gaussian.weights, gaussian.means, gaussian.covariances)
        return cls(warps[0], warps[-1], density)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leave what is cached out of a pickle."""
        return type(self), (self.straight, self.bent, self.gaussian)

    def warped(self, data: Array) -> Array:
        """Return rows (n, D) in bent units, with gross outliers as gaps."""
        return self.bent.forward(data)

    def chosen(self, candidates: Indices, targets: Indices) -> Indices:
        """Return the candidates, or if they are many, those most correlated with the targets."""
        if len(candidates) <= _MOST_INPUTS:
            return candidates
        scaled = self.gaussian.loadings[0] / np.sqrt(self.gaussian.variance)[:, None]
        strength = np.abs(scaled[candidates] @ scaled[targets].T).max(axis=1)
        return np.sort(candidates[np.argsort(-strength)[:_MOST_INPUTS]])

    def rows(self, warped: Array, inputs: Indices) -> Rows:
        """Return the predictors `inputs` (F,) of rows (n, D) that are `warped`."""
        values = warped.take(inputs, axis=1)
        variances, gaps = np.zeros(values.shape), np.isnan(values)
        if (has_gap := gaps.any(axis=1)).any():
            marginal = self.marginal(inputs)
            values[gaps], variances[gaps] = marginal.gap_moments(values[has_gap], gaps[has_gap])
        is_bent = self.is_bent[inputs]
        bent, straight = (warp.of_columns(inputs[is_bent]) for warp in (self.bent, self.straight))
        unbent = straight.unfenced(bent.predicted(values[:, is_bent]))
        return Rows(values, variances, unbent.clip(straight.low, straight.high))

    def marginal(self, inputs: Indices) -> Gaussians:
        """Return the Gaussian of some of the columns."""
        if (key := inputs.tobytes()) not in self._marginals:
            whole = self.gaussian
            parts = {
                name: getattr(whole, name)[:, inputs] for name in ("means", "loadings", "noise")
            }
            self._marginals[key] = Gaussians.of(replace(whole, **parts))
        return self._marginals[key]

    @cached_property
    def is_bent(self) -> np.ndarray:
        """Which columns (D,) the two warps differ in."""
        return self.bent.width < self.straight.width

    @cached_property
    def _marginals(self) -> dict[bytes, Gaussians]:
        return {}
