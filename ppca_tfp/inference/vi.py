"""The ELBO of a joint that takes a mask, with a surrogate for all of its variables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from ppca_tfp.inference.adam import FIRST_RATE, run_adam, with_gradient
from ppca_tfp.inference.fit import Controls, Fit, Parameters
from ppca_tfp.inference.minibatch import Batch, Minibatches
from ppca_tfp.inference.tensorflow import new_seed, tf, tfd, tfp
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Problem(Generic[Parameters]):
    """What to fit to what.

    Attributes
    ----------
    joint : takes a number of rows and their mask, and returns a TFP joint whose rows are "x".
    batches : the rows.
    surrogate : returns a distribution, built from `variables`, for each other name in the joint.
    variables : those to train; steps of 0.1 should be bold and steps of 0.001 negligible.
    snapshot : returns the current result, free of TensorFlow.
    after_stage : may re-express the variables, or improve them by other means, between stages.
    first_rate : Adam's rate in the first stage.
    """

    joint: Callable[[int, Any], Any]
    batches: Minibatches
    surrogate: Callable[[], dict[str, Any]]
    variables: Sequence[Any]
    snapshot: Callable[[], Parameters]
    after_stage: Callable[[], None] = lambda: None
    first_rate: float = FIRST_RATE


def run_vi(
    problem: Problem[Parameters], controls: Controls, rng: np.random.Generator
) -> Fit[Parameters]:
    """Train a surrogate by `run_adam`. The history is the ELBO per observed cell."""
    return run_adam(_ProblemElbo(problem, rng), problem.snapshot, controls, problem.first_rate)


def log_joint(joint: Callable[[int, Any], Any], values: dict[str, Any], rows: Batch) -> Any:
    """Return the log density of `joint(n_rows, mask)` at these values, with the rows weighted."""
    values = values | {"x": rows.values}
    steps, value, terms = joint(rows.values.shape[0], rows.mask).model(), None, list[Any]()
    # The joint's own `log_prob` would first trace a draw of every variable, to learn their names.
    while len(terms) < len(values):
        distribution = steps.send(value)
        name = distribution.parameters["name"]
        value, weight = values[name], rows.weight if name == "x" else 1
        terms.append(weight * tf.reduce_sum(distribution.log_prob(value)))
    return tf.add_n(terms)


class _ProblemElbo:
    def __init__(self, problem: Problem[Any], rng: np.random.Generator) -> None:
        self._problem, self._rng, self.variables = problem, rng, list(problem.variables)
        self._checks = [(step, new_seed(rng)) for step in problem.batches.check_steps]
        # Tracing costs more than most fits' arithmetic, so one trace serves training and checking.
        self._loss = tf.function(self._loss_and_gradient, autograph=False)

    def step(self, number: int, rate: float) -> tuple[float, Array]:
        return self._estimate(number, new_seed(self._rng))

    def check(self) -> float:
        return float(np.mean([self._estimate(*check)[0] for check in self._checks]))

    def reanchor(self) -> None:
        self._problem.after_stage()

    def _estimate(self, number: int, seed: Any) -> tuple[float, Array]:
        batches = self._problem.batches
        try:
            loss, gradient = self._loss(np.int64(number), seed)
        except tf.errors.InvalidArgumentError as error:
            # A diverging fit gives a Cholesky factor of NaN, but makes `inv` and `solve` raise.
            if "not invertible" not in error.message:
                raise
            return np.nan, np.empty(0)
        return -loss.numpy() / batches.table.n_observed - np.log(batches.unit), gradient.numpy()

    def _loss_and_gradient(self, number: Any, seed: Any) -> tuple[Any, Any]:
        batch = self._problem.batches.at_step(number)

        def target(seed: Any = None, **draws: Any) -> Any:
            # Dropping the axis of the single draw spares the joint a slow vectorising pass.
            values = {name: draw[0] for name, draw in draws.items()}
            return log_joint(self._problem.joint, values, batch)[None]

        def loss() -> Any:
            surrogate = tfd.JointDistributionNamed(self._problem.surrogate())
            return tfp.vi.monte_carlo_variational_loss(target, surrogate, seed=seed)

        return with_gradient(loss, self.variables)
