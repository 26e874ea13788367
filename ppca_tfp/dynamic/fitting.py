"""From a table and its timeline to a `SeriesModel`."""

from collections.abc import Sequence

import numpy as np
from scipy import cluster

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic import search
from ppca_tfp.dynamic.em import FLOOR
from ppca_tfp.dynamic.excerpts import excerpt
from ppca_tfp.dynamic.model import SeriesModel, Units, as_readings
from ppca_tfp.dynamic.season import Season, fit_season
from ppca_tfp.dynamic.start import first_system, sketch
from ppca_tfp.dynamic.tails import Tails, fit_tails
from ppca_tfp.dynamic.times import BEGINS, Timeline
from ppca_tfp.dynamic.trials import Trial, hide
from ppca_tfp.dynamic.volatility import DECAYS, Volatility
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array, Indices

CONTROLS = Controls(max_iter=100, tol=1e-3)
# A row costs the cube of the state's size, so a wider table is cut into blocks of columns.
_MOST_OWN_STATES = 48
# The search reads as many rows as this buys, at that cost. The last run reads several times more.
_SEARCH_WORK, _SEARCH_ROWS, _LAST_RUN = 1e8, (1500, 8000), 4
# A short table has few outages to test on, so its cells are hidden afresh a few times.
_MOST_FOLDS, _ENOUGH_HIDDEN = 3, 2000


def fit_series(
    X: Array | Readings,
    line: Timeline,
    rng: np.random.Generator,
    n_components: int | None = None,
    periods: Sequence[float] | None = None,
    controls: Controls = CONTROLS,
    calibrate: bool = True,
) -> Fit[SeriesModel]:
    """Fit to rows (N, D). The size of z and the `periods`, in steps, are found if they are None.

    The size is chosen on cells hidden like the table's gaps. Those `calibrate` the intervals too.
    Otherwise the fit is for a blend: each gap is Gaussian, and the size is chosen in haste.
    """
    rows, has_offsets = as_readings(X), 1 < (line.steps == BEGINS).sum() < len(line.steps)
    fits, errors, places = [], [np.empty(0)], [np.empty(0, np.intp)]
    usual, unrest = np.ones(rows.values.shape[1]), [np.empty((len(DECAYS), 0))]
    with serial_blas():
        units, varying = _units(rows, line, periods)
        blocks = _blocks(rows, line, units, varying, _MOST_OWN_STATES // (1 + has_offsets))
        folds = [hide(rows, line, units, rng)] if calibrate or n_components is None else []
        while (
            calibrate
            and len(folds) < _MOST_FOLDS
            and 0 < sum(f.marks.sum() for f in folds) < _ENOUGH_HIDDEN
        ):
            folds.append(hide(rows, line, units, rng))
        for columns in blocks:
            n_states = len(columns) * (2 + has_offsets)
            n_rows = int(np.clip(_SEARCH_WORK / n_states**3, *_SEARCH_ROWS))
            part, system = excerpt(line.steps, n_rows), None
            if not calibrate and len(part.rows) > n_rows:  # Empty rows cost as much as any.
                part = excerpt(line.steps, n_rows * int((part.rows >= 0).sum()) // len(part.rows))
            size = None if n_components is None else search.size_of(n_components, len(columns))
            cells, limits = excerpt(line.steps, _LAST_RUN * n_rows).of(
                *units.cells(rows, line, columns)
            )
            usual[columns] = Volatility.of(cells.values, cells.steps).usual
            for fold in folds:
                trial = Trial(rows, line, fold, columns, part)
                size, system = search.search(trial, has_offsets, size, controls, not calibrate)
                if calibrate:
                    system = search.run(system, trial.cells, trial.limits, controls).parameters
                    errors.append(trial.standard_errors(system))
                    unrest.append(trial.unrest(Volatility(usual[columns])))
                    places.append(columns[trial.columns])
            if system is None:
                assert size is not None
                system = first_system(sketch(cells, has_offsets), *size)
            last = controls if calibrate else search.hastened(controls, cells, has_offsets)
            fits.append(search.run(system, cells, limits, last))
    counts = (~np.isnan(rows.values)).sum(axis=0)
    tails, volatility = Tails.gaussian(len(counts)), Volatility(usual)
    if calibrate:
        misses, owners = np.concatenate(errors), np.concatenate(places)
        volatility, factors = volatility.tuned(misses, np.hstack(unrest), owners)
        tails = fit_tails(misses / factors, owners, counts)
    systems = [fit.parameters for fit in fits]
    model = SeriesModel(line.clock, units, blocks, systems, tails, volatility)
    history = max((fit.history for fit in fits), key=len, default=np.zeros(1))
    return Fit(model, history, all(fit.converged for fit in fits))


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
    units = Units(centre, scale, Season.none(D))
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
    order = cluster.hierarchy.leaves_list(cluster.hierarchy.linkage(distances.clip(0), "average"))
    return [np.sort(part) for part in np.array_split(columns[order], -(-len(columns) // widest))]
