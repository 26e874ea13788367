"""Train an autoencoder with Adam, on the squared error of the observed cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.nonlinear.network import forward
from ppca_tfp.typing import Array, Indices, Mask

_FEWEST_STAGE_STEPS, _MOST_STAGE_STEPS = 32, 256
_MOST_ROWS_CHECKED = 10_000
_PATIENCE = 4
# Adam's rate is cut each time the held-out error stalls, and one further stall ends the fit.
_RATE_CUTS, _RATE_CUT = 4, 0.3
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-8


@dataclass(frozen=True)
class Recipe:
    """How to train. If `share_held_out` leaves no rows out, progress is judged on training rows."""

    activation: str
    learning_rate: float
    batch_size: int
    share_held_out: float


def train(
    start: Sequence[Array],
    values: Array,
    observed: Mask,
    recipe: Recipe,
    controls: Controls,
    rng: np.random.Generator,
) -> Fit[list[Array]]:
    """Improve the encoder's and the decoder's layers, given in one list, and return the best.

    `values` (N, D) has guesses in its gaps, which the encoder sees and the loss does not. A stage
    is about one pass over the rows. Whenever a few stages in a row fail to lower the checked error
    by a share `tol`, the rate is cut, and after the last cut training stops. The history is minus
    that error.
    """
    order = rng.permutation(len(values))
    n_held_out = min(int(recipe.share_held_out * len(values)), _MOST_ROWS_CHECKED)
    training, checked = order[n_held_out:], order[: n_held_out or _MOST_ROWS_CHECKED]
    table = tf.constant(values.astype(np.float32)), tf.constant(observed)
    layers = [_variable(layer) for layer in start]
    moments = [[_variable(np.zeros_like(layer)) for layer in start] for _ in range(2)]
    loss, run_stage = _compile(len(start), recipe.activation)

    history: list[float] = []
    best, least, mark = list(start), np.inf, np.inf
    n_steps = stalled = cuts = 0
    for batches in _stages(training, recipe.batch_size, rng):
        rate = recipe.learning_rate * _RATE_CUT**cuts
        run_stage(layers, *moments, *table, batches, float(n_steps), rate)
        n_steps += len(batches)
        error = float(loss(layers, *table, checked))
        if not np.isfinite(error):
            break
        history.append(-error)
        controls.report(-error)
        if error < least:
            best, least = [layer.numpy().astype(np.float64) for layer in layers], error
        mark, stalled = (error, 0) if error < mark * (1 - controls.tol) else (mark, stalled + 1)
        if stalled == _PATIENCE:
            stalled, cuts = 0, cuts + 1
        if cuts > _RATE_CUTS or len(history) >= controls.max_iter:
            break
    return Fit(best, np.array(history), converged=cuts > _RATE_CUTS)


def _stages(rows: Indices, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield (steps, batch) positions for ever, using each row once before any is used again."""
    batch_size = min(batch_size, len(rows))
    n_steps = int(np.clip(len(rows) // batch_size, _FEWEST_STAGE_STEPS, _MOST_STAGE_STEPS))
    queue = rows[:0]
    while True:
        while len(queue) < n_steps * batch_size:
            queue = np.append(queue, rng.permutation(rows))
        stage, queue = np.split(queue, [n_steps * batch_size])
        yield stage.reshape(n_steps, batch_size)


def _variable(matrix: Array) -> Any:
    return tf.Variable(matrix.astype(np.float32), shape=(None, None))


@cache
def _compile(n_arrays: int, activation: str) -> tuple[Any, Any]:
    """Return graph functions: the error on some rows, and one stage of training.

    Tracing takes longer than a small fit. With the variables as arguments and their shapes left
    open, which a Keras optimiser does not allow, one trace serves every network of this depth.
    """
    activate, half = getattr(tf.nn, activation), n_arrays // 2

    def loss(layers: list[Any], values: Any, observed: Any, rows: Any) -> Any:
        given, mask = tf.gather(values, rows), tf.cast(tf.gather(observed, rows), tf.float32)
        rebuilt = forward(layers[half:], forward(layers[:half], given, activate), activate)
        return tf.reduce_sum(mask * tf.square(rebuilt - given)) / tf.maximum(tf.reduce_sum(mask), 1)

    def run_stage(
        layers: list[Any],
        firsts: list[Any],
        seconds: list[Any],
        values: Any,
        observed: Any,
        batches: Any,
        n_earlier: Any,
        rate: Any,
    ) -> None:
        def step(index: Any) -> tuple[Any]:
            with tf.GradientTape() as tape:
                error = loss(layers, values, observed, batches[index])
            count = n_earlier + tf.cast(index + 1, tf.float32)
            for layer, first, second, gradient in zip(
                layers, firsts, seconds, tape.gradient(error, layers), strict=True
            ):
                tf.raw_ops.ResourceApplyAdam(
                    var=layer.handle,
                    m=first.handle,
                    v=second.handle,
                    beta1_power=_BETA_1**count,
                    beta2_power=_BETA_2**count,
                    lr=rate,
                    beta1=_BETA_1,
                    beta2=_BETA_2,
                    epsilon=_EPSILON,
                    grad=gradient,
                )
            return (index + 1,)

        tf.while_loop(lambda index: index < tf.shape(batches)[0], step, (0,), parallel_iterations=1)

    # Variables are described by example; tensors by their rank and type alone.
    variables = [_variable(np.zeros((1, 1))) for _ in range(3 * n_arrays)]
    layers, firsts, seconds = (variables[part::3] for part in range(3))
    table = tf.TensorSpec((None, None), tf.float32), tf.TensorSpec((None, None), tf.bool)
    rows, batches = tf.TensorSpec((None,), tf.int64), tf.TensorSpec((None, None), tf.int64)
    number = tf.TensorSpec((), tf.float32)
    return (
        tf.function(loss, autograph=False).get_concrete_function(layers, *table, rows),
        tf.function(run_stage, autograph=False).get_concrete_function(
            layers, firsts, seconds, *table, batches, number, number
        ),
    )
