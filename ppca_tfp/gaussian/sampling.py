"""Draws from a fitted density: whole synthetic rows, and the gaps of real ones."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.gaussian.calibration import EXACT, Calibration
from ppca_tfp.gaussian.cells import Cells, contract
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.predict import bounded_gaps, copies, fill_gaps
from ppca_tfp.likelihoods import student_t
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array, Indices, Mask

# Up to this many components, a dense product that is mostly zeros beats a sparse one.
_FEW_CLUSTERS = 8


def sample(density: Density, n_rows: int, rng: np.random.Generator) -> Array:
    """Draw independent rows (n_rows, D), each with its own draw of any uncertain coefficients."""
    seed = int(rng.integers(2**63))
    samples = np.empty((n_rows, density.n_columns))
    coefficients = density.stacked_coefficients
    std = np.sqrt(density.column_noise)
    uncertainty = density.uncertainty
    canceller = _canceller(density.loadings, 1 / density.noise) if density.sign < 0 else None
    if uncertainty is not None:
        uncertainty = small.trace_weighted(small.pack(uncertainty))

    def draw(rows: slice) -> None:
        block_rng, size = np.random.default_rng([seed, rows.start]), rows.stop - rows.start
        labels = block_rng.choice(density.n_clusters, size, p=density.weights)
        latent = np.vstack([block_rng.standard_normal((density.rank, size)), np.ones(size)])
        spread = std[labels]
        if density.tails is not None:
            spread /= np.sqrt(student_t.draw_trust(density.tails, size, block_rng))
        if uncertainty is not None:
            extra = _in_components(small.packed_outer(latent), labels, uncertainty)
            spread = np.sqrt(spread**2 + np.maximum(extra, 0))
        block = block_rng.standard_normal(out=samples[rows])
        block *= spread
        if canceller is not None:
            latent[:-1] = np.einsum("nid,nd->in", canceller[labels], block)
        if density.prior is not None:
            latent[:-1] = density.prior.sample(block, block_rng)
        block += _in_components(latent, labels, coefficients)

    n_terms = density.rank + 1 if uncertainty is None else len(uncertainty)
    width = max(density.n_columns, min(density.n_clusters, _FEW_CLUSTERS) * n_terms)
    map_items(draw, row_slices(0, n_rows, width))
    return samples


def sample_gaps(
    density: Density,
    data: Array | PartlyKnown,
    n_draws: int,
    rng: np.random.Generator,
    calibration: Calibration = EXACT,
    chosen: Mask | None = None,
) -> Array:
    """Complete `data` (N, D) `n_draws` times, drawing each row's gaps jointly: (n_draws, N, D).

    All rows of one draw share one draw of any uncertain coefficients, so that the spread between
    completed tables reflects that uncertainty, as multiple imputation needs. `chosen` (N, D) cells
    are drawn in place of the gaps.

    A gap between limits is drawn from the Gaussian posterior that its site gives, and moved to the
    same quantile of its own distribution. That keeps its dependence on the other gaps.
    """
    seed = int(rng.integers(2**63))
    each_draw = _draw_coefficients(density, n_draws, rng)
    std = np.sqrt(density.column_noise)

    def draws(key: int, gaps: Cells) -> Iterator[Array]:
        block_rng, given = np.random.default_rng([seed, key]), gaps.given
        n_rows, n_gaps = len(given.log_density), len(gaps.places)
        cumulative = np.cumsum(given.responsibilities[:-1], axis=0)
        if not calibration.is_exact:
            origin, gain, blur = gaps.transport(calibration)
        if bounded := bounded_gaps(gaps, calibration):
            marginals = np.array(gaps.components())[..., bounded.chosen]
        for coefficients in each_draw:
            labels = (cumulative < block_rng.random(n_rows)).sum(axis=0)
            latent, root = _chosen(given.latent, labels), _chosen(given.root, labels)
            drawn = block_rng.standard_normal(n_gaps)
            noise = std[labels[gaps.rows], gaps.columns] if len(std) > 1 else std[0][gaps.columns]
            drawn *= noise
            if density.sign > 0:
                shock = block_rng.standard_normal((density.rank, n_rows))
            else:
                shock = _cancelling_shock(density, labels, root, gaps.places, drawn)
            shift = np.einsum("ji...,j...->i...", root, shock)
            latent = np.vstack([latent[:-1] + shift, latent[-1]])
            drawn += _in_components(latent, labels, coefficients).take(gaps.places)
            if isinstance(data, PartlyKnown):
                # The draw so far is a fresh reading of the cell. Its own pulls that in by t.
                t, value = _own_readings(gaps, labels, density.mean)
                shock = noise * np.sqrt(t) * block_rng.standard_normal(n_gaps)
                fresh, drawn = drawn, drawn + t * (value - drawn) + np.sqrt(1 - t) * shock
            if not calibration.is_exact:
                drawn = origin + gain * drawn
                if density.n_clusters > 1:
                    drawn += np.sqrt(blur) * block_rng.standard_normal(n_gaps)
            if bounded:
                own, clusters = bounded.chosen, labels[gaps.rows[bounded.chosen]]
                mean, variance = marginals[:, clusters, np.arange(len(own))]
                spread = np.sqrt((1 - t[own]) * np.maximum(variance, 0) + t[own] * noise[own] ** 2)
                scores = (np.sqrt(1 - t[own]) * (fresh[own] - mean) + shock[own]) / spread
                drawn[own] = bounded.at_scores(clusters, scores, block_rng)
            yield drawn

    return fill_gaps(density, data, calibration, copies(data, n_draws), draws, chosen=chosen)


def sample_underlying(density: Density, rows: Readings, rng: np.random.Generator) -> Array:
    """Return the rows (N, D) with each uncertain cell's underlying value drawn. Plain gaps stay."""
    return sample_gaps(density, rows.table(), 1, rng, chosen=rows.is_uncertain)[0]


def _own_readings(cells: Cells, labels: Indices, centre: Array) -> tuple[Array, Array]:
    """Return the cells' precisions t and values (C,), under the components of their rows."""
    given, clusters = cells.given, labels[cells.rows]
    t, value = np.zeros(len(clusters)), given.block.values.take(cells.places)
    if (grades := given.precision) is not None:
        t = grades.take(cells.places + (clusters * grades[0].size if grades.ndim == 3 else 0))
    if given.sites is not None:
        chosen, own = cells.sites
        t[chosen] = given.sites.precision[clusters[chosen], own]
        value[chosen] = given.sites.value[clusters[chosen], own]
    return t, value + centre[cells.columns]


def _draw_coefficients(density: Density, n_draws: int, rng: np.random.Generator) -> Array:
    """Draw (w, μ) for every column and component: (n_draws, M + 1, K, D)."""
    mean = density.stacked_coefficients
    if density.uncertainty is None:
        return np.broadcast_to(mean, (n_draws, *mean.shape))
    # Not Cholesky: a coefficient that is known exactly makes the covariance singular.
    variances, axes = np.linalg.eigh(density.uncertainty)
    root = axes * np.sqrt(np.maximum(variances, 0))[..., None, :]
    shocks = rng.standard_normal((*root.shape[:-1], n_draws))
    return np.add((root @ shocks).transpose(3, 2, 0, 1), mean, order="C")


def _chosen(values: Array, labels: Indices) -> Array:
    """Pick each row's component from (..., K, n) or (..., K, 1)."""
    if values.shape[-2] == 1:
        return values[..., 0, :]
    return values[..., labels, np.arange(values.shape[-1])]


def _in_components(per_row: Array, labels: Indices, per_column: Array) -> Array:
    """Contract (J, n) with the table (J, K, D) of each row's own component, giving (n, D)."""
    size, n_clusters, n_columns = per_column.shape
    if n_clusters <= _FEW_CLUSTERS:
        is_member = labels == np.arange(n_clusters)[:, None]
        return contract(per_row[:, None] * is_member, per_column)
    places = labels[:, None] + n_clusters * np.arange(size)
    stored = per_row.T.ravel(), places.ravel(), size * np.arange(len(labels) + 1)
    weights = sparse.csr_array(stored, (len(labels), size * n_clusters))
    return weights @ per_column.reshape(-1, n_columns)


def _cancelling_shock(
    density: Density, labels: Indices, root: Array, places: Indices, noise: Array
) -> Array:
    """Return the shock (M, n) that takes variance out of the `noise` drawn for each row's gaps."""
    dense_noise, gaps = np.zeros((2, len(labels), density.n_columns))
    dense_noise.put(places, noise)
    gaps.put(places, 1)
    canceller = _canceller(density.loadings[labels] @ root.T, gaps / density.column_noise[labels])
    return np.einsum("nid,nd->in", canceller, dense_noise)


def _canceller(factor: Array, precision: Array) -> Array:
    """Return C (n, M, D) such that e + A C e has covariance Ψ - A Aᵀ, for noise e ~ N(0, Ψ).

    A is `factor` (n, D, M), and Ψ⁻¹ is `precision` (n, D). With B = Aᵀ Ψ⁻¹ A, the answer is
    C = -(I + (I - B)^½)⁻¹ Aᵀ Ψ⁻¹, as multiplying out shows.
    """
    weighted = (factor * precision[..., None]).swapaxes(1, 2)
    shares, axes = np.linalg.eigh(weighted @ factor)
    shrunk = axes / (1 + np.sqrt(np.maximum(1 - shares, 0)))[:, None]
    return -(shrunk @ axes.swapaxes(1, 2)) @ weighted
