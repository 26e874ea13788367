"""The tables by which a PCA's axes are read, as defined by Lebart, Morineau and Piron."""

from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.base.report import Tables
from ppca_tfp.data.rows import as_rows
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.typing import Array, TableLike


def completed_variances(density: Density, table: Table) -> Array:
    """Return the variance (D,) that each column is expected to have if its gaps were known.

    The observed cells alone can vary far less, as when the extreme rows have the gaps. A gap adds
    E[(cᵀu)²] + σ² to the sum of squares, for u = (z, 1) and c = (w, μ). All is in working units.
    """
    sums, coefficients = expected_statistics(density, table), density.stacked_coefficients[:, 0]
    unseen = small.unpack(sums.latent - sums.gram[:, 0])
    squares = sums.squares[0] + np.einsum("id,dij,jd->d", coefficients, unseen, coefficients)
    squares += unseen[:, -1, -1] * density.noise[0]
    return np.where(table.variance > 0, squares / sums.cluster_sizes - density.means[0] ** 2, 0)


def row_tables(pca: Any, X: TableLike) -> Tables:
    """Return the rows' coordinates, contributions in per cent, and squared cosines, each (N, M).

    A row's squared cosine is the share of its squared distance from the mean that lies along an
    axis. With gaps that distance is the expected one, so a row of guesses does not seem well shown.
    """
    data, coordinates = pca._new_source(X), np.asarray(pca.transform(X))
    squares, distances = (coordinates * pca._unit_lengths()) ** 2, np.empty(len(coordinates))
    for rows in row_slices(0, *data.shape):
        cells = as_rows(data)[rows]
        offsets = predict.impute(pca.density_, cells) - pca.mean_
        spread = predict.impute_std(pca.density_, cells)
        distances[rows] = (offsets**2 + spread**2) @ pca.scale_**-2.0
    found = {
        "row_coordinates": coordinates,
        "row_contributions": 100 * _ratio(squares, squares.sum(axis=0)),
        "row_squared_cosines": _ratio(squares, distances[:, None]),
    }
    index = X.index if isinstance(X, pd.DataFrame) else None
    return {name: pd.DataFrame(part, index, pca._component_names) for name, part in found.items()}


def supplementary_tables(coordinates: pd.DataFrame, columns: Any, has_index: bool) -> Tables:
    """Relate columns that took no part in the fit to the rows' `coordinates` (N, M).

    Each uses the rows where it is observed. A number gets its correlations. A level gets its rows'
    centroid, and a test value: how many standard errors that is from the centroid of as many rows
    picked at random.
    """
    frame = pd.DataFrame(columns)
    if len(frame) != len(coordinates):
        raise ValueError(
            f"supplementary needs a row for each of the {len(coordinates):,} in X; got "
            f"{len(frame):,}."
        )
    is_labelled = has_index and isinstance(columns, pd.Series | pd.DataFrame)
    if is_labelled and not frame.index.equals(coordinates.index):
        raise ValueError("supplementary must have the index of X, in the same order.")
    points = coordinates.reset_index(drop=True)
    correlations, centroids, test_values = {}, {}, {}
    for name, column in frame.reset_index(drop=True).infer_objects().items():
        seen, values = points[column.notna()], column.dropna()
        if column.dtype.kind in "fiu":
            with np.errstate(invalid="ignore", divide="ignore"):
                correlations[name] = seen.corrwith(values.astype(np.float64))
            continue
        groups = seen.groupby(values, observed=True)
        centroids[name], sizes = groups.mean(), groups.size()
        errors = np.sqrt(np.outer(1 / sizes - 1 / max(len(seen), 1), seen.var()))
        test_values[name] = (centroids[name] - seen.mean()) / np.where(errors > 0, errors, np.nan)
    tables = {"supplementary_correlations": pd.DataFrame(correlations).T} if correlations else {}
    for name, parts in ("centroids", centroids), ("test_values", test_values):
        if parts:
            tables[f"supplementary_{name}"] = pd.concat(parts, names=["column", "level"])
    return tables


def _ratio(parts: Array, wholes: Array) -> Array:
    return parts / np.where(wholes > 0, wholes, np.inf)
