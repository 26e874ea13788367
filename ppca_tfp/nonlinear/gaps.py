"""Choose and fit the density model under which gaps are averaged out."""

from typing import Any

import numpy as np

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.calibration import EXACT
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linear.bayesian_pca import BayesianPCA
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.mixture.inner_models import inner_copy
from ppca_tfp.mixture.ppca import MixturePPCA
from ppca_tfp.mixture.samples import FEWEST_SAMPLED_ROWS, ROWS_PER_CENTRE
from ppca_tfp.selection.holdout import hide_cells
from ppca_tfp.typing import Array

_MOST_PATCHES, _PATCH_RANK = 8, 3
# Under this many rows, trying a mixture costs more than the rest of the fit.
_FEWEST_ROWS_FOR_A_MIXTURE = 100
# Further dimensions barely move a distance.
_MOST_COMPONENTS = 20


def check_density_model(model: object) -> None:
    """Require None, or a model that gives a mean and a standard deviation for each gap."""
    is_model = all(hasattr(model, call) for call in ("fit", "impute", "impute_std"))
    if model is not None and (isinstance(model, type) or not is_model):
        raise ValueError(
            "density_model must be None or a density model, such as PPCA(5), MixturePPCA() or "
            f"Imputer(); got {model!r}."
        )


def fit_density_model(
    given: DensityModel | None, data: Array, scale: bool, seed: int, progress: bool | None
) -> DensityModel:
    """Fit a copy of the given model to rows (N, D), or choose and fit one if it is None."""
    rng = np.random.default_rng(seed)
    if given is not None:
        return inner_copy(given, rng, progress).fit(data)
    n_rows, n_columns = data.shape
    if n_columns == 1:
        variance = float(np.nanvar(data)) or float(np.finfo(np.float32).tiny)
        return PPCA.from_parameters(np.nanmean(data, axis=0), [[0.0]], variance)
    shared: dict[str, Any] = {"scale": scale, "random_state": seed, "progress": progress}
    flat = BayesianPCA(min(_MOST_COMPONENTS, n_rows - 1, n_columns - 1), tol=ROUGH.tol, **shared)
    chosen: DensityModel = flat
    if n_rows >= _FEWEST_ROWS_FOR_A_MIXTURE:
        size = min(_MOST_PATCHES, n_rows // ROWS_PER_CENTRE), min(_PATCH_RANK, n_columns - 1)
        curved = MixturePPCA(*size, n_init=1, tol=ROUGH.tol, **shared)
        chosen = _better_imputer(flat, curved, data, rng)
    # An embedding reports no error bars, and on a small table the test would cost more than it.
    chosen.fit(data)._calibration_ = EXACT
    return chosen


def _better_imputer(
    flat: BayesianPCA, curved: MixturePPCA, data: Array, rng: np.random.Generator
) -> DensityModel:
    """Return the model that better predicts cells hidden from it, in a sample of the rows.

    Patches win where the rows curve or cluster, and one Gaussian where they fill many dimensions.
    """
    one_for_each_column = np.isnan(data).argmin(axis=0)
    sample = data[np.union1d(some_rows(len(data), FEWEST_SAMPLED_ROWS, rng), one_for_each_column)]
    (hidden,) = hide_cells(np.isnan(sample), np.isfinite(sample), 1, rng)
    training = np.where(hidden, np.nan, sample)
    guesses = {
        model: predict.impute(model.fit(training).density_, training) for model in (flat, curved)
    }
    return min(guesses, key=lambda m: np.square((guesses[m] - sample) / flat.scale_)[hidden].sum())
