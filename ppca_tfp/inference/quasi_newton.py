"""Limited-memory BFGS that starts each step from the model's own guess at the curvature.

Preconditioning the recursion in this way is the idea of Picard (Ablin, Cardoso and Gramfort, 2018).
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit, Parameters
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array

_REMEMBERED_STEPS = 10
_MOST_TRIALS = 8
_SHRINKAGE = 0.3
_WILD_STEP = 10
# A step that promises less than this and gains nothing has met the objective's own error.
_UNRESOLVED_GAIN = 1e-4


class Slope(NamedTuple):
    """An objective at one point.

    gradient : with respect to a step from that point, in any shape.
    precondition : multiplies by a positive-definite guess at the inverse of minus the Hessian.
    """

    objective: float
    gradient: Array
    precondition: Callable[[Array], Array]


def run_quasi_newton(
    evaluate: Callable[[Parameters], Slope],
    move: Callable[[Parameters, Array], Parameters],
    start: Parameters,
    controls: Controls,
    longest_step: float = 1.0,
    rounding: float = 0.0,
) -> Fit[Parameters]:
    """Maximise an objective, until the next step promises no more than `controls.tol`.

    `move` takes a step, which need not be a sum: it may multiply a matrix. No entry of a step
    exceeds `longest_step`. Where the objective changes by less than its own `rounding` error, the
    gradients at a step's two ends judge it instead. The history never falls by more than that.
    """
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=_REMEMBERED_STEPS)
    with serial_blas():
        best, here = start, evaluate(start)
        if not np.isfinite(here.objective):
            raise FloatingPointError("The fit cannot start: its objective is not finite.")
        history = [here.objective]
        while True:
            step = _direction(here, memory)
            if memory and np.abs(step).max() > _WILD_STEP * longest_step:
                # Shortening it would let one wild entry hold back all the others.
                memory.clear()
                continue
            promised = np.vdot(step, here.gradient) / 2
            converged = bool(promised <= controls.tol)
            if converged or len(history) >= controls.max_iter:
                break
            step = step * min(1, longest_step / np.abs(step).max())
            for _ in range(_MOST_TRIALS):
                candidate = move(best, step)
                there = evaluate(candidate)
                gain = there.objective - here.objective
                if abs(gain) < rounding:
                    gain = float(np.vdot(step, here.gradient + there.gradient)) / 2
                if gain > 0:
                    break
                step = step * _SHRINKAGE
            else:
                if not memory:
                    converged = bool(promised <= _UNRESOLVED_GAIN)
                    break
                memory.clear()
                continue
            change = here.gradient - there.gradient
            if (curvature := float(np.vdot(step, change))) > 0:
                memory.append((step, change, curvature))
            else:
                memory.clear()
            best, here = candidate, there
            history.append(here.objective)
            controls.report(here.objective)
    return Fit(best, np.array(history), converged)


def _direction(here: Slope, memory: deque[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion (Nocedal, 1980) over past steps and their changes of gradient."""
    direction, shares = here.gradient, []
    for step, change, curvature in reversed(memory):
        shares.append(np.vdot(step, direction) / curvature)
        direction = direction - shares[-1] * change
    direction = here.precondition(direction)
    for (step, change, curvature), share in zip(memory, reversed(shares), strict=True):
        direction = direction + (share - np.vdot(change, direction) / curvature) * step
    return direction
