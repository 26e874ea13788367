"""Distances between two tables: column by column, pair by pair, and as a classifier sees them."""

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from ppca_tfp.analysis.synthetic_check.tables import Tables, identities
from ppca_tfp.typing import Array

_N_FOLDS = 5
_MOST_CLASSIFIED_ROWS = 5000
_LEAF_ROWS = 20


def column_distance(first: Array, second: Array, is_category: bool) -> float:
    """Return the total variation distance of levels, or Kolmogorov and Smirnov's of numbers."""
    first, second = first[~np.isnan(first)], second[~np.isnan(second)]
    places = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    excess = np.bincount(
        places, np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    )
    return float(np.abs(excess).sum() / 2 if is_category else np.abs(excess.cumsum()).max())


def share_new(real: Array, other: Array, is_category: bool) -> float:
    """Return the share of values that are no level of the real column, or outside its range."""
    other = other[~np.isnan(other)]
    if is_category:
        return float(np.mean(~np.isin(other, real)))
    return float(np.mean((other < np.nanmin(real)) | (other > np.nanmax(real))))


def associations(tables: Tables) -> dict[str, Array]:
    """Return each table's association between columns, and its distance from the real one, (D, D).

    A number becomes its standardised ranks, and a level (indicator - share) / √share. The block C
    of covariances between two columns then has |C| / √min(degrees of freedom) equal to Spearman's
    |ρ|, the correlation ratio of the ranks, or Cramér's V. The distance is the same norm of the
    difference of two blocks, so it sees a swap of levels, which leaves V as it was.
    """
    covariances = {}
    for role in tables.cells:
        parts = [_scores(tables, role, place) for place in range(len(tables.names))]
        scores = np.hstack(parts)
        is_seen, scores = np.isfinite(scores).astype(float), np.nan_to_num(scores)
        covariances[role] = scores.T @ scores / np.maximum(is_seen.T @ is_seen, 1)
    widths = np.array([part.shape[1] for part in parts])
    starts, freedom = np.cumsum(widths) - widths, np.maximum(widths - 1, 1)

    def norm(covariance: Array) -> Array:
        squares = np.add.reduceat(np.add.reduceat(covariance**2, starts), starts, axis=1)
        return np.sqrt(squares / np.minimum.outer(freedom, freedom))

    are_numbers = np.outer(~tables.is_category, ~tables.is_category)
    found = {
        role: np.where(are_numbers, covariances[role][np.ix_(starts, starts)], norm(own))
        for role, own in covariances.items()
        if role != "unseen"
    }
    found["distance"] = norm(covariances["synthetic"] - covariances["real"])
    if "unseen" in covariances:
        found["unseen_distance"] = norm(covariances["unseen"] - covariances["real"])
    return found


def detection_auc(tables: Tables, rng: np.random.Generator) -> float:
    """Return the cross-validated AUC of boosted trees that tell synthetic rows from real ones."""
    sides = [tables.coarse("unseen" if "unseen" in tables.cells else "real")]
    sides.append(tables.coarse("synthetic"))
    n_rows = min(*map(len, sides), _MOST_CLASSIFIED_ROWS)
    real, synthetic = (side[rng.choice(len(side), n_rows, replace=False)] for side in sides)
    # Otherwise a table that was drawn without gaps would be known by that alone.
    synthetic[np.isnan(rng.permutation(real)) & ~np.isnan(sides[1]).any(axis=0)] = np.nan
    cells, is_synthetic = np.vstack([real, synthetic]), np.repeat([False, True], n_rows)
    folds = _folds(cells, rng)
    scores, weights = [], []
    for is_held in folds == np.arange(_N_FOLDS)[:, None]:
        truth = is_synthetic[is_held]
        if 0 < truth.sum() < min(len(truth), n_rows) and (~truth).sum() < n_rows:
            is_known = ~np.isnan(cells[~is_held]).all(axis=0)
            trees = HistGradientBoostingClassifier(
                min_samples_leaf=min(_LEAF_ROWS, n_rows // _N_FOLDS),
                categorical_features=tables.is_category[is_known],
                early_stopping=False,
                random_state=0,
            )
            # On so few rows, OpenMP's threads wait for each other longer than they work.
            with threadpool_limits(1, "openmp"):
                trees.fit(cells[~is_held][:, is_known], is_synthetic[~is_held])
                guesses = trees.decision_function(cells[is_held][:, is_known])
            scores.append(roc_auc_score(truth, guesses))
            weights.append(truth.sum() * (~truth).sum())
    return float(np.average(scores, weights=weights)) if scores else np.nan


def _scores(tables: Tables, role: str, place: int) -> Array:
    if tables.is_category[place]:
        values = tables.indicators(role, place)
        variance = np.nanmean(values, axis=0)
    else:
        values = rankdata(tables.cells[role][:, [place]], axis=0, nan_policy="omit")
        variance = np.nanvar(values, axis=0)
    return (values - np.nanmean(values, axis=0)) / np.sqrt(np.where(variance > 0, variance, 1))


def _folds(cells: Array, rng: np.random.Generator) -> np.ndarray:
    """Keep a row with its duplicates, or the trees would be judged on rows that they remember.

    A row common enough to fill a leaf is a feature of the distribution, and is split like others.
    """
    same = identities(cells)
    is_common = np.bincount(same)[same] >= min(_LEAF_ROWS, len(cells) // _N_FOLDS)
    groups = np.unique(np.where(is_common, -1 - np.arange(len(cells)), same), return_inverse=True)[
        1
    ]
    return rng.permutation(groups.max() + 1)[groups] % _N_FOLDS
