"""Reading a user's table under discrete likelihoods, and learning their `Coding` from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppca_tfp.base.likelihood_argument import DISCRETE
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames, sources
from ppca_tfp.data.labels import Labels
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.rows import some_rows
from ppca_tfp.data.schema import holds_words
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.likelihoods.bernoulli import Bernoulli
from ppca_tfp.likelihoods.categorical import Categorical
from ppca_tfp.likelihoods.coding import Coding, with_codes
from ppca_tfp.likelihoods.column import Column
from ppca_tfp.likelihoods.ordinal import Ordinal
from ppca_tfp.likelihoods.poisson import Poisson
from ppca_tfp.typing import Array, TableLike

#: Each level of a categorical column costs as much as a column, and needs rows to learn from.
MOST_LEVELS = 100

# A column with more levels than this, most of them in one row each, holds names and not groups.
_MOST_LONE_LEVELS = 5
_ROWS_FOR_TREES = 5000


def find_labels(X: TableLike, likelihoods: Sequence[str]) -> list[Labels | None]:
    """Return the labels of each column that has levels and does not hold plain numbers."""
    table, found = plain_table(X), list[Labels | None]([None] * len(likelihoods))
    if isinstance(table, list | tuple | np.ndarray) and np.asarray(table).dtype.kind in "OU":
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame):
        return found
    for place, (name, dtype) in enumerate(zip(likelihoods, table.dtypes.tolist(), strict=True)):
        if name not in ("bernoulli", "ordinal", "categorical") or dtype.kind not in "OU":
            continue
        column = table.iloc[:, place]
        is_category = isinstance(dtype, pd.CategoricalDtype)
        if name == "ordinal" and not is_category and not holds_words(column):
            continue
        labels = found[place] = Labels.of(column)
        has_words = any(isinstance(level, str) for level in labels.names)
        if name == "ordinal" and labels.kind != "ordered" and has_words and len(labels.names) > 2:
            raise ValueError(
                f"Column {column.name!r} is to be ordinal, but its levels have no order. Give "
                "them one with pandas.Categorical(column, categories=[...], ordered=True)."
            )
        if name == "ordinal" and labels.kind == "category" and not has_words:
            found[place] = labels._replace(names=sorted(labels.names))
    return found


def read_cells(X: TableLike, labels: Sequence[Labels | None]) -> PartlyKnown:
    """Return a table's cells, with codes for labels, leaving them on disk or a cluster if so."""
    coded = with_codes(X, labels)
    if isinstance(coded, Measured):
        return coded.rows()
    cells = frames.as_array(coded) if isinstance(coded, ObservedCells) else sources.as_source(coded)
    return PartlyKnown(cells, Readings, cells.shape[1])


def learn_coding(
    cells: PartlyKnown,
    likelihoods: Sequence[str],
    labels: list[Labels | None],
    weights: Array | None,
    names: Sequence[Any],
) -> Coding:
    """Learn each column's levels or rates from its cells. `names` are for errors."""
    weights = np.ones(len(cells)) if weights is None else weights
    tallies = _tally(cells, likelihoods, weights)
    if empty := [names[place] for place, tally in tallies.items() if not tally.size]:
        raise frames.empty_columns(empty)
    unordered = {d: tally for d, tally in tallies.items() if likelihoods[d] == "categorical"}
    for place, (_, counts) in unordered.items():
        _check_levels(names[place], counts, np.count_nonzero(weights) / weights.sum())
    centres = _level_centres(cells, {d: tally[0] for d, tally in unordered.items()}, weights)
    columns: list[Column | None] = [None] * len(likelihoods)
    for place, (values, counts) in tallies.items():
        name, own = likelihoods[place], labels[place]
        if name == "poisson":
            columns[place] = Poisson.of(values, counts)
        elif name == "categorical":
            columns[place] = Categorical.of(values, counts, centres[place])
        else:
            is_flag = name == "bernoulli" and np.isin(values, (0, 1)).all()
            possible = np.arange(len(own.names) if own else 2 * is_flag, dtype=np.float64)
            values, counts = _added([values, possible], [counts, 0 * possible], keep_empty=True)
            columns[place] = (Ordinal if name == "ordinal" else Bernoulli.of)(values, counts)
    return Coding(columns, labels)


def underlying_rows(X: TableLike, cells: PartlyKnown, coding: Coding) -> PartlyKnown:
    """Check the `cells` of the table `X`, and return what they say of the underlying values."""
    unseen = []
    for rows in cells.slices(cells.shape[1]):
        block = cells.readings(rows)
        by_column, is_measured = np.ascontiguousarray(block.seen.T), block.is_uncertain
        for place, column, _ in coding.discrete():
            is_bad, fault = column.faults(by_column[place])
            if is_bad.any():
                cell = _quoted(X, rows.start + is_bad.argmax(), place, cells, coding)
                raise ValueError(f"{cell}, {fault}.")
            if is_measured[:, place].any():
                row = rows.start + is_measured[:, place].argmax()
                raise ValueError(
                    f"{frames.cell_name(plain_table(X), row, place)} has a limit or an error, "
                    "which only a continuous column can use. Give them by column, as a mapping."
                )
            if (is_new := column.unseen(by_column[place])).any():
                unseen.append((rows.start + is_new.argmax(), place, is_new.sum()))
    if unseen:
        warn(
            f"{_quoted(X, *unseen[0][:2], cells, coding)}, a level that the fit did not see. Such "
            f"cells ({sum(count for *_, count in unseen):,} in all) are not used for prediction."
        )
    return cells.changed(coding.underlying, len(coding.owners)).held()


def _quoted(X: TableLike, row: int, place: int, cells: PartlyKnown, coding: Coding) -> str:
    table = plain_table(X)
    if coding.labels[place]:
        value = repr(pd.DataFrame(table).iloc[row : row + 1, place].tolist()[0])
    else:
        value = f"{cells[row : row + 1][0, place]:.15g}"
    return f"{frames.cell_name(table, row, place)} holds {value}"


def _tally(cells: PartlyKnown, likelihoods: Sequence[str], weights: Array) -> dict[int, Array]:
    """Return each discrete column's distinct values and the weights of their cells, (2, L)."""
    tallies = {d: np.empty((2, 0)) for d, name in enumerate(likelihoods) if name in DISCRETE}
    for rows in cells.slices(0):
        by_column = np.ascontiguousarray(cells[rows].T)
        for place, (values, counts) in tallies.items():
            tallies[place] = _added([values, by_column[place]], [counts, weights[rows]])
    return tallies


def _added(values: list[Array], counts: list[Array], keep_empty: bool = False) -> Array:
    distinct, places = np.unique(np.concatenate(values), return_inverse=True)
    totals = np.bincount(places, np.concatenate(counts), len(distinct))
    return np.array([distinct, totals])[:, ~np.isnan(distinct) & (keep_empty | (totals > 0))]


def _check_levels(name: Any, counts: Array, rows_a_weight: float) -> None:
    n_cells = counts.sum() * max(rows_a_weight, 1)
    if len(counts) > min(max(n_cells / 2, _MOST_LONE_LEVELS), MOST_LEVELS):
        raise ValueError(
            f"Column {name!r} has {len(counts):,} different values in {n_cells:,.0f} cells, so it "
            "looks like an ID, free text or a measurement. A categorical column may have up to "
            f"{MOST_LEVELS} levels, with two rows for each. Leave it out of the table, make it the "
            "index, or merge its rare levels."
        )


def _level_centres(cells: PartlyKnown, levels: dict[int, Array], weights: Array) -> dict[int, Any]:
    """Return each level's mean (L, F) of the other columns, which count as they do in FAMD.

    A number is standardised, and a level's indicator is centred and divided by its share's root.
    """
    if all(len(own) <= 2 for own in levels.values()):
        return {place: np.zeros((len(own), 1)) for place, own in levels.items()}
    rows = some_rows(len(cells), _ROWS_FOR_TREES, np.random.default_rng(0))
    sample, weights = cells.readings(rows).values, weights[rows]
    parts = [
        np.where(np.isnan(column), np.nan, column == levels[d]) if d in levels else column
        for d, column in enumerate(sample.T[:, :, None])
    ]
    owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    features = np.hstack(parts)
    totals = np.maximum(weights @ np.isfinite(features), np.finfo(float).tiny)
    mean = weights @ np.nan_to_num(features) / totals
    centred = np.nan_to_num(features - mean)
    variance = np.where(np.isin(owners, list(levels)), mean, weights @ centred**2 / totals)
    centred /= np.sqrt(np.where(variance > 0, variance, 1))
    centres = {}
    for place in levels:
        members = sparse.csr_array(np.nan_to_num(parts[place]).T * weights)
        sizes = np.maximum(members.sum(axis=1), np.finfo(float).tiny)
        centres[place] = members @ centred * (owners != place) / sizes[:, None]
    return centres
