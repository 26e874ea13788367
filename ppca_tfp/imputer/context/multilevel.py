"""A multilevel Gaussian with gaps: x = μ + u + e, where a group's rows share u ~ N(0, B).

With e ~ N(0, W) and Λ = W⁻¹, let C be the inverse of Λ's block for a row's gaps, padded with zeros.
The row tells u with precision Λ - Λ C Λ. Given u, its gaps have covariance C, and move with u by
C Λ. So only systems as large as a row's gaps, and one for each group, are ever solved (compare
Schafer and Yucel, 2002). Rows come group by group, and `starts` (G,) says where each begins.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

# Of a column's variance: the least within its groups, and the least that the prior puts between.
_LEAST_WITHIN, _LEAST_BETWEEN = 1e-6, 0.01
_FULL_FIT, _REFIT = Controls(100, 1e-4), Controls(6, 1e-4)
_N_RESAMPLES = 20
_BLOCK_NUMBERS = 2**23


@record("multilevel")
class Multilevel(NamedTuple):
    """μ (D,), and the covariances B and W (D, D) between and within the groups."""

    mean: Array
    between: Array
    within: Array

    @classmethod
    def fit(cls, rows: Array, starts: Indices, like: Self | None = None) -> "Multilevel":
        """Fit to standardised rows (N, D), or take a few steps from a model that is `like` it."""
        prior = _independent_columns(rows, starts)
        step = partial(_step, _Layout.of(rows, starts), prior, np.ones(len(starts)))
        return run_em(step, like or prior, _REFIT if like else _FULL_FIT).parameters

    def resamples(
        self, rows: Array, starts: Indices, rng: np.random.Generator
    ) -> list["Multilevel"]:
        """Refit under random weights of the groups: the Bayesian bootstrap (Rubin, 1981)."""
        step = partial(_step, _Layout.of(rows, starts), _independent_columns(rows, starts))
        weights = len(starts) * rng.dirichlet(np.ones(len(starts)), _N_RESAMPLES)
        return [run_em(partial(step, own), self, _REFIT).parameters for own in weights]

    def moments(self, rows: Array, starts: Indices) -> Array:
        """Return the mean and variance (2, N, D) of each cell, given its group's rows."""
        parts = [_Posterior(self, layout).moments() for layout in _blocks(rows, starts)]
        return np.concatenate(parts, axis=1)

    def draw(self, rows: Array, starts: Indices, rng: np.random.Generator) -> Array:
        """Complete the rows, with one draw of u for each group."""
        return np.vstack([_Posterior(self, layout).draw(rng) for layout in _blocks(rows, starts)])


class _Layout(NamedTuple):
    """Rows, with their gaps sorted out. Each of `patterns` is n rows with k gaps: (n,), (n, k)."""

    rows: Array
    starts: Indices
    sizes: Indices
    groups: Indices
    patterns: list[tuple[Indices, Indices]]

    @classmethod
    def of(cls, rows: Array, starts: Indices) -> Self:
        gaps, sizes = np.isnan(rows), np.diff(starts, append=len(rows))
        counts = gaps.sum(axis=1)
        chosen = [np.flatnonzero(counts == k) for k in np.unique(counts[counts > 0])]
        patterns = [(own, np.nonzero(gaps[own])[1].reshape(len(own), -1)) for own in chosen]
        return cls(rows, starts, sizes, np.repeat(np.arange(len(starts)), sizes), patterns)


def _blocks(rows: Array, starts: Indices) -> Iterator[_Layout]:
    """Cut the rows between groups, so that their matrices fit in memory."""
    firsts = np.unique(starts // max(_BLOCK_NUMBERS // rows.shape[1] ** 2, 1), return_index=True)[1]
    for own, part in zip(
        np.split(starts, firsts[1:]), np.split(rows, starts[firsts[1:]]), strict=True
    ):
        yield _Layout.of(part, own - own[0])


class _Posterior:
    """Each group's u ~ N(`offsets`, `spreads`), given its rows."""

    def __init__(self, model: Multilevel, layout: _Layout) -> None:
        self.model, self.layout = model, layout
        self.precision = precision = np.linalg.inv(model.within)
        self.gap_covariances = [
            np.linalg.inv(precision[gaps[:, :, None], gaps[:, None]]) for _, gaps in layout.patterns
        ]
        self.unknown = self._by_group(self.gap_covariances)
        alone = self._noise(layout.rows - model.mean)
        pulls = np.add.reduceat(alone, layout.starts) @ precision
        told = layout.sizes[:, None, None] * precision - precision @ self.unknown @ precision
        self.spreads = np.linalg.inv(np.linalg.inv(model.between) + (told + told.mT) / 2)
        self.offsets = (self.spreads @ pulls[..., None])[..., 0]

    def moments(self) -> Array:
        """Return the mean and variance (2, N, D) of the cells."""
        variance = np.zeros(self.layout.rows.shape)
        for (rows, gaps), covariance in zip(self.layout.patterns, self._with_offsets, strict=True):
            variance[rows[:, None], gaps] = covariance.diagonal(axis1=1, axis2=2)
        return np.array([self._completed(self.offsets), variance])

    def draw(self, rng: np.random.Generator) -> Array:
        """Return the rows with their gaps drawn."""
        table = self._completed(self.offsets + _shocks(self.spreads, rng))
        for (rows, gaps), own in zip(self.layout.patterns, self.gap_covariances, strict=True):
            table[rows[:, None], gaps] += _shocks(own, rng)
        return table

    def statistics(self, weights: Array) -> tuple[float, Array, Array]:
        """Return sums under the groups' `weights` (G,): of log p(cells), e (D,) and e eᵀ (D, D)."""
        model, layout, by_row = self.model, self.layout, weights[self.layout.groups]
        noise = self._noise(layout.rows - model.mean - self.offsets[layout.groups])
        squares = (noise.T * by_row) @ noise
        # -2 log p(cells), by Bayes' rule at the mode of u.
        deviance = np.vdot(squares, self.precision) + by_row.sum() * _log_determinant(model.within)
        for (rows, _), own in zip(layout.patterns, self.gap_covariances, strict=True):
            deviance -= by_row[rows] @ _log_determinant(own)
        distances = np.vecdot(self.offsets @ np.linalg.inv(model.between), self.offsets)
        narrowing = _log_determinant(model.between) - _log_determinant(self.spreads)
        deviance += weights @ (distances + narrowing)
        # Cov e = Cov(x - u), where Cov(x, u) = C Λ V.
        cross = self.unknown @ self.precision @ self.spreads
        spread = self._by_group(self._with_offsets) - cross - cross.mT
        spread += layout.sizes[:, None, None] * self.spreads
        return -float(deviance) / 2, by_row @ noise, squares + np.tensordot(weights, spread, 1)

    @cached_property
    def _with_offsets(self) -> list[Array]:
        """The covariances of the rows' gaps once u is summed out: C + C Λ V Λ C."""
        through, groups = self.precision @ self.spreads @ self.precision, self.layout.groups
        return [
            own + own @ through[groups[rows, None, None], gaps[:, :, None], gaps[:, None]] @ own
            for (rows, gaps), own in zip(self.layout.patterns, self.gap_covariances, strict=True)
        ]

    def _completed(self, offsets: Array) -> Array:
        centres = self.model.mean + offsets[self.layout.groups]
        return centres + self._noise(self.layout.rows - centres)

    def _noise(self, residuals: Array) -> Array:
        """Fill the gaps of e (N, D) with their means given the rest of their rows."""
        noise = np.nan_to_num(residuals)
        pulls = noise @ self.precision
        for (rows, gaps), own in zip(self.layout.patterns, self.gap_covariances, strict=True):
            noise[rows[:, None], gaps] = -(own @ pulls[rows[:, None], gaps, None])[..., 0]
        return noise

    def _by_group(self, blocks: list[Array]) -> Array:
        """Pad a matrix over each row's gaps, and add them up by group: (G, D, D)."""
        layout, size = self.layout, len(self.precision)
        places = [
            (
                (layout.groups[rows, None, None] * size + gaps[:, :, None]) * size + gaps[:, None]
            ).ravel()
            for rows, gaps in layout.patterns
        ]
        sums = np.bincount(
            np.concatenate([np.empty(0, np.intp), *places]),
            np.concatenate([np.empty(0), *map(np.ravel, blocks)]),
            len(layout.starts) * size**2,
        )
        return np.asarray(sums, np.float64).reshape(-1, size, size)


def _step(
    layout: _Layout, prior: Multilevel, weights: Array, model: Multilevel
) -> tuple[float, Multilevel]:
    """Take a step of EM, with a few imaginary groups and rows from the `prior`.

    Both u and e get a mean, which μ absorbs (Liu, Rubin and Wu, 1998).
    """
    posterior, size = _Posterior(model, layout), len(model.mean)
    objective, noise_sum, noise_squares = posterior.statistics(weights)
    offset_squares = (posterior.offsets.T * weights) @ posterior.offsets
    offset_squares += np.tensordot(weights, posterior.spreads, 1)
    mean, covariances = model.mean, []
    for count, total, squares, old, target in (
        (weights.sum(), weights @ posterior.offsets, offset_squares, model.between, prior.between),
        (weights @ layout.sizes, noise_sum, noise_squares, model.within, prior.within),
    ):
        # With hardly more groups than columns, any column would seem to follow from the others.
        n_imaginary = max(size * max(1 / 4, size / count), 1)
        objective -= n_imaginary / 2 * (_log_determinant(old) + np.vdot(np.linalg.inv(old), target))
        scatter = (squares + squares.T) / 2 - np.outer(total, total) / count
        covariances.append((scatter + n_imaginary * target) / (count + n_imaginary))
        mean = mean + total / count
    return objective / layout.rows.size, Multilevel(mean, *covariances)


def _independent_columns(rows: Array, starts: Indices) -> Multilevel:
    """Split each column's variance by itself, as a one-way analysis of variance does."""
    counts, sums, squares = (
        np.add.reduceat(part, starts, dtype=np.float64)
        for part in (np.isfinite(rows), np.nan_to_num(rows), np.nan_to_num(rows) ** 2)
    )
    n_cells, n_groups = counts.sum(axis=0).clip(1), (counts > 0).sum(axis=0)
    mean = sums.sum(axis=0) / n_cells
    total = squares.sum(axis=0) / n_cells - mean**2
    total = np.where(total > _LEAST_WITHIN, total, 1)
    left, freedom = (squares - sums**2 / counts.clip(1)).sum(axis=0), n_cells - n_groups
    within = np.where(freedom > 0, left / freedom.clip(1), total / 2)
    between = np.maximum(total - within, _LEAST_BETWEEN * total)
    return Multilevel(mean, np.diag(between), np.diag(np.maximum(within, _LEAST_WITHIN * total)))


def _shocks(covariances: Array, rng: np.random.Generator) -> Array:
    roots = np.linalg.cholesky(covariances)
    return (roots @ rng.standard_normal((*roots.shape[:-1], 1)))[..., 0]


def _log_determinant(matrices: Array) -> Array:
    return np.linalg.slogdet(matrices).logabsdet
