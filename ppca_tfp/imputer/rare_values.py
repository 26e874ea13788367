"""Values that would give away the few rows, or the one person, that they belong to."""

import numpy as np
import pandas as pd

from ppca_tfp.data.kinds import FEW_LEVELS
from ppca_tfp.imputer.columns.predictors import MOST_COLUMNS
from ppca_tfp.imputer.domains import MOST_RATINGS, fit_domain, rounded
from ppca_tfp.imputer.factors import Factor, fewest_rows
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.typing import Array, Indices

_ROWS_PROBED = 200
# A column is a person's own if it is constant for this share of those with several rows.
_CONSTANT_SHARE = 0.5


def detached(cells: Array, factors: dict[int, Factor]) -> tuple[Array, dict[int, Array]]:
    """Move each such cell of a table (N, D) to a new row of its own, at the end.

    The value keeps its share of the column, but nothing can be learned of the rows that had it.
    In a wide table, where nearly empty rows are costly and rare numbers are everywhere, only the
    cells of `factors` go, and they get no row. The factors know their shares anyway.

    Also return, by column, the values whose effect is then unknown, as no others show a slope.
    """
    is_wide = cells.shape[1] > MOST_COLUMNS
    probed = np.sort(cells[:_ROWS_PROBED], axis=0)
    is_few = ((np.diff(probed, axis=0) > 0).sum(axis=0) < MOST_RATINGS) & (not is_wide)
    moved, untested = [], {}
    for column in sorted({*np.flatnonzero(is_few).tolist(), *factors}):
        rows = np.flatnonzero(~np.isnan(cells[:, column]))
        own, fewest = cells[rows, column], fewest_rows(len(rows))
        own = factors[column].classes[own.astype(np.intp)] if column in factors else own
        _, places, counts = np.unique(own, return_inverse=True, return_counts=True)
        is_discrete = column in factors or len(counts) <= min(MOST_RATINGS, len(rows) / 10)
        if is_discrete and counts.max(initial=0) >= fewest > counts.min():
            rows = rows[counts[places] < fewest]
            moved += [(row, column) for row in rows]
            is_unordered = column in factors and not factors[column].is_ordered
            if is_unordered or np.count_nonzero(counts >= fewest) == 1:
                untested[column] = np.unique(cells[rows, column])
    if not moved:
        return cells, untested
    rows, columns = np.array(moved).T
    new = np.arange(0 if is_wide else len(moved))
    table = np.vstack([cells, np.full((len(new), cells.shape[1]), np.nan)])
    table[len(cells) + new, columns[new]] = cells[rows[new], columns[new]]
    table[rows, columns] = np.nan
    return table, untested


def people_of(ids: pd.DataFrame) -> list[Indices]:
    """Return the person (N,) of each row, by each of these columns of IDs that repeat."""
    found = (pd.factorize(column, use_na_sentinel=False)[0] for _, column in ids.items())
    return [people for people in found if FEW_LEVELS <= people.max() < len(people) / 2]


def blurred(numbers: Array, people: list[Indices], rng: np.random.Generator) -> Array:
    """Move each row's copy of a person's own value, such as an age, among those of a few others.

    Five visits would otherwise make it a value that several rows share, to be learned exactly.
    """
    for person in people:
        groups = pd.DataFrame(numbers).groupby(person)
        low, high = groups.min().to_numpy(), groups.max().to_numpy()
        is_repeated = groups.count().to_numpy() > 1
        n_constant = (is_repeated & (low == high)).sum(axis=0)
        for column in np.flatnonzero(n_constant > _CONSTANT_SHARE * is_repeated.sum(axis=0)):
            ordered = np.sort(low[:, column][~np.isnan(low[:, column])])
            first, last = (
                ordered.searchsorted(numbers[:, column], side) for side in ("left", "right")
            )
            rows = np.flatnonzero(
                (last - first < FEWEST_ROWS_BEHIND) & ~np.isnan(numbers[:, column])
            )
            if len(rows) and len(np.unique(ordered)) > MOST_RATINGS:
                ranks = first[rows] + rng.uniform(-0.5, 0.5, len(rows)) * FEWEST_ROWS_BEHIND
                # Reflected at the ends, where the draws would otherwise pile up on a real value.
                ranks = len(ordered) - 1 - np.abs(len(ordered) - 1 - np.abs(ranks))
                moved = np.interp(ranks, np.arange(len(ordered)), ordered)[:, None]
                steps, numbers = fit_domain(ordered[:, None]).steps, numbers.copy()
                numbers[rows, column] = rounded(moved, steps, ordered[:1], ordered[-1:])[:, 0]
    return numbers
