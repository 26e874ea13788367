"""Any model of the registry as a map: a place for every row, and perhaps nodes and clusters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from ppca_tfp.app.commands.models import build_model, checked
from ppca_tfp.app.options import parse_value
from ppca_tfp.base.registry import model_class
from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.io import Qualifiers
from ppca_tfp.plots.maps import spread
from ppca_tfp.typing import Array, Indices, TableLike


@dataclass(frozen=True)
class Map:
    """A fitted model, with what is needed to draw the rows that it was fitted to.

    Attributes
    ----------
    scale : whether the columns were standardised.
    X : the modelled columns, (N, D), as the model took them: a DataFrame, perhaps measured.
    coordinates : each row's place, (N, M); unit vectors on a sphere.
    is_borrowed : the model has no coordinates of its own, so these are two principal components,
        or the columns themselves if there are no more than two.
    nodes : the places of a topographic map's nodes, (K, M).
    group_of_row : each row's node, or its cluster under a mixture, (N,).
    log_density : each row's log density per observed cell, in standardised units, (N,).
    """

    model: Any
    scale: bool
    X: TableLike
    coordinates: Array
    is_borrowed: bool
    nodes: Array | None
    group_of_row: Indices | None
    log_density: Array | None

    @property
    def data(self) -> pd.DataFrame:
        """The modelled cells, (N, D), with NaN in the gaps."""
        return plain_table(self.X)

    @property
    def name(self) -> str:
        """The model's name in the registry."""
        return type(self.model).__name__

    @property
    def is_sphere(self) -> bool:
        """Whether the rows lie on the unit sphere."""
        return self.name == "SphericalPPS"

    @property
    def axis_names(self) -> list[str]:
        """A name for each coordinate."""
        if self.is_borrowed and self.data.shape[1] <= 2:
            return [f"column {axis + 1}" for axis in range(self.data.shape[1])]
        stem = "pc" if self.is_borrowed else "z"
        return [f"{stem}{axis + 1}" for axis in range(self.coordinates.shape[1])]

    @property
    def description(self) -> str:
        """A sentence or two on the fit."""
        n_rows, n_columns = self.data.shape
        missing = self.data.isna().to_numpy().mean()
        text = f"Fitted {self.name} to {n_rows:,} rows of {n_columns:,} columns"
        text += f", with {missing:.1%} of the cells missing." if missing else "."
        is_by_pca = self.is_borrowed and n_columns > 2
        return text + " The rows are drawn by their principal components." * is_by_pca

    @cached_property
    def standardised(self) -> Array:
        """The modelled cells, (N, D), in standard deviations from their column's mean."""
        cells = self.data.to_numpy()
        return (cells - np.nanmean(cells, axis=0)) / _deviations(cells)

    def fit_clustering(self) -> Any:
        """Merge the model's own nodes or clusters by negentropy; failing those, a SOM's."""
        base = None if self.group_of_row is None else FrozenEstimator(self.model)
        clustering = model_class("NegentropyClustering")
        return clustering(base, scale=self.scale, random_state=0).fit(_plain(self.model, self.X))

    def rows_of(self, nodes: list[int]) -> Indices:
        """Return the positions of the rows that belong to any of these nodes."""
        return np.flatnonzero(np.isin(np.asarray(self.group_of_row), nodes))

    def spread_coordinates(self) -> Array:
        """Return places to draw, (N, M): rows that sit on a node are scattered round it."""
        if self.nodes is None:
            return self.coordinates
        return spread(self.coordinates, self.nodes, self.is_sphere)


def fit_map(
    table: pd.DataFrame,
    name: str,
    arguments: Mapping[str, str],
    scale: bool,
    qualifiers: Qualifiers | None = None,
) -> Map:
    """Fit the named model to every column of `table`. Blank arguments keep their defaults."""
    if table.columns.empty:
        raise ValueError("No column is ticked.")
    data = (qualifiers or Qualifiers()).modelled(frames.like(table, frames.as_array(table)))
    values = {key: parse_value(text.strip()) for key, text in arguments.items() if text.strip()}
    if "scale" in signature(model_class(name)).parameters:
        values["scale"] = scale
    model = build_model(name, values, seed=0)
    checked(model, data)
    # A clusterer's `transform` gives distances or local coordinates, and the imputer's a table.
    is_borrowed = "n_clusters" in model.get_params() or name == "Imputer"
    if is_borrowed:
        coordinates = _principal_plane(_plain(model.fit(data), data), scale)
    else:
        coordinates = model.fit_transform(data)
    if not coordinates.shape[1]:
        raise ValueError(f"{name} finds nothing but noise in these columns, so there is no map.")
    return Map(
        model,
        scale,
        data,
        np.asarray(coordinates),
        is_borrowed,
        nodes=getattr(model, "nodes_", None),
        group_of_row=np.asarray(model.predict(data)) if hasattr(model, "predict") else None,
        log_density=_density_per_cell(model, data) if hasattr(model, "score_samples") else None,
    )


def _plain(model: Any, X: TableLike) -> pd.DataFrame:
    """Return the rows for a step that cannot use limits: as gaps, those cells would mislead it."""
    return model.impute(X) if isinstance(X, Measured) else X


def _principal_plane(data: pd.DataFrame, scale: bool) -> Array:
    if data.shape[1] <= 2:
        return data.fillna(data.mean()).to_numpy()
    pca = model_class("PCA")(min(2, len(data) - 1), scale=scale, random_state=0)
    return pca.fit_transform(data)


def _deviations(cells: Array) -> Array:
    """Return each column's standard deviation, (D,), or 1 if it is constant."""
    is_constant = np.nanmin(cells, axis=0) == np.nanmax(cells, axis=0)
    return np.where(is_constant, 1, np.nanstd(cells, axis=0))


def _density_per_cell(model: Any, X: TableLike) -> Array:
    """Make rows comparable: a plain log density mostly tells which cells a row has, (N,)."""
    data = plain_table(X)
    is_observed = data.notna().to_numpy()
    standardised = model.score_samples(X) + is_observed @ np.log(_deviations(data.to_numpy()))
    # A cell beyond a limit adds a probability, which has no unit.
    counts = np.isfinite(X.readings().values if isinstance(X, Measured) else data.to_numpy()).sum(1)
    return standardised / np.where(counts > 0, counts, np.nan)
