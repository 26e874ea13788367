"""Fit PPCA by independent routes, and see whether they agree."""

import time

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles

from ppca_tfp.arguments import check_count
from ppca_tfp.data import frames
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.typing import Seed, TableLike


def cross_check(
    X: TableLike,
    n_components: int,
    *,
    scale: bool = False,
    random_state: Seed = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Fit PPCA in closed form (if there are no gaps), by EM and by VI, and compare the fits.

    On a complete table EM starts at random, since its usual start is nearly the closed form. VI
    always does, so it owes nothing to the other fits.

    The columns are those of `compare_fits`, and `seconds`.
    """
    check_count("n_components", n_components, 1)
    is_complete = not np.isnan(frames.as_array(X)).any()
    models, seconds = {}, []
    for method in ("closed_form", "em", "vi") if is_complete else ("em", "vi"):
        init = "random" if is_complete or method == "vi" else "spectral"
        model = PPCA(
            n_components,
            method=method,
            init=init,
            scale=scale,
            random_state=random_state,
            progress=progress,
        )
        started = time.perf_counter()
        models[method] = model.fit(X)
        seconds.append(time.perf_counter() - started)
    return compare_fits(models, X).assign(seconds=seconds)


def compare_fits(models: dict[str, PPCA], X: TableLike) -> pd.DataFrame:
    """Tabulate fits of the same table, one a row.

    `log_likelihood` is in nats per observed cell, and `shortfall` is how far it lies below the
    best. `angle` is the largest, in degrees, between a fit's subspace and the best one's.
    `noise_variance` is in standardised units under `scale=True`.
    """
    n_observed = np.isfinite(frames.as_array(X)).sum()
    scores = {name: model.score_samples(X).sum() / n_observed for name, model in models.items()}
    best = max(scores, key=scores.__getitem__)
    rows = {
        name: {
            "log_likelihood": scores[name],
            "shortfall": scores[best] - scores[name],
            "noise_variance": np.mean(model.noise_variance_ / model.scale_**2),
            "angle": np.degrees(
                subspace_angles(model.components_.T, models[best].components_.T)[0]
            ),
            "n_iter": model.n_iter_,
            "converged": model.converged_,
        }
        for name, model in models.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
