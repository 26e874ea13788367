"""Maximise an ELBO with `tfp.vi`, in stages that set their own learning rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit, Parameters
from ppca_tfp.inference.minibatch import Batch, Minibatches
from ppca_tfp.inference.tensorflow import tf, tf_keras, tfd, tfp

_STAGE_STEPS = 25
_FIRST_RATE = 0.1
_LAST_RATE = _FIRST_RATE / 128
_DIVERGENCE = "The next steps diverged. Put the columns in like units, or try a smaller model."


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
    first_rate: float = _FIRST_RATE


def run_vi(
    problem: Problem[Parameters], controls: Controls, rng: np.random.Generator
) -> Fit[Parameters]:
    """Run Adam, halving its rate whenever a stage gains little for the noise of that rate.

    Stages are compared on fixed rows and fixed random numbers, since the training loss is too
    noisy to tell progress from luck. The history is that loss, as an ELBO per observed cell.
    """
    table, unit = problem.batches.table, problem.batches.unit
    optimizer = tf_keras.optimizers.legacy.Adam(problem.first_rate, beta_1=0.8, beta_2=0.95)
    loss, train = _compile(problem, optimizer)
    checks = [(tf.constant(step, tf.int64), _seed(rng)) for step in problem.batches.check_steps]

    def per_cell(losses: Any) -> Any:
        return -losses.numpy() / table.n_observed - np.log(unit)

    history: list[float] = []
    result, level, rate, converged = problem.snapshot(), -np.inf, problem.first_rate, False
    while len(history) < controls.max_iter and not converged:
        n_steps = min(_STAGE_STEPS, controls.max_iter - len(history))
        try:
            trace = per_cell(train(n_steps, _seed(rng)))
            previous, level = level, np.mean([per_cell(loss(*check)) for check in checks])
        except tf.errors.InvalidArgumentError as error:
            # A diverging fit gives a Cholesky factor of NaN, but makes `inv` and `solve` raise.
            if "not invertible" not in error.message:
                raise
            level = np.nan
        if not np.isfinite(level):
            return Fit(result, np.array(history), False, _DIVERGENCE)
        history.extend(trace)
        for objective in trace:
            controls.report(objective)
        problem.after_stage()
        result = problem.snapshot()
        converged = rate <= _LAST_RATE and abs(level - previous) <= controls.tol
        if level - previous <= controls.tol * max(rate / _LAST_RATE / 4, 1):
            rate /= 2
            optimizer.learning_rate = rate
    return Fit(result, np.array(history), converged)


def _compile(problem: Problem[Any], optimizer: Any) -> tuple[Any, Any]:
    """Return graph functions: the negative ELBO on one step's rows, and some steps of training."""

    def log_joint(batch: Batch, draws: dict[str, Any]) -> Any:
        # Dropping the axis of the single draw spares the joint a slow vectorising pass.
        latents = {name: draw[0] for name, draw in draws.items()}
        joint = problem.joint(batch.values.shape[0], batch.mask)
        parts = joint.log_prob_parts(**latents, x=batch.values)._asdict()
        return (batch.weight * parts.pop("x") + sum(parts.values()))[None]

    # Tracing costs more than most fits' arithmetic, so one trace serves training and checking.
    @tf.function(autograph=False)
    def loss(step: Any, seed: Any) -> Any:
        batch = problem.batches.at_step(step)
        return tfp.vi.monte_carlo_variational_loss(
            lambda seed=None, **draws: log_joint(batch, draws),
            tfd.JointDistributionNamed(problem.surrogate()),
            seed=seed,
        )

    @tf.function(autograph=False)
    def train(n_steps: int, seed: Any) -> Any:
        return tfp.math.minimize(
            lambda seed: loss(tf.identity(optimizer.iterations), seed),
            n_steps,
            optimizer,
            trainable_variables=problem.variables,
            seed=seed,
        )

    return loss, train


def _seed(rng: np.random.Generator) -> Any:
    return tf.constant(rng.integers(2**31, size=2), tf.int32)
