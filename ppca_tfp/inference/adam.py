"""Maximise an ELBO by Adam, in stages that set their own learning rate."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit, Parameters
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.typing import Array

STAGE_STEPS = 25
FIRST_RATE = 0.1

# A fit has converged once the rate is this low and a stage changes the ELBO by under `tol`.
_LAST_RATE = FIRST_RATE / 128
_MOST_REDRAWS = 10
_DECAYS = 0.8, 0.95
_DIVERGENCE = "The next steps diverged. Put the columns in like units, or try a smaller model."


class Elbo(Protocol):
    """A noisy estimate of an ELBO, in nats per observed cell.

    variables : those to train; steps of 0.1 should be bold and steps of 0.001 negligible.
    """

    variables: list[Any]

    def step(self, number: int, rate: float) -> tuple[float, Array]:
        """Return an estimate on the next rows, and its loss's gradient in all the variables."""

    def check(self) -> float:
        """Return an estimate on fixed rows with fixed random numbers."""

    def reanchor(self) -> None:
        """Re-express the variables, or improve them by other means, between stages."""


def with_gradient(loss: Callable[[], Any], variables: list[Any]) -> tuple[Any, Any]:
    """Return a loss, and its gradient in all the variables as one vector."""
    with tf.GradientTape() as tape:
        value = loss()
    parts = tape.gradient(value, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return value, tf.concat([tf.cast(tf.reshape(part, [-1]), tf.float64) for part in parts], 0)


def run_adam(
    elbo: Elbo,
    snapshot: Callable[[], Parameters],
    controls: Controls,
    rate: float = FIRST_RATE,
    stage_steps: int = STAGE_STEPS,
) -> Fit[Parameters]:
    """Halve the rate whenever a stage gains little for the noise of that rate.

    Stages are compared by `check`, since the steps' own estimates, which make the history, are too
    noisy to tell progress from luck. A stage that only hovered ends at the mean of its steps.
    """
    ends = np.cumsum([variable.shape.num_elements() for variable in elbo.variables])

    def move(moves: Array) -> None:
        for variable, own in zip(elbo.variables, np.split(moves, ends[:-1]), strict=True):
            variable.assign_add(own.reshape(variable.shape), read_value=False)

    momentum, power = np.zeros((2, ends[-1]))
    history: list[float] = []
    result, level, converged = snapshot(), -np.inf, False
    while len(history) < controls.max_iter and not converged:
        n_steps, overshoot = min(stage_steps, controls.max_iter - len(history)), np.zeros(ends[-1])
        for step in range(n_steps):
            # One unlucky draw may overflow, but not this many together.
            for _ in range(_MOST_REDRAWS):
                objective, gradient = elbo.step(len(history), rate)
                if np.isfinite(objective) and np.isfinite(gradient).all():
                    break
            else:
                return Fit(result, np.array(history), False, _DIVERGENCE)
            history.append(objective)
            controls.report(objective)
            momentum += (1 - _DECAYS[0]) * (gradient - momentum)
            power += (1 - _DECAYS[1]) * (gradient**2 - power)
            first, second = 1 - np.power(_DECAYS, len(history))
            move(moves := -rate / first * momentum / (np.sqrt(power / second) + 1e-7))
            overshoot += (step / n_steps) * moves
        previous, level = level, elbo.check()
        if not np.isfinite(level):
            return Fit(result, np.array(history), False, _DIVERGENCE)
        converged = rate <= _LAST_RATE and abs(level - previous) <= controls.tol
        if level - previous <= controls.tol * max(rate / _LAST_RATE / 4, 1):
            move(-overshoot)
            rate, level = rate / 2, elbo.check()
        elbo.reanchor()
        result = snapshot()
    return Fit(result, np.array(history), converged)
