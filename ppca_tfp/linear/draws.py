"""Draws of a linear model's parameters, or of a mixture of them, as ArviZ is given them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppca_tfp.base.posterior_model import Draws
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.linalg.eigen import facing
from ppca_tfp.typing import Array


def linear_draws(values: dict[str, Array], fitted: Density, scale: Array) -> Draws:
    """Label draws (C, S, ...) of the parameters of `fitted`, and turn each W to face its own.

    That is done on the columns divided by `scale` (D,), and only if z is Gaussian, since a rotation
    then changes nothing. Any spare columns of W are left out, but count in the likelihood.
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

    aligned, units = values["loadings"], scale[:, None]
    if fitted.prior is None:
        target = fitted.loadings if leading else fitted.loadings[0]
        aligned = facing(aligned / units, target / units) * units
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
