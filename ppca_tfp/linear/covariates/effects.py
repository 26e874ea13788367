"""The effects B of covariates c, fitted together with the density of x - B c.

The fit alternates, as ECM does (Meng and Rubin, 1993). Given B, the model is fitted to x - B c.
Given that density, B is the generalised least-squares estimate from the observed cells, which EM
finds by regressing the completed rows on c. So a column's effects also learn from the rows in
which it is a gap, and stay unbiased where gaps depend on other columns.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.predict import for_each_block
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import check_size
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

# In nats for each effect. So little is left when they lie within 2% of their standard errors.
_TOLERANCE, _SMALL_CYCLE = 2e-4, 0.05
_MOST_ROUNDS = 50
# A share of a sum of squares that is only rounding.
_ROUNDING = 1e-10


@record("covariate_support")
class Support(NamedTuple):
    """How c is spread over the rows that show each column. D is 1 if the columns are alike in it.

    counts : (D,) those rows, by weight.
    centres : (D, P) their mean c.
    axes : (D, P, P) the eigenvectors of their scatter matrix.
    roots : (D, P) its eigenvalues to the power -1/2, and 0 along an axis where c never varied.
    """

    counts: Array
    centres: Array
    axes: Array
    roots: Array

    @classmethod
    def of(cls, design: Array, weights: Array) -> Self:
        """Summarise c (N, P) under the weights (N, D) of the cells."""
        weights = weights[:, :1] if (weights == weights[:, :1]).all() else weights
        size = design.shape[1]
        check_size("These effects", (weights.shape[1], size, size), "Use fewer levels.")
        counts = weights.sum(axis=0)
        centres = weights.T @ design / np.where(counts > 0, counts, 1)[:, None]
        scatter = np.array([(design.T * own) @ design for own in weights.T])
        scatter -= counts[:, None, None] * centres[:, :, None] * centres[:, None]
        sums, axes = np.linalg.eigh(scatter)
        return cls(
            counts,
            centres,
            axes,
            np.where(sums > _ROUNDING * counts[:, None], sums, np.inf) ** -0.5,
        )

    @property
    def inflation(self) -> Array:
        """By how much a column's variance exceeds that of its residuals, (D,)."""
        return self.counts / np.maximum(self.counts - np.count_nonzero(self.roots, axis=1), 1)

    def solve(self, design: Array, weighted: Array) -> Array:
        """Return the least-squares slopes (P, D), for cells (N, D) times their weights."""
        sums = weighted.T @ design - weighted.sum(axis=0)[:, None] * self.centres
        along = (sums[:, None] @ self.axes)[:, 0] * self.roots**2
        return (self.axes @ along[..., None])[..., 0].T

    def variances(self, contrasts: Array) -> Array:
        """Return (Q, D) for changes in c (Q, P) and noise of variance 1; NaN if it is unknown."""
        along, roots = contrasts @ self.axes, self.roots[:, None]
        is_known = _is_rounding(along * (roots == 0), along)
        return np.where(is_known, np.square(along * roots).sum(axis=-1), np.nan).T


@record("covariate_effects")
class Effects(NamedTuple):
    """B (P, D) as `slopes`, and what is needed to say how far to trust it.

    spread : (D,) the standard deviation of an effect that no cell showed.
    """

    slopes: Array
    support: Support
    spread: Array

    def errors(self, design: Array, column: int, std: Array) -> Array:
        """Return L (C, P), so that L N(0, I) is the error that B adds to some gaps of one column.

        Their rows have these c (C, P) and predictive deviations (C,). If the column was never seen
        at such a c, its effect there is as unknown as the effects are unlike.
        """
        own = column % len(self.support.counts)
        along = (design - self.support.centres[own]) @ self.support.axes[own]
        roots = self.support.roots[own]
        unknown = along * (roots == 0)
        length = np.where(_is_rounding(unknown, along), np.inf, np.linalg.norm(unknown, axis=1))
        return along * roots * std[:, None] + unknown * (self.spread[column] / length)[:, None]


def _is_rounding(part: Array, whole: Array) -> Mask:
    return np.square(part).sum(axis=-1) <= _ROUNDING * np.maximum(
        np.square(whole).sum(axis=-1), 1e-12
    )


class _Completed(NamedTuple):
    """Rows given their cells. All but the first are (N, D).

    residuals, variances : the posterior of each underlying value, less μ.
    precisions : each cell's t: 1 if it is exact, and 0 for a gap.
    """

    log_densities: Array
    residuals: Array
    variances: Array
    precisions: Array


def fit_effects(
    rows: Readings,
    design: Array,
    weights: Array,
    fit_density: Callable[[Array], Density] | None,
    contrasts: Array,
) -> tuple[Effects, Array, Array, bool]:
    """Return the effects, μ (D,), the standard errors (Q, D) of `contrasts`, and if they converged.

    `fit_density` takes B c (N, D) to the model of what is left. It is None if every cell is exact
    and Gaussian, when least squares is the answer whatever that model.
    """
    is_seen = np.isfinite(rows.values)
    support = Support.of(design, is_seen * weights[:, None])
    origin = np.nan_to_num(np.fmax.reduce(rows.values))
    slopes = support.solve(design, np.nan_to_num(rows.values - origin) * weights[:, None])
    whole, converged = Support.of(design, weights[:, None]), fit_density is None
    if fit_density is None:
        left = rows.values - design @ slopes
        mean = np.average(left, 0, weights)
        total = np.average((left - mean) ** 2, 0, weights)
        unexplained = np.zeros(len(total))
    else:
        gain = np.inf
        for _ in range(_MOST_ROUNDS):
            density = fit_density(design @ slopes)
            fit = _regress(rows, design, weights, whole, density, slopes)
            slopes, density = fit.parameters[1:], density.shifted(fit.parameters[0])
            earlier, gain = gain, fit.history[-1] - fit.history[0]
            # A cell on the verge of being trimmed as gross can keep the rounds in a small cycle.
            if converged := gain < _TOLERANCE or earlier <= gain < _SMALL_CYCLE:
                break
        mean, given = density.mean, _complete(density, shifted(rows, -design @ slopes))
        support = Support.of(design, given.precisions * weights[:, None])
        total = np.average(given.residuals**2 + given.variances, 0, weights)
        lacking = weights @ (1 - given.precisions)
        unexplained = weights @ given.variances / np.where(lacking > 0, lacking, 1)
    # As if the table were complete, and more for what the rest of a row cannot tell of its gap.
    # That is exact where only one column has gaps (Little and Rubin, 2002, section 7.2).
    least, most = whole.variances(contrasts), support.variances(contrasts)
    variances = total * least + unexplained * np.maximum(most - least, 0)
    counts = np.maximum(support.counts, 2)
    variances *= support.inflation * counts / np.maximum(counts - support.inflation, 1)
    # The fitted effects, and one imaginary one as large as the residuals, predict a further effect.
    n_effects = np.count_nonzero(support.roots, axis=1) + 1
    seen = np.average((design @ slopes) ** 2, 0, weights)
    spread = np.sqrt((seen + total / n_effects) * (1 + 1 / n_effects))
    return Effects(slopes, support, spread), mean, np.sqrt(variances), bool(converged)


def shifted(rows: Readings, offsets: Array) -> Readings:
    """Add offsets (N, D) to the values and to any limits."""
    moved = replace(rows, values=rows.values + offsets)
    if rows.kinds is None:
        return moved
    return replace(moved, first=rows.first + offsets, second=rows.second + offsets)


def _regress(
    rows: Readings, design: Array, weights: Array, whole: Support, density: Density, start: Array
) -> Fit[Array]:
    """Maximise the likelihood in a shift of μ and in B, stacked as (1 + P, D)."""
    unit = np.sqrt(density.variance)

    def step(stacked: Array) -> tuple[float, Array]:
        given = _complete(density, shifted(rows, -stacked[0] - design @ stacked[1:]))
        weighted = given.residuals * weights[:, None]
        move = np.vstack([weighted.sum(axis=0) / weights.sum(), whole.solve(design, weighted)])
        return float(weights @ given.log_densities) / stacked.size, stacked + move

    coordinates = Coordinates[Array](
        lambda stacked: (stacked / unit).ravel(), lambda flat: flat.reshape(-1, len(unit)) * unit
    )
    controls = Controls(tol=_TOLERANCE / 10)
    return run_em(step, np.vstack([0 * unit, start]), controls, coordinates)


def _complete(density: Density, rows: Readings) -> _Completed:
    found = _Completed(np.empty(len(rows)), *np.empty((3, *rows.values.shape)))
    loadings, noise = density.loadings[0], density.noise[0]
    products = small.trace_weighted(small.packed_outer(loadings.T))

    def visit(part: slice, given: Conditional) -> None:
        block, fitted = given.block, given.latent[:-1, 0].T @ loadings.T
        grades = block.mask if block.precision is None else block.precision
        t = np.ones(fitted.shape) if grades is None else grades.reshape(fitted.shape).copy()
        values = block.values.copy()
        if given.sites is not None:
            cells = block.sites.rows, block.sites.columns
            t[cells], values[cells] = given.sites.precision[0], given.sites.value[0]
        found.log_densities[part] = given.log_density
        found.residuals[part] = fitted + t * (values - fitted)
        found.precisions[part] = t = t.clip(0, 1)
        shared = given.covariance()[:, 0].T @ products if density.rank else 0
        found.variances[part] = (1 - t) * ((1 - t) * shared + noise)

    data = rows.table() if rows.is_uncertain.any() else rows.values
    for_each_block(density, data, visit, density.n_columns)
    return found
