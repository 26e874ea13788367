"""EM runs for one block of columns, and the search for the size of z."""

from dataclasses import replace

import numpy as np

from ppca_tfp.dynamic import em
from ppca_tfp.dynamic.limits import Limits, propagate, site_corrections
from ppca_tfp.dynamic.smoother import Cells
from ppca_tfp.dynamic.start import first_system, sketch
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.trials import Trial
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit

#: How many of z's entries start as axes of the row, and how many as those of earlier rows.
Size = tuple[int, int]

_MOST_AXES, _SEARCH_STEPS = 24, 20
# A z that is too long costs the fills little, and sizes take their rough ranks within a few steps.
# So a hasty search starts at so many axes, and takes the steps that this much work buys.
_HASTY_AXES, _HASTY_WORK, _FEWEST_STEPS = 8, 4e8, 5
# The last run of a hasty fit may do this much, and is never cut shorter than a full search's.
_LAST_WORK = 3e9
# Where work is short, a z twice as long must remove this share of the error.
_PRICE = 0.02
# A column needs so many values for each of its loadings.
_VALUES_A_FACTOR = 3
# The first state's distribution follows the fit, so the likelihood may dip and recover.
_PATIENCE = 4


def run(system: System, cells: Cells, limits: Limits | None, controls: Controls) -> Fit[System]:
    """Improve a system by EM. The objective is the log likelihood of a cell."""
    n_cells = max(int((~np.isnan(cells.values)).sum()), 1)
    if limits is not None:
        cells = propagate(system, cells, limits, 3)

    def step(current: System) -> tuple[float, System]:
        nonlocal cells
        if limits is not None:
            cells = propagate(current, cells, limits, 1)
        sums = em.expected_statistics(current, cells)
        objective = sums.log_likelihood + em.log_prior(current, sums.seen[:, 0, 0])
        if limits is not None:
            objective += site_corrections(current, cells, limits).sum()
        return objective / n_cells, em.maximise(current, sums)

    return run_em(step, system, controls, patience=_PATIENCE)


def hastened(controls: Controls, cells: Cells, has_offsets: bool) -> Controls:
    """Limit the last run of a hasty fit. Its late steps hardly change the fills."""
    n_steps = max(int(_steps(cells, has_offsets, _LAST_WORK)), _SEARCH_STEPS)
    return replace(controls, max_iter=min(controls.max_iter, n_steps))


def _steps(cells: Cells, has_offsets: bool, work: float) -> float:
    """Return how many steps this work buys. A row costs the cube of the most states."""
    return work / (len(cells.values) * (cells.values.shape[1] * (2 + has_offsets)) ** 3)


def size_of(n_components: int, n_columns: int) -> Size:
    """Return how a z of this length starts."""
    return min(n_components, n_columns), max(n_components - n_columns, 0)


def search(
    trial: Trial, has_offsets: bool, size: Size | None, controls: Controls, is_hasty: bool
) -> tuple[Size, System]:
    """Briefly fit the `size` given, or else sizes that grow, and return the least costly."""
    cells, rough = trial.cells, sketch(trial.cells, has_offsets)
    n_steps = min(_steps(cells, has_offsets, _HASTY_WORK) if is_hasty else np.inf, _SEARCH_STEPS)
    brief = replace(controls, max_iter=min(controls.max_iter, max(int(n_steps), _FEWEST_STEPS)))
    price = _PRICE * (1 - n_steps / _SEARCH_STEPS) * len(trial.columns)

    def fitted(size: Size) -> System:
        return run(first_system(rough, *size), cells, trial.limits, brief).parameters

    if size is not None:
        return size, fitted(size)
    tried: list[tuple[float, Size, System]] = []

    def attempt(size: Size) -> Size:
        system = fitted(size)
        tried.append((trial.cost(system) + price * np.log2(sum(size)), size, system))
        return min(tried)[1]

    affordable = int(np.median((~np.isnan(cells.values)).sum(axis=0))) // _VALUES_A_FACTOR
    most = max(min(cells.values.shape[1], _MOST_AXES, affordable), 1)
    sizes = [_HASTY_AXES] if is_hasty else [2**power for power in range(most.bit_length())]
    ladder = [*(own for own in sizes if 3 * own <= 2 * most), most]
    for rung, n_axes in enumerate(ladder):
        best = attempt((n_axes, 0))[0]
        if rung - ladder.index(best) > 1:
            break
    if 2 * best <= affordable and not (is_hasty and best > _HASTY_AXES):
        attempt((best, best))
    return min(tried)[1:]
