"""The density under which gaps are averaged out."""

import numpy as np
from sklearn.base import clone

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.typing import Array


def check_density(density: object) -> None:
    """Require None, or a model that gives a mean and a standard deviation for each gap."""
    is_model = all(hasattr(density, call) for call in ("fit", "impute", "impute_std"))
    if density is not None and (isinstance(density, type) or not is_model):
        raise ValueError(
            "density must be None or a density model, such as PPCA(5), MixturePPCA() or "
            f"Imputer(); got {density!r}."
        )


def fit_density(
    density: DensityModel | None, data: Array, scale: bool, seed: int, progress: bool | None
) -> DensityModel:
    """Fit a copy of `density` to rows (N, D), or the default model if it is None."""
    if density is not None:
        model = clone(density)
        if model.random_state is None:
            model.random_state = seed
        return model.fit(data)
    if data.shape[1] == 1:
        variance = float(np.nanvar(data)) or float(np.finfo(np.float32).tiny)
        return PPCA.from_parameters(np.nanmean(data, axis=0), [[0.0]], variance)
    return PPCA(scale=scale, random_state=seed, progress=progress).fit(data)
