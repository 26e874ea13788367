"""What every fitting loop takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ppca_tfp.typing import Array

Parameters = TypeVar("Parameters")
Other = TypeVar("Other")


def _ignore(objective: float) -> None:
    """Report to nobody."""


@dataclass(frozen=True)
class Controls:
    """When a loop stops, and whom it tells of each step.

    Attributes
    ----------
    max_iter : the maximum number of steps to take.
    tol : converged once the objective has no more than this left to gain, by the loop's estimate.
    report : called with the objective as the loop goes.
    """

    max_iter: int = 1000
    tol: float = 1e-6
    report: Callable[[float], None] = _ignore


@dataclass(frozen=True, eq=False)
class Fit(Generic[Parameters]):
    """The result of a loop.

    Attributes
    ----------
    parameters : the best that were found; always finite.
    history : the objective at each step. Larger is better.
    converged : false if the loop ran out of steps or diverged.
    obstacle : why it fell short, and what to do, if more steps would not help.
    """

    parameters: Parameters
    history: Array
    converged: bool
    obstacle: str = ""

    def with_parameters(self, parameters: Other) -> "Fit[Other]":
        """Return the same outcome, with its parameters restated."""
        return Fit(parameters, self.history, self.converged, self.obstacle)
