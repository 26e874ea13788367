"""Draws of a linear model's parameters, or of a mixture of them, and their alignment."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ppca_tfp.base.posterior_model import Draws
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.linalg.eigen import facing
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Sampled:
    """A sampled posterior, in working units.

    Attributes
    ----------
    density : the mean of the aligned draws, on the directions that stand out, with the covariance
        that would remain if z were known.
    spread : the same with the aligned draws' whole covariance.
    draws : "loadings" (S, C, D, M₀), "mean" (S, C, D) and any "noise_variance", (S, C) or
        (S, C, D), as sampled.
    diagnostics : "mean", "std", "r_hat" and "effective_size" of what the likelihood identifies.
    n_divergences : how many of the draws' paths diverged.
    """

    density: Density
    spread: Density
    draws: dict[str, Array]
    diagnostics: pd.DataFrame
    n_divergences: int


def matching(columns: Array, target: Array) -> Array:
    """Reorder and sign each draw of columns (..., D, M) to come nearest to `target` (D, M)."""
    agreement, matched = target.T @ columns, np.empty_like(columns)
    for draw in np.ndindex(columns.shape[:-2]):
        pairs = linear_sum_assignment(np.abs(agreement[draw]), maximize=True)
        matched[draw] = columns[draw][:, pairs[1]] * np.copysign(1, agreement[draw][pairs])
    return matched


def linear_draws(values: dict[str, Array], fitted: Density, scale: Array) -> Draws:
    """Label draws (C, S, ...) of the parameters of `fitted`, and turn each W to face its own.

    That is done on the columns divided by `scale` (D,). Unless z is Gaussian, they are only
    reordered and signed. Any spare columns of W are left out, but count in the likelihood.
    """
    n_clusters, n_columns, _ = fitted.loadings.shape
    leading = ["cluster"] if n_clusters > 1 else []

    def density_at(place: Any) -> Density:
        drawn = {name: part[place] for name, part in values.items()}
        noise = np.reshape(drawn.get("noise_variance", fitted.noise), (n_clusters, -1))
        return replace(
            fitted,
            weights=drawn.get("weights", fitted.weights),
            means=drawn["mean"].reshape(n_clusters, n_columns),
            loadings=drawn["loadings"] if leading else drawn["loadings"][None],
            noise=noise * np.ones(n_columns),
            uncertainty=None,
        )

    align, units = facing if fitted.prior is None else matching, scale[:, None]
    target = fitted.loadings if leading else fitted.loadings[0]
    aligned = align(values["loadings"] / units, target / units) * units
    axes = {
        "loadings": [*leading, "column", "component"],
        "mean": [*leading, "column"],
        "noise_variance": [*leading, "column"],
        "precision": ["component"],
        "weights": leading,
    }
    shown = {name: part for name, part in (values | {"loadings": aligned}).items() if part.size}
    return Draws(
        shown,
        {name: axes[name][: part.ndim - 2] for name, part in shown.items()},
        lambda place, data: predict.log_density(density_at(place), data),
        lambda place, n_rows, rng: sampling.sample(density_at(place), n_rows, rng),
    )


def surrogate_values(surrogate: Any, n_draws: int, rng: np.random.Generator) -> dict[str, Array]:
    """Draw one chain (1, S, ...) from each of a surrogate's independent factors but the rows'."""
    from ppca_tfp.inference.tensorflow import new_seed

    return {
        name: factor.sample(n_draws, seed=new_seed(rng)).numpy()[None]
        for name, factor in surrogate.model.items()
        if name != "latent"
    }
