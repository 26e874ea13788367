"""EM runs for one block of columns, and the search for the size of z."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppca_tfp.dynamic import em
from ppca_tfp.dynamic.limits import Limits, propagate
from ppca_tfp.dynamic.smoother import Cells
from ppca_tfp.dynamic.start import first_system, sketch
from ppca_tfp.dynamic.system import System
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit

_MOST_AXES, _SEARCH_STEPS = 24, 20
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
        return objective / n_cells, em.maximise(current, sums)

    return run_em(step, system, controls, patience=_PATIENCE)


def search(
    cells: Cells,
    limits: Limits | None,
    has_offsets: bool,
    n_components: int | None,
    cost: Callable[[System], float],
    controls: Controls,
) -> System:
    """Return the system of least `cost`: of the size given, or else of sizes that double."""
    rough, D = sketch(cells, has_offsets), cells.values.shape[1]
    brief = replace(controls, max_iter=min(controls.max_iter, _SEARCH_STEPS))
    tried: dict[tuple[int, int], tuple[float, System]] = {}

    def attempt(n_axes: int, n_lagged: int) -> None:
        system = run(first_system(rough, n_axes, n_lagged), cells, limits, brief).parameters
        tried[n_axes, n_lagged] = cost(system), system

    def best() -> tuple[int, int]:
        return min(tried, key=lambda size: tried[size][0])

    if n_components is not None:
        attempt(min(n_components, D), max(n_components - D, 0))
        return run(tried[best()][1], cells, limits, controls).parameters
    affordable = int(np.median((~np.isnan(cells.values)).sum(axis=0))) // _VALUES_A_FACTOR
    most = max(min(D, _MOST_AXES, affordable), 1)
    sizes = [*(2**power for power in range(most.bit_length()) if 3 * 2**power <= 2 * most), most]
    for at, n_axes in enumerate(sizes):
        if at > 1 and best()[0] < sizes[at - 2]:
            break
        attempt(n_axes, 0)
    if 2 * best()[0] <= affordable:
        attempt(best()[0], best()[0])
    return run(tried[best()][1], cells, limits, controls).parameters
