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
from ppca_tfp.typing import Array

#: Runs EM from a start.
Route = Callable[[Density, Controls], Fit[Density]]

_LOADING_SECONDS = 0.45
_FEW_STEPS, _USUAL_STEPS = 10, 40
_CALL_SECONDS = 5e-4
_MOST_COLUMNS = 512
_CLEARLY_SLOWER = 10


class StepCosts(NamedTuple):
    """Rough seconds a step, on each route."""

    latents: float
    gaps: float

    def favour_gaps(self, n_steps: int) -> bool:
        """Say whether so many steps are quicker over the gaps, loading included."""
        return n_steps * (self.latents - self.gaps) > _LOADING_SECONDS


def by_quicker_route(
    costs: StepCosts,
    over_latents: Route,
    over_gaps: Route,
    start: Density,
    controls: Controls,
    worth: float = 1,
) -> Fit[Density]:
    """Run EM over the gaps if that is quicker; else over z, and change once the fit drags on.

    In a fit that drags on, one step over the gaps is as good as `worth` steps over z.
    """
    if costs.favour_gaps(_USUAL_STEPS):
        return over_gaps(start, controls)
    costs = costs._replace(gaps=costs.gaps / worth)
    least_patience = _FEW_STEPS if costs.favour_gaps(_USUAL_STEPS) else _USUAL_STEPS
    patience = max(int(_LOADING_SECONDS / 2 / costs.latents), least_patience)
    if costs.gaps >= costs.latents or patience >= controls.max_iter:
        return over_latents(start, controls)
    fit = over_latents(start, replace(controls, max_iter=patience))
    if fit.converged:
        return fit
    steps_left = controls.max_iter - len(fit.history) + 1
    rest = over_gaps(fit.parameters, replace(controls, max_iter=steps_left))
    return replace(
        rest, history=np.append(fit.history[fit.history < rest.history[0]], rest.history)
    )


def step_costs(table: Table, rank: int) -> StepCosts:
    """Estimate both costs from counts of operations, with weights fitted to timings."""
    n_rows, n_columns = table.n_rows, table.n_columns
    latents = n_rows * ((rank + 1) ** 2 * (rank / 3 + 5 + n_columns / 15) + 4 * n_columns)
    gaps = np.inf
    if not table.complete and n_columns <= _MOST_COLUMNS:
        shared = n_rows * (250 + n_columns * (10 + n_columns / 7)) + n_columns**3 / 2
        gaps = shared + n_rows * float(_solving_cost(n_columns - table.n_observed / n_rows))
        if gaps < _CLEARLY_SLOWER * latents:
            # Uneven gaps cost more than their mean suggests, which takes a pass to find out.
            gaps = shared + float(table.total(_solving_costs))
    return StepCosts(_CALL_SECONDS + 1e-9 * latents, _CALL_SECONDS + 1e-9 * gaps)


def _solving_cost(n_gaps: Array | float) -> Array:
    return np.square(n_gaps) * (n_gaps / 6 + 5)


def _solving_costs(block: Block) -> Array:
    if block.mask is None:
        return np.zeros(())
    return block.total(_solving_cost(block.mask.shape[1] - block.mask.sum(axis=1)))
