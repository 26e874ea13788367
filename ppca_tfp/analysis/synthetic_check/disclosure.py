"""What synthetic rows give away: copies of real rows, and rows that lie suspiciously near them."""

from collections.abc import Iterator

import numpy as np

from ppca_tfp.analysis.synthetic_check.tables import Tables, identities
from ppca_tfp.data.rows import some_rows
from ppca_tfp.typing import Array

# Every real row is searched, for as many synthetic rows as this many distances allow.
_MOST_DISTANCES, _FEWEST_SOUGHT, _MOST_SOUGHT = 10**8, 500, 5000
_BLOCK_DISTANCES = 2**20
# Squared distances closer than this differ by rounding alone.
_TIE = 1e-9


def copies(tables: Tables, role: str) -> float:
    """Return the share of a table's rows that equal a real row in every column."""
    real = tables.cells["real"]
    same = identities(np.vstack([real, tables.cells[role]]))
    return float(np.isin(same[len(real) :], same[: len(real)]).mean())


def nearness(tables: Tables, rng: np.random.Generator) -> tuple[float, dict[str, Array]]:
    """Return the share of synthetic rows nearer to real rows than to unseen ones, and distances.

    Rows that tie as the nearest share the credit. With a share p of the candidates real, chance
    gives p, and copying a share c gives c + (1 - c) p. The answer is (1 + c) / 2, which is what
    tables of equal size would give, without setting any real row aside.

    The distances are to the nearest real row: from synthetic rows, and from unseen ones, or
    failing those from other real rows.
    """
    points = _points(tables)
    real, n_real = points["real"], len(points["real"])
    candidates = np.vstack([real, points.get("unseen", real[:0])])
    n_sought = int(np.clip(_MOST_DISTANCES // len(candidates), _FEWEST_SOUGHT, _MOST_SOUGHT))
    sought = points["synthetic"][some_rows(len(points["synthetic"]), n_sought, rng)]
    credit, nearest = [], []
    for squares in _squared_distances(sought, candidates):
        is_nearest = squares <= squares.min(axis=1, keepdims=True) + _TIE
        credit.append(is_nearest[:, :n_real].sum(axis=1) / is_nearest.sum(axis=1))
        nearest.append(squares[:, :n_real].min(axis=1))
    found = {"synthetic": np.concatenate(nearest)}

    role = "unseen" if "unseen" in points else "real"
    sought = points[role][some_rows(len(points[role]), n_sought, rng)]
    rank = int(role == "real")  # A real row's nearest is itself.
    found[role] = np.concatenate(
        [np.partition(own, rank)[:, rank].copy() for own in _squared_distances(sought, real)]
    )
    distances = {name: np.sqrt(np.where(own > _TIE, own, 0)) for name, own in found.items()}
    if role == "real":
        return np.nan, distances
    chance = n_real / len(candidates)
    copied = (np.concatenate(credit).mean() - chance) / (1 - chance)
    return max(float(1 + copied) / 2, 0.0), distances


def _points(tables: Tables) -> dict[str, Array]:
    """Return standardised numbers and levels' indicators, with a gap at its column's mean.

    Real and unseen rows set the units together, so that neither is favoured.
    """
    columns: dict[str, list[Array]] = {role: [] for role in tables.cells}
    for place, is_category in enumerate(tables.is_category):
        values = {
            role: tables.indicators(role, place) if is_category else cells[:, [place]]
            for role, cells in tables.cells.items()
        }
        true = np.vstack([own for role, own in values.items() if role != "synthetic"])
        mean, unit = np.nanmean(true, axis=0), 1 if is_category else np.nanstd(true) or 1
        for role, own in values.items():
            columns[role].append(np.nan_to_num((own - mean) / unit))
    return {role: np.hstack(own) for role, own in columns.items()}


def _squared_distances(sought: Array, candidates: Array) -> Iterator[Array]:
    lengths = np.sum(candidates**2, axis=1)
    step = max(_BLOCK_DISTANCES // len(candidates), 1)
    for block in np.split(sought, range(step, len(sought), step)):
        yield -2 * block @ candidates.T + lengths + np.sum(block**2, axis=1, keepdims=True)
