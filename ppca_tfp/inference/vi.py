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
    surrogate : returns independent factors, built from `variables`, for the joint's other names.
        That of "coefficients" stands for "loadings" and, in its last column, "mean".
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
        specs = tf.TensorSpec([], tf.int64), tf.TensorSpec([2], tf.int32)
        traced = tf.function(self._loss_and_gradient, autograph=False)
        with _on_one_thread():
            self._loss = traced.get_concrete_function(*specs)

    def step(self, number: int, rate: float) -> tuple[float, Array]:
        return self._estimate(number, new_seed(self._rng))

    def check(self) -> float:
        return float(np.mean([self._estimate(*check)[0] for check in self._checks]))

    def reanchor(self) -> None:
        self._problem.after_stage()

    def _estimate(self, number: int, seed: Any) -> tuple[float, Array]:
        batches = self._problem.batches
        try:
            with _on_one_thread():
                loss, gradient = self._loss(tf.constant(number, tf.int64), tf.constant(seed))
        except tf.errors.InvalidArgumentError as error:
            # A diverging fit gives a Cholesky factor of NaN, but makes `inv` and `solve` raise.
            if "not invertible" not in error.message:
                raise
            return np.nan, np.empty(0)
        return -loss.numpy() / batches.table.n_observed - np.log(batches.unit), gradient.numpy()

    def _loss_and_gradient(self, number: Any, seed: Any) -> tuple[Any, Any]:
        batch = self._problem.batches.at_step(number)

        def target(seed: Any = None, **values: Any) -> Any:
            coefficients = values.pop("coefficients")
            values["loadings"], mean = tf.split(coefficients, [coefficients.shape[-1] - 1, 1], -1)
            return log_joint(self._problem.joint, values | {"mean": tf.squeeze(mean, -1)}, batch)

        def loss() -> Any:
            surrogate = _OneDraw(self._problem.surrogate())
            return tfp.vi.monte_carlo_variational_loss(target, surrogate, seed=seed)

        return with_gradient(loss, self.variables)


def _on_one_thread() -> Any:
    """A step's operations are too small to be worth handing out. Loops must be traced so, too."""
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


class _OneDraw:
    """Independent factors, as `tfp.vi` asks for one draw of them.

    A `JointDistributionNamed` would trace each factor twice, and give the draw a leading axis that
    the joint would have to be vectorised over.
    """

    reparameterization_type = tfd.FULLY_REPARAMETERIZED
    log_prob = None  # Only the score-function estimator calls it.

    def __init__(self, factors: dict[str, Any]) -> None:
        self._factors = factors

    def experimental_sample_and_log_prob(self, _: Any, seed: Any) -> tuple[dict[str, Any], Any]:
        draws, terms = {}, []
        seeds = tfp.random.split_seed(seed, len(self._factors))
        for (name, factor), own in zip(self._factors.items(), seeds, strict=True):
            draws[name], term = factor.experimental_sample_and_log_prob(seed=own)
            terms.append(tf.reduce_sum(term))
        return draws, tf.reshape(tf.add_n(terms), [1])
