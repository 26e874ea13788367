"""What one tab of the explorer knows and can do, with no user interface in it."""

from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.app.explorer.catalogue import Catalogue, TableFile
from ppca_tfp.app.explorer.fitted_map import Map
from ppca_tfp.io import unique_names
from ppca_tfp.plots.colours import GREY, PALETTE, Colouring, by_amount, by_class, colouring_of
from ppca_tfp.typing import Array, Indices

CLUSTER, MODEL_CLUSTER = "cluster", "model_cluster"
DENSITY, MISSING, PLAIN = "density", "missing", "plain"
_COLUMN = "column:"


class Session:
    """A table, its map, the map's clusters and the selected rows.

    `file` is the last one that was chosen, even if it could not be read, and `options` say how to
    read it. Attributes are replaced and never changed in place, so a shallow copy is a snapshot.
    """

    def __init__(
        self, catalogue: Catalogue | None = None, file: TableFile | None = None, options: str = ""
    ) -> None:
        self.file, self.options = file, options
        self.open(catalogue or Catalogue(pd.DataFrame()))

    @property
    def table(self) -> pd.DataFrame:
        """Every column of the open table."""
        return self.catalogue.table

    def open(self, catalogue: Catalogue) -> None:
        """Start again with another table."""
        self.catalogue = catalogue
        self.selected: Indices = np.empty(0, np.intp)
        self.adopt(None)

    def adopt(self, fitted: Map | None) -> None:
        """Take a new map of the open table. The selection stays, to be seen on the new map."""
        self.map = fitted
        self.clustering: Any = None
        self.threshold = 0.0

    def require_map(self) -> Map:
        """Return the map, if there is one."""
        if self.map is None:
            raise ValueError("Nothing is fitted yet. Choose a model in the page, and press Fit.")
        return self.map

    def adopt_clustering(self, clustering: Any) -> None:
        """Take a fitted `NegentropyClustering` of the map, cut at its own threshold."""
        self.clustering, self.threshold = clustering, clustering.threshold_

    def clusters(self) -> Indices:
        """Return each row's cluster at the current threshold, (N,)."""
        return self.clustering.cut(self.threshold)

    def select(self, rows: Indices) -> None:
        """Select the rows at these positions."""
        self.selected = np.unique(rows).astype(np.intp)

    def colourings(self) -> dict[str, str]:
        """Return the keys that `colouring` takes, each with a label; columns of labels first."""
        fitted = self.require_map()
        options = {PLAIN: "nothing", MISSING: "share of missing cells"}
        if fitted.log_density is not None:
            options[DENSITY] = "log density per observed cell"
        if fitted.group_of_row is not None and fitted.nodes is None:
            options[MODEL_CLUSTER] = f"cluster of the {fitted.name}"
        if self.clustering is not None:
            options[CLUSTER] = "negentropy cluster"
        options |= {_COLUMN + name: f"label: {name}" for name in self._label_columns()}
        return options | {_COLUMN + name: f"column: {name}" for name in fitted.data.columns}

    def first_colouring(self) -> str:
        """Choose the model's own clusters, or a column of a few labels, or the density."""
        options = self.colourings()
        if MODEL_CLUSTER in options:
            return MODEL_CLUSTER
        for name in self._label_columns():
            colouring = colouring_of(self.table[name])
            named = [entry for entry in colouring.entries if entry.colour != GREY]
            if 1 < len(named) < min(len(self.table), len(PALETTE)):
                return _COLUMN + name
        return DENSITY if DENSITY in options else PLAIN

    def colouring(self, key: str) -> Colouring:
        """Return each row's colour, for one of the keys of `colourings`."""
        fitted = self.require_map()
        if key.startswith(_COLUMN):
            return colouring_of(self.table[key.removeprefix(_COLUMN)])
        if key == MISSING:
            shares = fitted.data.isna().to_numpy().mean(axis=1)
            return by_amount(shares, span=(0, shares.max() or 1))
        if key == DENSITY:
            return by_amount(np.asarray(fitted.log_density))
        if key == PLAIN:
            return by_class(pd.Series("all rows", self.table.index, "category"))
        labels = self.clusters() if key == CLUSTER else fitted.group_of_row
        return by_class(pd.Series(labels))

    def profile(self, rows: Indices | slice, columns: slice = slice(None)) -> Array:
        """Return the 10%, 50% and 90% points (3, D) of these rows' observed cells, standardised."""
        cells = self.require_map().standardised[rows, columns]
        quantiles = np.full((3, cells.shape[1]), np.nan)
        is_seen = ~np.isnan(cells).all(axis=0)
        if is_seen.any():
            quantiles[:, is_seen] = np.nanquantile(cells[:, is_seen], [0.1, 0.5, 0.9], axis=0)
        return quantiles

    def selection(self) -> pd.DataFrame:
        """Return the selected rows, with every column."""
        return self.table.iloc[self.selected]

    def coordinates(self) -> pd.DataFrame:
        """Return the columns that were not modelled, and then what the map says of each row."""
        fitted = self.require_map()
        results: dict[str, Any] = dict(zip(fitted.axis_names, fitted.coordinates.T, strict=True))
        if fitted.group_of_row is not None:
            results[MODEL_CLUSTER if fitted.nodes is None else "node"] = fitted.group_of_row
        if self.clustering is not None:
            results[CLUSTER] = self.clusters()
        if fitted.log_density is not None:
            results["log_density_per_cell"] = fitted.log_density
        labels = self.table[self._label_columns()]
        names = unique_names([*labels.columns, *results])[labels.shape[1] :]
        found = pd.DataFrame(results, labels.index).set_axis(names, axis=1)
        return pd.concat([labels, found], axis=1)

    def filled(self) -> pd.DataFrame:
        """Return the table, with the model's estimate in each gap of the modelled columns."""
        fitted = self.require_map()
        gappy = fitted.data.columns[fitted.data.isna().any()]
        fills = self.catalogue.qualifiers.restored(fitted.model.impute(fitted.X)[gappy])
        seen = self.table[gappy].to_numpy(np.float64, na_value=np.nan)
        parts = [self.table.drop(columns=gappy), fills.where(np.isnan(seen), seen)]
        return pd.concat(parts, axis=1)[self.table.columns]

    def _label_columns(self) -> list[str]:
        return self.table.columns.difference(self.require_map().data.columns, sort=False).tolist()
