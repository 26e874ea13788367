"""The linear models by Hamiltonian Monte Carlo: the reference for small tables.

The likelihood is the same for W and W R, where R is any rotation or, for ICA, any reordering and
change of sign. So the chains are judged on quantities that R leaves alone, and draws are turned to
face one way before they are averaged.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.gaussian.bayesian_regression import regress_with_prior
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.hmc import N_CHAINS, run_hmc
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.inference.vi import log_joint
from ppca_tfp.limits import check_sampled_cells
from ppca_tfp.linalg.eigen import facing, leading_eigenpairs
from ppca_tfp.linear.charts import Chart
from ppca_tfp.linear.draws import Sampled, matching
from ppca_tfp.linear.setting import Setting
from ppca_tfp.typing import Array, Indices

_MOST_LOADINGS = 1000
_START_SPREAD = 2.0
_POWERS_OF_UNIT = {"loadings": 1, "mean": 1, "noise_variance": 2}


def check_small_enough(table: Table, rank: int, size_name: str, is_collapsed: bool = True) -> None:
    """With z collapsed, a tall table without gaps is sampled through its covariance."""
    is_condensed = table.complete and is_collapsed
    n_rows = min(table.n_rows, 4 * table.n_columns) if is_condensed else table.n_rows
    relief = " (without gaps, only 4 rows a column count)" * is_collapsed
    check_sampled_cells((table.n_rows, table.n_columns), n_rows, relief)
    if table.n_columns * rank > _MOST_LOADINGS:
        raise ValueError(
            f"method='hmc' takes up to {_MOST_LOADINGS:,} loadings; got {table.n_columns:,} x "
            f"{rank}. Lower {size_name}, or use method='vi'."
        )


def sample_gaussian(setting: Setting, rng: np.random.Generator, controls: Controls) -> Fit[Sampled]:
    """Sample PPCA or factor analysis, with z integrated out."""
    return sample_linear(setting, setting.gaussian_joint, Chart(setting), rng, controls)


def sample_linear(
    setting: Setting,
    joint: Callable[[int, Any], Any],
    chart: Chart,
    rng: np.random.Generator,
    controls: Controls,
    places: Indices | None = None,
    is_live: Callable[[Density], Any] = lambda density: slice(None),
) -> Fit[Sampled]:
    """Sample `joint(n_rows, mask)`. The history is the log density per observed cell.

    The diagnostics number the table's columns by their `places` (D,) in the user's. `is_live`
    picks the columns of W to keep, from a density in working units.
    """
    table, unit, pilot = setting.table, setting.unit, setting.in_working_units(setting.start)
    has_sources = chart.n_row_coordinates > 0
    condensed = table if has_sources else table.condensed()
    is_whole = condensed is table
    rows = (
        Minibatches.whole(table, unit) if is_whole else Minibatches.of(condensed, unit, rng)
    ).rows
    align, target = matching if has_sources else facing, pilot.loadings[0][:, is_live(pilot)]

    def log_density(position: Any) -> Any:
        values, log_jacobian = chart.variables(position, rows)
        return log_joint(joint, values, rows) + log_jacobian

    def draws_at(positions: Array) -> dict[str, Array]:
        values = chart.parameters(tf.constant(positions))[0]
        powers = _POWERS_OF_UNIT.items()
        return {name: values[name].numpy() * unit**n for name, n in powers if name in values}

    def identified(draws: dict[str, Array]) -> dict[str, Array]:
        return _identified(draws, align(draws["loadings"], target), pilot.noise[0, 0])

    def watch(positions: Array) -> Array:
        parts = identified(draws_at(positions)).values()
        return np.concatenate([part.reshape(*positions.shape[:2], -1) for part in parts], -1)

    size = len(chart.centre)
    starts = rng.standard_normal((N_CHAINS, size + chart.n_row_coordinates))
    starts[:, :size] = chart.centre + _START_SPREAD * starts[:, :size]
    fit = run_hmc(log_density, starts, watch, controls, rng, n_kept=size)
    chains = fit.parameters
    draws = draws_at(chains.draws)
    diagnostics = {
        "mean": chains.watched.mean(axis=(0, 1)),
        "std": chains.watched.std(axis=(0, 1)),
        "r_hat": chains.r_hat,
        "effective_size": chains.effective_size,
    }
    names = _names(identified(draws_at(chains.draws[:1])), places)
    if not has_sources:
        target = _mean_axes(draws, pilot, is_live)
        if "loadings" in setting.units.priors:
            target = facing(target, draws["loadings"][:, 0].mean(axis=0))
    spread = _summary(draws, align(draws["loadings"], target), pilot)
    density = _given_latents(spread, setting, condensed)
    frame = pd.DataFrame(diagnostics, index=names)
    sampled = Sampled(density, spread, draws, frame, chains.n_divergences)
    return Fit(sampled, fit.history / table.n_observed - np.log(unit), fit.converged, fit.obstacle)


def _identified(draws: dict[str, Array], aligned: Array, known_noise: float) -> dict[str, Array]:
    """Return what the likelihood fixes, each (S, C, ...).

    That is the noise, the leading eigenvalues and the diagonal of W Wᵀ + Ψ, μ, and W once aligned.
    """
    loadings, found = draws["loadings"], {}
    noise = np.asarray(draws.get("noise_variance", known_noise))
    if noise.ndim:
        found["noise_variance"] = noise
    if noise.ndim < 3:
        signal = np.linalg.svd(loadings, compute_uv=False)[..., : aligned.shape[-1] + 1] ** 2
        noise = noise[..., None]
        found["eigenvalue"] = signal + noise
    variance = np.square(loadings).sum(axis=-1) + noise
    return found | {"mean": draws["mean"], "variance": variance, "loading": aligned}


def _names(identified: dict[str, Array], places: Indices | None) -> list[str]:
    names = []
    for name, part in identified.items():
        for index in np.ndindex(part.shape[2:]):
            if index and name != "eigenvalue" and places is not None:
                index = (places[index[0]], *index[1:])
            names.append(f"{name} {', '.join(str(i + 1) for i in index)}".strip())
    return names


def _mean_noise(draws: dict[str, Array], pilot: Density) -> Array:
    return draws["noise_variance"].mean((0, 1)) if "noise_variance" in draws else pilot.noise[0]


def _mean_axes(draws: dict[str, Array], pilot: Density, is_live: Callable[[Density], Any]) -> Array:
    """Return the live axes of E[W Wᵀ], at their lengths, (D, M)."""
    loadings = np.concatenate(draws["loadings"])
    signal = np.tensordot(loadings, loadings, ([0, 2], [0, 2])) / len(loadings)
    variances, axes, _ = leading_eigenpairs(signal, loadings.shape[-1])
    axes = axes * np.sqrt(np.maximum(variances, 0))
    return axes[:, is_live(Density.gaussian(pilot.means[0], axes, _mean_noise(draws, pilot)))]


def _summary(draws: dict[str, Array], aligned: Array, pilot: Density) -> Density:
    """Fit a Gaussian to each (w_d, μ_d). What the columns left out of `aligned` held is noise."""
    dropped = (np.square(draws["loadings"]).sum() - np.square(aligned).sum()) / draws["mean"].size
    coefficients = np.dstack([np.concatenate(aligned), np.concatenate(draws["mean"])])
    centre = coefficients.mean(axis=0)
    deviations = (coefficients - centre).transpose(1, 2, 0)
    uncertainty = deviations @ deviations.swapaxes(1, 2) / len(coefficients)
    noise = _mean_noise(draws, pilot) + dropped * (aligned.shape[-1] < pilot.rank)
    return Density.gaussian(centre[:, -1], centre[:, :-1], noise, uncertainty)


def _given_latents(spread: Density, setting: Setting, table: Table) -> Density:
    """Keep only the uncertainty that a row's own z cannot absorb, which is what predicts."""
    point = spread.point_estimate()
    precision = setting.prior_precision[..., [*range(point.rank), -1]] / setting.unit**2
    columns = regress_with_prior(expected_statistics(point, table), point.noise, precision)
    return replace(spread, uncertainty=np.array(columns.covariance))
