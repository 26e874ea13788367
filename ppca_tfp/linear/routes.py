"""What a step of EM costs over z and over the gaps, and so which route a table takes.

Over z, a row solves a system of size M. Over the gaps its size is their number, which is much less
work at a high rank. But that route is compiled, and must save enough to pay for loading Numba.
The choice never asks what is loaded already, so a table gets the same fit in every process.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.small_systems import LOADING_NUMBA, USUAL_STEPS, operations
from ppca_tfp.typing import Array

#: Runs EM from a start.
Route = Callable[[Density, Controls], Fit[Density]]

# In operations: the Python calls of a step, and the compiled calls of a row.
_CALLS, _ROW_CALLS = 5e5, 250
# A matrix product makes so many multiplications for the cost of one operation elsewhere.
_PRODUCT_SPEED = 15


class StepCosts(NamedTuple):
    """Operations a step, on each route."""

    latents: float
    gaps: float

    def favour_gaps(self, n_steps: int) -> bool:
        """Say whether so many steps are quicker over the gaps, loading included."""
        return n_steps * (self.latents - self.gaps) > LOADING_NUMBA


def by_quicker_route(
    table: Table,
    over_latents: Route,
    over_gaps: Route,
    start: Density,
    controls: Controls,
    worth: float = 1,
) -> Fit[Density]:
    """Run EM over the gaps if that is quicker; else over z, and change once the fit drags on.

    In a fit that drags on, one step over the gaps is as good as `worth` steps over z.
    """
    costs = step_costs(table, start.rank, worth)
    if costs.favour_gaps(USUAL_STEPS):
        return over_gaps(start, controls)
    patience = max(int(LOADING_NUMBA / 2 / costs.latents), USUAL_STEPS)
    if costs.gaps >= worth * costs.latents or patience >= controls.max_iter:
        return over_latents(start, controls)
    fit = over_latents(start, replace(controls, max_iter=patience))
    if fit.converged:
        return fit
    steps_left = controls.max_iter - len(fit.history) + 1
    rest = over_gaps(fit.parameters, replace(controls, max_iter=steps_left))
    earlier = fit.history[fit.history < rest.history[0]]
    return replace(rest, history=np.append(earlier, rest.history))


def step_costs(table: Table, rank: int, worth: float = 1) -> StepCosts:
    """Count each row's system, its matrix products and the work on its cells.

    Where the gaps cost over `worth` times as much, their count is only a lower bound.
    """
    n_rows, n_columns, size = table.n_rows, table.n_columns, rank + 1
    latents = _CALLS + n_rows * (operations(size) + n_columns * (size**2 / _PRODUCT_SPEED + 4))
    if table.complete or table.is_partly_known:
        return StepCosts(latents, np.inf)
    per_row = _ROW_CALLS + n_columns * (2 * n_columns / _PRODUCT_SPEED + 10)
    shared = _CALLS + operations(n_columns) + n_rows * per_row
    gaps = shared + n_rows * operations(n_columns - table.n_observed / n_rows)
    if gaps < worth * latents:
        # Uneven gaps cost more than their mean suggests, which takes a pass to find out.
        gaps = shared + float(table.total(_solving_gaps))
    return StepCosts(latents, gaps)


def _solving_gaps(block: Block) -> Array:
    if block.mask is None:
        return np.zeros(())
    return block.total(operations(block.mask.shape[1] - block.mask.sum(axis=1)))
