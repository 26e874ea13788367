"""Choose among several starts of any fit, by successive halving (Jamieson and Talwalkar, 2016)."""

from collections.abc import Callable
from dataclasses import replace

from ppca_tfp.inference.fit import Controls, Fit, Parameters

#: How far a fit is taken when it is only to be compared with others, or to start another.
ROUGH = Controls(15, 1e-3)

_FIELD_RATIO = 3


def race(
    starts: list[Parameters],
    advance: Callable[[list[Parameters], Controls], list[Fit[Parameters]]],
    controls: Controls,
    n_steps: int = ROUGH.max_iter,
) -> Parameters:
    """Give every start a few steps, then the best third three times as many, until one is left.

    `advance` takes all the runners at once, so that it can step them side by side. Returns the
    place that the winner has reached.
    """
    heat = replace(controls, max_iter=min(n_steps, controls.max_iter), tol=ROUGH.tol)
    fits, runners = advance(starts, heat), []
    for _ in range(max(round(len(fits) / _FIELD_RATIO), 1)):
        fits.remove(best := first_of_best(fits))
        runners.append(best.parameters)
    if len(runners) == 1:
        return runners[0]
    return race(runners, advance, controls, n_steps * _FIELD_RATIO)


def first_of_best(fits: list[Fit[Parameters]], margin: float = Controls.tol) -> Fit[Parameters]:
    """Fits within `margin` of the best tie, so that rounding cannot choose between them."""
    level = max(fit.history[-1] for fit in fits) - margin
    return next(fit for fit in fits if fit.history[-1] >= level)
