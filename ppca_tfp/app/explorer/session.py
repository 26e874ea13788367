"""All that the explorer knows and shows, as one value, with no user interface in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ppca_tfp.app.explorer.arguments import starting_arguments
from ppca_tfp.app.explorer.catalogue import Catalogue, TableFile
from ppca_tfp.app.explorer.fitted_map import Map, fit_map
from ppca_tfp.io import unique_names
from ppca_tfp.plots.colours import GREY, PALETTE, Colouring, by_amount, by_class, colouring_of
from ppca_tfp.typing import Array, Indices

CLUSTER, MODEL_CLUSTER = "cluster", "model_cluster"
DENSITY, MISSING, PLAIN = "density", "missing", "plain"
_COLUMN = "column:"

Camera = tuple[float, ...]


class Status(NamedTuple):
    """The message line. `remedies` are reading options, any one of which answers the fault."""

    text: str = ""
    is_fault: bool = False
    remedies: tuple[str, ...] = ()


class Download(NamedTuple):
    """A file for the browser to save."""

    name: str
    content: bytes


@dataclass(frozen=True, eq=False)
class Session:
    """A table, the form, the map, and how the map is being looked at.

    Attributes
    ----------
    file, options : the last file chosen, even if it could not be read, and what is typed for it.
    ticked, model, arguments, scale : the next fit. `arguments` holds those that were typed.
    is_unfolded : whether the form shows its rarer arguments.
    selected, nodes : the positions of the selected rows, and of any nodes that picked them.
    colour : a key of `colourings`.
    axes : the coordinates that are drawn across and up.
    camera : a flat map's edges or the sphere's rotation; empty until it is moved.
    extension : the format of downloaded tables.
    download : a file that is made, until a tab takes it.
    """

    catalogue: Catalogue = field(default_factory=lambda: Catalogue(pd.DataFrame()))
    file: TableFile | None = None
    options: str = ""
    ticked: tuple[str, ...] = ()
    model: str = "GTM"
    arguments: Mapping[str, str] = field(default_factory=dict)
    scale: bool = True
    is_unfolded: bool = False
    map: Map | None = None
    clustering: Any = None
    threshold: float = 0.0
    selected: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    nodes: tuple[int, ...] = ()
    colour: str = ""
    axes: tuple[int, int] = (0, 1)
    camera: Camera = ()
    extension: str = "csv"
    download: Download | None = None
    status: Status = Status()  # noqa: RUF009
    is_busy: bool = False

    @property
    def table(self) -> pd.DataFrame:
        """Every column of the open table."""
        return self.catalogue.table

    def changes_since(self, earlier: "Session | None") -> set[str]:
        """Return the names of the attributes that have been replaced; all, if there is none."""
        names = {attribute.name for attribute in fields(self)}
        return {n for n in names if earlier is None or getattr(self, n) is not getattr(earlier, n)}

    def with_table(self, catalogue: Catalogue) -> "Session":
        """Start again with another table. Only what is listed here outlives the last one."""
        kept = "file", "options", "model", "is_unfolded", "extension", "download"
        return Session(
            catalogue,
            ticked=tuple(catalogue.measurements),
            **{name: getattr(self, name) for name in kept},
        )

    def with_map(self, fitted: Map) -> Self:
        """Take a new map. The selection stays, and so does the colouring if this map has it."""
        axes = 0, min(1, len(fitted.axis_names) - 1)
        new = replace(self, map=fitted, clustering=None, nodes=(), axes=axes, camera=())
        is_offered = new.colour in new.colourings()
        return new if is_offered else replace(new, colour=new.first_colouring())

    def with_clustering(self, clustering: Any) -> Self:
        """Take a fitted `NegentropyClustering` of the map, cut at its own threshold."""
        return replace(self, clustering=clustering, threshold=clustering.threshold_)

    def with_selection(self, rows: Indices, nodes: tuple[int, ...] = ()) -> Self:
        """Select the rows at these positions."""
        return replace(self, selected=np.unique(rows).astype(np.intp), nodes=nodes)

    def fit(self) -> Map:
        """Make the map that the form describes."""
        typed = starting_arguments(self.model) | dict(self.arguments)
        table = self.table[list(self.ticked)]
        return fit_map(table, self.model, typed, self.scale, self.catalogue.qualifiers)

    def require_map(self) -> Map:
        """Return the map, if there is one."""
        if self.map is None:
            raise ValueError("Nothing is fitted yet. Choose a model in the page, and press Fit.")
        return self.map

    def clusters(self) -> Indices:
        """Return each row's cluster at the current threshold, (N,)."""
        return self.clustering.cut(self.threshold)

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

    def _label_columns(self) -> list[str]:
        return self.table.columns.difference(self.require_map().data.columns, sort=False).tolist()
