"""Bayesian PCA by Hamiltonian Monte Carlo, with z integrated out: the reference for small tables.

The likelihood is the same for W and W R, for any rotation R. So the chains are judged on
quantities that R leaves alone, and draws are turned to face one way before they are averaged.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.hmc import run_hmc
from ppca_tfp.inference.minibatch import Minibatches, data_unit
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca
from ppca_tfp.linalg.eigen import facing, leading_eigenpairs
from ppca_tfp.linear.bayesian_pca.ard import stands_out
from ppca_tfp.linear.bayesian_pca.priors import Priors
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.linear.starts import PILOT
from ppca_tfp.typing import Array, Indices

_N_CHAINS = 4
_START_SPREAD = 2.0


@dataclass(frozen=True, eq=False)
class Sampled:
    """A sampled posterior, in working units.

    Attributes
    ----------
    density : the mean of the aligned draws, on the directions that stand out, with the covariance
        that would remain if z were known.
    spread : the same with the aligned draws' whole covariance.
    draws : "loadings" (S, C, D, M₀), "mean" (S, C, D) and "noise_variance" (S, C), as sampled.
    diagnostics : "mean", "std", "r_hat" and "effective_size" of all that `_identified` names.
    n_divergences : how many of the draws' paths diverged.
    """

    density: Density
    spread: Density
    draws: dict[str, Array]
    diagnostics: pd.DataFrame
    n_divergences: int


def fit_hmc(
    table: Table, places: Indices, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[Sampled]:
    """Sample with `rank` columns in W. The history is the log density per observed cell.

    The diagnostics number the table's columns by their `places` (D,) in the user's.
    """
    unit, n_columns = data_unit(table), table.n_columns
    pilot = fit_vb(table, rank, rng, PILOT).parameters
    chart = _Chart(pilot.scaled(np.full(n_columns, 1 / unit)), rank, table)
    condensed = table.condensed()
    serve = (
        Minibatches.whole(table, unit)
        if condensed is table
        else Minibatches.of(condensed, unit, rng)
    )
    batch = serve.rows
    joint = collapsed_bayesian_pca(len(batch.values), n_columns, rank, batch.mask)

    def log_density(position: Any) -> Any:
        parameters, log_jacobian = chart.parameters(position)
        parts = joint.log_prob_parts(**parameters, x=batch.values)._asdict()
        return batch.weight * parts.pop("x") + sum(parts.values()) + log_jacobian

    def draws_at(positions: Array) -> dict[str, Array]:
        parameters = chart.parameters(tf.constant(positions))[0]
        powers = {"loadings": 1, "mean": 1, "noise_variance": 2}
        return {name: parameters[name].numpy() * unit**power for name, power in powers.items()}

    def watch(positions: Array) -> Array:
        return _identified(draws_at(positions), pilot.loadings[0])

    starts = chart.centre() + _START_SPREAD * rng.standard_normal((_N_CHAINS, chart.size))
    fit = run_hmc(log_density, starts, watch, controls, rng)
    chains = fit.parameters
    draws = draws_at(chains.draws)
    diagnostics = {
        "mean": chains.watched.mean(axis=(0, 1)),
        "std": chains.watched.std(axis=(0, 1)),
        "r_hat": chains.r_hat,
        "effective_size": chains.effective_size,
    }
    frame = pd.DataFrame(diagnostics, index=_names(places + 1, rank, pilot.rank))
    spread = _summary(draws, table)
    sampled = Sampled(_given_latents(spread, condensed), spread, draws, frame, chains.n_divergences)
    history = fit.history / table.n_observed - np.log(unit)
    return Fit(sampled, history, fit.converged, fit.obstacle)


class _Chart:
    """Coordinates for (α, W, μ, σ²) in which the posterior is about 1 wide, near a pilot fit.

    A column of W is measured in units of (α + n / σ²)^-½, for n cells a column. That follows the
    prior's funnel while the column is off, and is constant once the data hold it. Along the
    pilot's axes, W and μ are looser: there the data's variance σ² / n grows by that of z's own
    moments, λ / N.
    """

    def __init__(self, pilot: Density, rank: int, table: Table) -> None:
        self._pilot, self._rank = pilot, rank
        self._noise = float(pilot.noise[0, 0])
        self._n_columns = n_columns = table.n_columns
        self._data_precision = table.counts[:, None] / self._noise
        self._noise_width = np.sqrt(2 / table.n_observed)
        self._alpha_width = np.sqrt(2 / n_columns)
        whitened = np.sqrt(self._data_precision / table.n_rows) * pilot.loadings[0]
        self._axes, lengths, _ = np.linalg.svd(whitened, full_matrices=False)
        self._looseness = 1 + lengths[:, None] ** 2 / np.append(np.full(rank, 2), 1)
        self.size = (n_columns + 1) * (rank + 1)

    def centre(self) -> Array:
        """Return the pilot's position, with the columns that it lacks barely switched off."""
        loadings = np.pad(self._pilot.loadings[0], [(0, 0), (0, self._rank - self._pilot.rank)])
        alpha = 1 / np.mean(loadings**2 + 1 / self._data_precision, axis=0)
        whitened = np.column_stack(
            [loadings * np.sqrt(alpha + self._data_precision), np.zeros(self._n_columns)]
        )
        gains = self._gains(tf.constant(np.append(alpha, 0)))
        whitened = self._stretched(whitened, 1 / gains).numpy()
        return np.vstack([whitened, np.append(np.log(alpha) / self._alpha_width, 0)]).ravel()

    def parameters(self, position: Any) -> tuple[dict[str, Any], Any]:
        """Return the joint's variables at positions (..., P), and log |Jacobian| + a constant."""
        grid = tf.reshape(position, [*position.shape[:-1], self._n_columns + 1, self._rank + 1])
        log_alpha = self._alpha_width * grid[..., -1, :-1]
        log_noise = np.log(self._noise) + self._noise_width * grid[..., -1, -1]
        alpha = tf.concat([tf.exp(log_alpha), tf.zeros_like(log_noise)[..., None]], axis=-1)
        width, gains = tf.math.rsqrt(alpha[..., None, :] + self._data_precision), self._gains(alpha)
        coefficients = width * self._stretched(grid[..., :-1, :], gains)
        parameters = {
            "precision": tf.exp(log_alpha),
            "loadings": coefficients[..., :-1],
            "mean": self._pilot.means[0] + coefficients[..., -1],
            "noise_variance": tf.exp(log_noise),
        }
        log_widths = sum(tf.reduce_sum(tf.math.log(part), [-2, -1]) for part in (width, gains))
        return parameters, log_widths + tf.reduce_sum(log_alpha, axis=-1) + log_noise

    def _gains(self, alpha: Any) -> Any:
        """How much wider each column of [W, μ] is along each axis than across them all."""
        prior, data = alpha[..., None, :], self._data_precision.mean()
        return tf.sqrt((prior + data) / (prior + data / self._looseness))

    def _stretched(self, columns: Any, gains: Any) -> Any:
        along = tf.matmul(self._axes, columns, transpose_a=True)
        return columns + tf.matmul(self._axes, (gains - 1) * along)


def _identified(draws: dict[str, Array], target: Array) -> Array:
    """Return what no rotation of W changes, (S, C, Q), in the order of `_names`.

    That is σ², the leading eigenvalues and the diagonal of W Wᵀ + σ² I, μ, and W once it is turned
    to face `target` (D, M).
    """
    loadings, noise = draws["loadings"], draws["noise_variance"][..., None]
    signal = np.linalg.svd(loadings, compute_uv=False)[..., : target.shape[1] + 1] ** 2
    variances = np.square(loadings).sum(axis=-1) + noise
    aligned = facing(loadings, target).reshape(*noise.shape[:2], -1)
    return np.concatenate([noise, signal + noise, draws["mean"], variances, aligned], axis=-1)


def _names(columns: Indices, rank: int, n_live: int) -> list[str]:
    return [
        "noise_variance",
        *(f"eigenvalue {m}" for m in range(1, min(n_live + 1, rank) + 1)),
        *(f"{name} {d}" for name in ("mean", "variance") for d in columns),
        *(f"loading {d}, {m}" for d in columns for m in range(1, n_live + 1)),
    ]


def _given_latents(spread: Density, table: Table) -> Density:
    """Keep only the uncertainty that a row's own z cannot absorb, which is what predicts."""
    point = spread.point_estimate()
    columns = Priors.of(table, "isotropic").regress(point, expected_statistics(point, table))
    assert spread.uncertainty is not None
    covariance = np.broadcast_to(columns.covariance, spread.uncertainty.shape)
    return replace(spread, uncertainty=covariance.copy())


def _summary(draws: dict[str, Array], table: Table) -> Density:
    """Fit a Gaussian to each (w_d, μ_d), after turning every W toward the axes of E[W Wᵀ]."""
    loadings, mean, noise = (
        np.concatenate(draws[name]) for name in ("loadings", "mean", "noise_variance")
    )
    signal = np.tensordot(loadings, loadings, ([0, 2], [0, 2])) / len(noise)
    variances, axes, _ = leading_eigenpairs(signal, loadings.shape[-1])
    target = axes * np.sqrt(np.maximum(variances, 0))
    target = target[:, stands_out(Density.gaussian(mean[0], target, noise.mean()), table)]
    aligned = facing(loadings, target)
    dropped = (np.square(loadings).sum() - np.square(aligned).sum()) / mean.size
    coefficients = np.dstack([aligned, mean])
    centre = coefficients.mean(axis=0)
    deviations = (coefficients - centre).transpose(1, 2, 0)
    uncertainty = deviations @ deviations.swapaxes(1, 2) / len(noise)
    return Density.gaussian(
        centre[:, -1], centre[:, :-1], noise.mean() + max(dropped, 0), uncertainty
    )
