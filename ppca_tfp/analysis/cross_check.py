"""Fit a linear model by independent routes, and see whether they agree."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles
from scipy.optimize import linear_sum_assignment

from ppca_tfp.analysis.unaided import UnaidedBayesianPCA, UnaidedFactorAnalysis, UnaidedICA
from ppca_tfp.arguments import check_choice, check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.linear.bayesian_pca import BayesianPCA
from ppca_tfp.linear.factor_analysis import FactorAnalysis
from ppca_tfp.linear.ica import ICA
from ppca_tfp.linear.model import LinearModel
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.typing import Seed, TableLike


@any_frame
def cross_check(
    X: TableLike,
    n_components: int,
    model: str = "PPCA",
    *,
    scale: bool = False,
    random_state: Seed = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Fit a model by each NumPy method that applies and by `tfp.vi`, and compare the fits.

    `model` is "PPCA", "BayesianPCA", "FactorAnalysis" or "ICA". VI takes no parameters from the
    other fits; for ICA it is told only which densities the sources have. For Bayesian PCA,
    `n_components` is the most, and each fit finds its own number.

    The columns are those of `compare_fits`, then `n_components` and `seconds`.
    """
    check_count("n_components", n_components, 1)
    check_choice("model", model, ("PPCA", "BayesianPCA", "FactorAnalysis", "ICA"))
    is_complete = not np.isnan(frames.as_array(X)).any()
    fits, seconds = {}, []
    for route in _routes(model, n_components, is_complete):
        route.set_params(scale=scale, random_state=random_state, progress=progress)
        started = time.perf_counter()
        fits[route.method] = route.fit(X)
        seconds.append(time.perf_counter() - started)
    ranks = [fit.n_components_ for fit in fits.values()]
    return compare_fits(fits, X).assign(n_components=ranks, seconds=seconds)


def _routes(model: str, rank: int, is_complete: bool) -> Iterator[Any]:
    """Yield an estimator for each method. Each must be fitted before the next is asked for."""
    if model == "PPCA":
        if is_complete:
            yield PPCA(rank, method="closed_form")
        # Without gaps, EM's usual start is nearly the closed form.
        yield PPCA(rank, method="em", init="random" if is_complete else "spectral")
        yield PPCA(rank, method="vi", init="random")
    elif model == "BayesianPCA":
        yield BayesianPCA(rank, method="em")
        yield BayesianPCA(rank, method="vb")
        yield UnaidedBayesianPCA(rank, method="vi")
    elif model == "FactorAnalysis":
        if is_complete:
            yield FactorAnalysis(rank, method="profile")
        yield FactorAnalysis(rank, method="em")
        yield UnaidedFactorAnalysis(rank, method="vi")
    else:
        propagated, variational = ICA(rank, method="ep"), UnaidedICA(rank, method="vi")
        yield propagated
        variational.families = propagated.source_densities_
        yield variational


def _largest_angle(first: LinearModel, second: LinearModel) -> float:
    """Return it in degrees: between subspaces, or for ICA between matched columns of A."""
    ours, theirs = (fit.loadings_ / fit.scale_[:, None] for fit in (first, second))
    if not (ours.any() and theirs.any()):
        return np.nan if ours.any() or theirs.any() else 0.0
    if not isinstance(first, ICA):
        return float(np.degrees(subspace_angles(ours, theirs)[0]))
    ours, theirs = (matrix / np.linalg.norm(matrix, axis=0) for matrix in (ours, theirs))
    angles = np.degrees(np.arccos(np.minimum(np.abs(ours.T @ theirs), 1)))
    return float(angles[linear_sum_assignment(angles)].max())


def compare_fits(models: Mapping[str, LinearModel], X: TableLike) -> pd.DataFrame:
    """Tabulate fits of the same table, one a row.

    `log_likelihood` is in nats per observed cell, and `shortfall` is how far it lies below the
    best. `angle` is the largest, in degrees, between a fit's subspace and the best one's, or for
    ICA between their matched columns of A. `noise_variance` is the mean over the columns, in
    standardised units if the model standardises them.
    """
    n_observed = np.isfinite(frames.as_array(plain_table(X))).sum()
    scores = {name: model.score_samples(X).sum() / n_observed for name, model in models.items()}
    best = max(scores, key=scores.__getitem__)
    rows = {
        name: {
            "log_likelihood": scores[name],
            "shortfall": scores[best] - scores[name],
            "noise_variance": np.mean(model.noise_variance_ / model.scale_**2),
            "angle": _largest_angle(model, models[best]),
            "n_iter": model.n_iter_,
            "converged": model.converged_,
        }
        for name, model in models.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
