"""The density under which gaps are averaged out."""

import numpy as np
from sklearn.base import clone

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear.dimension import choose_rank
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.mixture.ppca import MixturePPCA
from ppca_tfp.typing import Array

_FEWEST_ROWS_FOR_A_MIXTURE = 100
_MOST_PATCHES, _ROWS_A_PATCH, _PATCH_RANK = 8, 20, 3
_HIDDEN_SHARE = 0.1
# Further dimensions barely move a distance, and each costs more than the last.
_MOST_COMPONENTS = 20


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
    """Fit a copy of `density` to rows (N, D), or choose and fit a model if it is None."""
    if density is not None:
        model = clone(density)
        if model.random_state is None:
            model.random_state = seed
        return model.fit(data)
    if data.shape[1] == 1:
        variance = float(np.nanvar(data)) or float(np.finfo(np.float32).tiny)
        return PPCA.from_parameters(np.nanmean(data, axis=0), [[0.0]], variance)
    rng = np.random.default_rng(seed)
    flat = PPCA(scale=scale, random_state=seed, progress=progress)
    if len(data) < _FEWEST_ROWS_FOR_A_MIXTURE:
        return _fit_flat(flat, data, rng)
    curved = MixturePPCA(
        min(_MOST_PATCHES, len(data) // _ROWS_A_PATCH),
        min(_PATCH_RANK, data.shape[1] - 1),
        n_init=1,
        tol=1e-3,
        scale=scale,
        random_state=seed,
        progress=progress,
    )
    return _better_imputer(flat, curved, data, rng).fit(data)


def _fit_flat(flat: PPCA, data: Array, rng: np.random.Generator) -> PPCA:
    rank = choose_rank(Table(data, flat.scale), rng, Controls(), _MOST_COMPONENTS)
    return flat.set_params(n_components=rank).fit(data)


def _better_imputer(
    flat: PPCA, curved: MixturePPCA, data: Array, rng: np.random.Generator
) -> DensityModel:
    """Return the model that better predicts cells hidden from it.

    Patches win where the rows curve or cluster, and one Gaussian where they fill many dimensions.
    """
    observed = ~np.isnan(data)
    hidden = observed & (rng.random(data.shape, np.float32) < _HIDDEN_SHARE)
    hidden &= (observed & ~hidden).sum(axis=0) >= 2
    training = np.where(hidden, np.nan, data)
    _fit_flat(flat, training, rng)
    curved.fit(training)

    def error(model: DensityModel) -> float:
        return float(np.square(((model.impute(training) - data) / flat.scale_)[hidden]).sum())

    return min(flat, curved, key=error)
