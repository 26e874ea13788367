"""EM runs for one block of columns, and the search for the size of z."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.dynamic import em
from ppca_tfp.dynamic.limits import Limits, propagate
from ppca_tfp.dynamic.smoother import Cells
from ppca_tfp.dynamic.start import first_system, sketch
from ppca_tfp.dynamic.system import System
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit

_MOST_AXES = 24
# The first state's distribution follows the fit, so the likelihood may dip and recover.
_PATIENCE = 2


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
        return sums.log_likelihood / n_cells, em.maximise(current, sums)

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
    tried: dict[tuple[int, int], tuple[float, System]] = {}

    def attempt(n_axes: int, n_lagged: int) -> None:
        system = run(first_system(rough, n_axes, n_lagged), cells, limits, controls).parameters
        tried[n_axes, n_lagged] = cost(system), system

    def best() -> tuple[int, int]:
        return min(tried, key=lambda size: tried[size][0])

    if n_components is not None:
        attempt(min(n_components, D), max(n_components - D, 0))
        return tried[best()][1]
    most = min(D, _MOST_AXES)
    sizes = sorted(
        {0, most, *(2**power for power in range(most.bit_length()) if 3 * 2**power < 2 * most + 2)}
    )
    for at, n_axes in enumerate(sizes):
        if at > 2 and best()[0] < sizes[at - 2]:
            break
        attempt(n_axes, 0)
    attempt(max(best()[0], 1), max(best()[0], 1))
    return tried[best()][1]
