"""The EM loop, with Anderson acceleration behind a monotone safeguard."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit, Parameters
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array

_REMEMBERED_STEPS = 5
_SLOWEST_RATE = 0.95
# With the noise at its floor, an objective per cell keeps only a few decimal places.
_LARGEST_ROUNDING = 1e-2
_FALL = (
    "The next step lost too many digits to improve on them, so more steps will not help. Put the "
    "columns in like units, or try a smaller model."
)


@dataclass(frozen=True)
class Coordinates(Generic[Parameters]):
    """Parameters as one unconstrained vector, in which steps can be extrapolated."""

    flatten: Callable[[Parameters], Array]
    unflatten: Callable[[Array], Parameters]


class Accelerator(Protocol[Parameters]):
    """A way to leap ahead of the plain steps."""

    def propose(self, current: Parameters, plain: Parameters) -> Parameters:
        """Record the step from `current` to `plain`, and return where to go instead."""

    def forget(self) -> None:
        """Drop the steps that led to a bad leap."""


def run_em(
    step: Callable[[Parameters], tuple[float, Parameters]],
    start: Parameters,
    controls: Controls,
    coordinates: Coordinates[Parameters] | None = None,
    leaps: Accelerator[Parameters] | None = None,
    patience: int = 0,
    is_monotone: bool = True,
) -> Fit[Parameters]:
    """Iterate `step`, which returns the objective at its argument and better parameters.

    The loop leaps to where recent steps seem to be heading, by Anderson mixing in any `coordinates`
    or by other `leaps`, and falls back on the plain step if that is worse. Only accepted steps
    enter the history, so it never falls and it ends at the objective of the returned parameters. A
    plain step that falls ends the loop. So `start` must obey any floor that `step` imposes, and
    such a floor must be a constraint on the M-step, not an addition to its result.

    An approximate M-step may fall and recover. With `patience` the loop carries on through falls,
    keeps the best that it has seen, and judges its gain by the mean of that many steps.

    A step whose prior moves with the fit has no objective to be judged by. So unless it
    `is_monotone`, the last step's result is returned, without the cost of scoring it.
    """
    leaps = _Anderson(coordinates) if coordinates else leaps
    with serial_blas():
        objective, plain = step(start)
        if not np.isfinite(objective):
            raise FloatingPointError("The fit cannot start: its objective is not finite.")
        best, current, history, converged = start, start, [objective], False
        del start  # Parameters can be as large as the table.
        while len(history) < controls.max_iter and not converged:
            level, current = objective, leaps.propose(current, plain) if leaps else plain
            objective, following = step(current)
            if leaps and current is not plain and not objective >= level:
                leaps.forget()
                current = plain
                objective, following = step(plain)
            if objective >= history[-1]:
                best = current
            elif is_monotone and not patience:
                # A sound step falls only when rounding error exceeds what is left to gain.
                converged = bool(level - objective < _LARGEST_ROUNDING)
                return Fit(best, np.array(history), converged, "" if converged else _FALL)
            plain = following
            history.append(max(history[-1], objective))
            controls.report(history[-1])
            converged = _remaining_gain(history, patience) <= controls.tol
    return Fit(best if is_monotone else plain, np.array(history), converged)


def _remaining_gain(history: list[float], patience: int) -> float:
    """Estimate the last gain and all those to come, if they shrink geometrically (Aitken).

    Leaps make single gains erratic, so a small one counts only if the one before was modest too.
    """
    if len(history) <= max(patience, 2):
        return np.inf
    if patience:
        return (history[-1] - history[-1 - patience]) / patience
    earlier, latest = history[-2] - history[-3], history[-1] - history[-2]
    rate = min(latest / earlier, _SLOWEST_RATE) if earlier > 0 else _SLOWEST_RATE
    return max(latest / (1 - rate), earlier / 10)


class _Anderson(Generic[Parameters]):
    """Anderson (1965) mixing: the blend of recent steps whose combined movement is smallest."""

    def __init__(self, coordinates: Coordinates[Parameters]) -> None:
        self._coordinates = coordinates
        self._ends: deque[Array] = deque(maxlen=_REMEMBERED_STEPS)
        self._moves: deque[Array] = deque(maxlen=_REMEMBERED_STEPS)

    def propose(self, current: Parameters, plain: Parameters) -> Parameters:
        end = self._coordinates.flatten(plain)
        self._ends.append(end)
        self._moves.append(end - self._coordinates.flatten(current))
        if len(self._moves) < 2:
            return plain
        moves = np.array(self._moves)
        overlaps = moves @ moves.T
        if not 0 < overlaps[-1, -1] < np.inf:
            return plain
        overlaps /= overlaps[-1, -1]
        overlaps += np.diag(1e-8 * (1 + overlaps.diagonal()))
        blend = np.linalg.solve(overlaps, np.ones(len(overlaps)))
        # A matrix product would round tied entries, such as a shared noise, each in its own way.
        # The shares are large and cancel, so they are applied to small differences.
        shares, offsets = (blend / blend.sum())[:, None], np.array(self._ends) - end
        return self._coordinates.unflatten(end + (shares * offsets).sum(axis=0))

    def forget(self) -> None:
        self._ends.clear()
        self._moves.clear()
