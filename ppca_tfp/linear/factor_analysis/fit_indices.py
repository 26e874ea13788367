"""The likelihood-ratio test of a factor model against an unrestricted covariance, and its indices.

With gaps both models are fitted to the observed cells, which is full-information maximum
likelihood. The statistic has Bartlett's correction, as in R's `factanal` and `psych::fa`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc, chndtrinc

from ppca_tfp.base.deferred import Deferred
from ppca_tfp.data.rows import Block
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linear import em
from ppca_tfp.linear.factor_analysis.fitting import continue_em
from ppca_tfp.selection.criteria import low_rank_parameters
from ppca_tfp.typing import Array

#: The indices by name, or the reason why there are none.
Indices = dict[str, float] | str

NEEDS_ROWS = "The fit kept too little of its table for fit indices. Use summary(X).fit_indices."
NOT_GAUSSIAN = "Fit indices need Gaussian cells that are exact or missing."
_SINGULAR = (
    "There are no fit indices, since an unrestricted covariance has no best fit to this table. It "
    "has too few rows, too many gaps, a constant column, or a column that others determine."
)
# Saving a model runs the test, whose steps cost N D² with gaps. This keeps it to a few seconds.
_MOST_DEFERRED_PRODUCTS = 2**26
# How close to its maximum each log-likelihood is taken, in nats.
_SHORTFALL, _MOST_STEPS = 1e-3, 500
# A correlation matrix with an eigenvalue below this is singular but for rounding.
_LEAST_EIGENVALUE = 1e-9


def deferred_indices(table: Table, density: Density, n_terms: int) -> Deferred[Indices] | str:
    """Set aside what `fit_indices` will need, without a pass over the table."""
    rebuild: Callable[[], Table]
    if table.is_partly_known:
        return NOT_GAUSSIAN
    if table.n_rows <= table.n_columns:
        return _SINGULAR
    if table.has_covariance:
        rebuild = partial(_with_moments, table.n_rows, table.mean, table.scale, table.covariance())
    elif isinstance(rows := table.given_rows, np.ndarray) and (
        rows.size * table.n_columns <= _MOST_DEFERRED_PRODUCTS
    ):
        weights = table.data.weights if isinstance(table.data, WeightedRows) else None
        rebuild = partial(Table, rows.copy(), standardise=True, weights=weights)
    else:
        return NEEDS_ROWS
    return Deferred(lambda: fit_indices(rebuild(), density, n_terms))


def fit_indices(table: Table, density: Density, n_terms: int) -> Indices:
    """Test as many factors as `density` has, on a table less the effects of `n_terms` covariates.

    `density`, in the data's units, starts a climb to the maximum, which it may not be at after a
    fit with a prior. The table is standardised.
    """
    n_rows, n_columns, rank = table.n_rows, table.n_columns, density.rank
    if n_rows <= n_columns + n_terms or not table.variance.all():
        return _SINGULAR
    if n_columns**2 > AFFORDABLE_CELLS:
        return "There are no fit indices, since an unrestricted covariance would be too large."
    pairs = table.total(_pair_counts, once=True)
    # Two columns that are never seen together say nothing of their covariance.
    is_seen = np.tril(pairs > 0)
    df = int(is_seen.sum()) - low_rank_parameters(n_columns, rank, is_isotropic=False)
    if df <= 0:
        return "There are no fit indices, since the factors leave no degrees of freedom."

    table = table.condensed()
    table.prior_share = 0.0
    controls = Controls(_MOST_STEPS, _SHORTFALL / table.n_observed)
    start = density.point_estimate().shifted(-table.mean).scaled(1 / table.scale)
    fit = continue_em(table, start, controls)
    factors = Gaussians.of(fit.parameters)
    if (saturated := _saturated(table, factors, controls)) is None:
        return _SINGULAR
    best, covariance = saturated
    independent = -table.counts @ (np.log(2 * np.pi * table.variance) + 1) / 2

    # With gaps, the bias that the correction removes follows the rows that a pair of columns has.
    shared = float(np.mean(pairs[np.tril(is_seen, -1)]))
    lost = 1 + n_terms + (2 * n_columns + 5) / 6
    if shared <= lost + 2 * rank / 3:
        return _SINGULAR
    factor, null_factor = 1 - (lost + 2 * rank / 3) / shared, 1 - lost / shared
    chi2 = 2 * max(best - em.log_likelihood(fit, table), 0) * factor
    null_ratio, null_df = 2 * (best - independent), int(is_seen.sum()) - n_columns
    null_mean_square, excess = factor * null_ratio / null_df, max(chi2 - df, 0)
    residuals = _correlations(covariance) - _correlations(factors.covariances[0])
    found = {
        "chi2": chi2,
        "df": df,
        "p_value": chdtrc(df, chi2),
        "rmsea": np.sqrt(excess / (df * (n_rows - 1))),
        "tli": (null_mean_square - chi2 / df) / (null_mean_square - 1),
        "cfi": 1 - excess / (max(null_factor * null_ratio - null_df, excess) or 1),
        "srmr": np.sqrt(np.mean(residuals[is_seen] ** 2)),
        "bic": chi2 - df * np.log(n_rows),
    }
    for name, level in ("rmsea_low", 0.95), ("rmsea_high", 0.05):
        found[name] = np.sqrt(_noncentrality(chi2, df, level) / (df * (n_rows - 1)))
    return {name: float(value) for name, value in found.items()}


def _saturated(table: Table, start: Gaussians, controls: Controls) -> tuple[float, Array] | None:
    """Return the greatest log-likelihood of any Gaussian and its covariance, or None if unbounded.

    EM runs on [μ, L] (D, D + 1), for a Cholesky factor L, which any leap leaves a valid model.
    """

    def step(parameters: Array) -> tuple[float, Array]:
        mean, root = parameters[None, :, 0], parameters[None, :, 1:]
        gaussian = Gaussians.from_covariances(np.ones(1), mean, root @ root.mT)
        log_likelihood, (products,) = gaussian.moments(table)
        # Below its first row, the factor of the moments of (1, x) is [μ, L].
        return log_likelihood / table.n_observed, np.linalg.cholesky(products / table.n_rows)[1:]

    first = np.column_stack([start.means[0], start.roots[0]])
    try:
        fit = run_em(step, first, controls, Coordinates(np.ravel, lambda v: v.reshape(first.shape)))
    except np.linalg.LinAlgError:
        return None
    covariance = fit.parameters[:, 1:] @ fit.parameters[:, 1:].T
    if not fit.converged or np.linalg.eigvalsh(covariance)[0] < _LEAST_EIGENVALUE:
        return None
    return float(fit.history[-1] * table.n_observed), covariance


def _with_moments(n_rows: int, mean: Array, scale: Array, correlations: Array) -> Table:
    """Return 2 D weighted rows that stand for a complete table with these moments."""
    variances, axes = np.linalg.eigh(correlations)
    rows = (axes * np.sqrt(len(mean) * variances.clip(0))).T * scale * (correlations.diagonal() > 0)
    weights = np.full(2 * len(mean), n_rows / (2 * len(mean)))
    return Table(mean + np.vstack([rows, -rows]), standardise=True, weights=weights)


def _pair_counts(block: Block) -> Array:
    """The rows that show each pair of columns, (D, D)."""
    n_rows, n_columns = block.values.shape
    if block.mask is None:
        return np.full((n_columns, n_columns), block.total(np.ones(n_rows)))
    counts: Any = block.weighted(block.mask.T) @ block.mask
    return counts if isinstance(counts, np.ndarray) else counts.toarray()


def _correlations(covariance: Array) -> Array:
    std = np.sqrt(covariance.diagonal())
    return covariance / np.outer(std, std)


def _noncentrality(chi2: float, df: int, level: float) -> float:
    """Return the λ at which `level` of a noncentral χ² lies below `chi2`, or 0 if none has it."""
    return float(chndtrinc(chi2, df, level)) if 1 - chdtrc(df, chi2) > level else 0.0
