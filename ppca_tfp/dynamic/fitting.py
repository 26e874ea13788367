"""From a table and its timeline to a `SeriesModel`."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic import search
from ppca_tfp.dynamic.em import FLOOR
from ppca_tfp.dynamic.excerpts import excerpt
from ppca_tfp.dynamic.limits import Limits, propagate
from ppca_tfp.dynamic.model import SeriesModel, Units, as_readings
from ppca_tfp.dynamic.outages import hide_like_outages
from ppca_tfp.dynamic.season import Season, fit_season
from ppca_tfp.dynamic.smoother import Cells, cell_moments
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.tails import fit_tails
from ppca_tfp.dynamic.times import BEGINS, Timeline
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array, Indices, Mask

CONTROLS = Controls(max_iter=100, tol=1e-3)
# A row costs the cube of the state's size, so a wider table is cut into blocks of columns.
_MOST_OWN_STATES = 48
# The search reads as many rows as this buys, at that cost. The last run reads several times more.
_SEARCH_WORK, _SEARCH_ROWS, _LAST_RUN = 1e8, (1500, 8000), 4


def fit_series(
    X: Array | Readings,
    line: Timeline,
    rng: np.random.Generator,
    n_components: int | None = None,
    periods: Sequence[float] | None = None,
    controls: Controls = CONTROLS,
    like: SeriesModel | None = None,
) -> Fit[SeriesModel]:
    """Fit to rows (N, D). The size of z and the `periods`, in steps, are found if they are None.

    The size is chosen, and the intervals are calibrated, on cells hidden like the table's gaps.
    """
    rows = as_readings(X)
    with serial_blas():
        has_offsets = 1 < (line.steps == BEGINS).sum() < len(line.steps)
        if like is None:
            units, varying = _units(rows, line, periods)
            blocks = _blocks(rows, line, units, varying, _MOST_OWN_STATES // (1 + has_offsets))
            hidden = hide_like_outages(np.isnan(rows.values), line, rng) & ~np.isnan(rows.seen)
        else:
            units, blocks = like.units, like.blocks
        fits, errors, places = [], [np.empty(0)], [np.empty(0, np.intp)]
        for at, columns in enumerate(blocks):
            cells, limits = units.cells(rows, line, columns)
            n_states = len(columns) * (2 + has_offsets)
            n_rows = int(np.clip(_SEARCH_WORK / n_states**3, *_SEARCH_ROWS))
            if like is None:
                part = excerpt(line.steps, n_rows)
                marks = part.take(hidden[np.ix_(line.order, columns)], False)
                test = _Test(*part.of(cells, limits), marks)
                system = search.search(
                    test.cells, test.limits, has_offsets, n_components, test.cost, controls
                )
                misses, variances = test.errors(system)
                errors.append(misses / np.sqrt(variances))
                places.append(columns[np.nonzero(marks)[1]])
            else:
                system = like.systems[at]
            last = excerpt(line.steps, _LAST_RUN * n_rows).of(cells, limits)
            fits.append(search.run(system, *last, controls))
    counts = (~np.isnan(rows.values)).sum(axis=0)
    tails = (
        like.tails if like else fit_tails(np.concatenate(errors), np.concatenate(places), counts)
    )
    model = SeriesModel(line.clock, units, blocks, [fit.parameters for fit in fits], tails)
    history = max((fit.history for fit in fits), key=len, default=np.zeros(1))
    return Fit(model, history, all(fit.converged for fit in fits))


class _Test:
    """Cells with some values held out, and the errors that a system makes on those."""

    def __init__(self, cells: Cells, limits: Limits | None, hidden: Mask) -> None:
        self.cells = cells._replace(values=np.where(hidden, np.nan, cells.values))
        self.limits, self._hidden, self._truth = limits, hidden, cells.values[hidden]
        self._known_variance = 0.0 if cells.errors is None else cells.errors[hidden]

    def errors(self, system: System) -> tuple[Array, Array]:
        """Return the errors (C,), and the variances that the system states for them."""
        cells = self.cells if self.limits is None else propagate(system, self.cells, self.limits, 3)
        mean, variance = cell_moments(system, cells)
        return self._truth - mean[self._hidden], variance[self._hidden] + self._known_variance

    def cost(self, system: System) -> float:
        """Return the mean over the hidden cells of the log of their column's absolute error."""
        columns = np.nonzero(self._hidden)[1]
        counts, sizes = np.bincount(columns), np.bincount(columns, np.abs(self.errors(system)[0]))
        return float(counts @ np.log(sizes / np.maximum(counts, 1) + FLOOR))


def _units(
    rows: Readings, line: Timeline, periods: Sequence[float] | None
) -> tuple[Units, Indices]:
    """Return the units, and the columns that vary."""
    D = rows.values.shape[1]
    centre, scale, varies = np.zeros(D), np.ones(D), np.zeros(D, bool)
    for d, column in enumerate(rows.values.T):
        if len(seen := column[~np.isnan(column)]):
            varies[d] = np.ptp(seen) > 0
            centre[d] = seen.mean() if varies[d] else seen[0]
            # One value says nothing of a spread, and many alike say that there is none.
            scale[d] = seen.std() if varies[d] else (abs(seen[0]) or 1) * FLOOR ** (len(seen) > 1)
    units = Units(centre, scale, Season(np.empty(0), np.empty(0), np.empty((0, D))))
    season = fit_season(units.working(rows.values, line, np.arange(D)), line, periods)
    return units._replace(season=season), np.flatnonzero(varies)


def _blocks(
    rows: Readings, line: Timeline, units: Units, columns: Indices, widest: int
) -> list[Indices]:
    """Cut the columns into equal blocks, keeping together those whose changes are correlated."""
    if len(columns) <= widest:
        return [columns] if len(columns) else []
    values = units.working(rows.values, line, columns)[: _SEARCH_ROWS[0]]
    changes = np.nan_to_num(np.diff(values, axis=0))
    changes /= np.linalg.norm(changes, axis=0) + FLOOR
    distances = 1 - np.abs(changes.T @ changes)[np.triu_indices(len(columns), 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(distances.clip(0), "average"))
    return [np.sort(part) for part in np.array_split(columns[order], -(-len(columns) // widest))]
