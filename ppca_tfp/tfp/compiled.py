"""A program's log density and predictions on blocks of rows, compiled once for each size."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.tfp.program import Joint, Program
from ppca_tfp.typing import Array


class Observed(NamedTuple):
    """Rows as tensors: `x` (n, D), with a valid value in each gap, and the observed `mask`."""

    x: Any
    mask: Any


class Compiled:
    """Graph functions of u (P,), of v (J, n, L), which is J points for each row, and of `Observed`.

    `typical` (D,) is an observed value of each column. In a gap it keeps every gradient finite.
    """

    def __init__(self, joint: Joint, typical: Array) -> None:
        self.program, self.typical = Program(joint, len(typical)), typical
        # Apart, since a likelihood's logarithms cost more than all of its gradient.
        self.values, self.gradients = Graphs(self._values), Graphs(self._gradients)
        self.moments = Graphs(self._moments)
        self.row_values = Graphs(self._row_values, xla=False)
        # TensorFlow's own samplers are quicker than XLA's.
        self.draws = Graphs(self._draws, xla=False)
        self.new_rows = Graphs(self.program.sample_rows, xla=False)
        self._shared_values = Graphs(partial(for_each, self.program.shared_values), xla=False)

    def cells(self, rows: Array) -> Observed:
        """Take rows (n, D) with NaN in the gaps."""
        mask = ~np.isnan(rows)
        x = np.where(mask, rows, self.typical).astype(self.program.dtype.as_numpy_dtype)
        return Observed(tf.constant(x), tf.constant(mask))

    def shared_draws(self, draws: Array) -> dict[str, Array]:
        """Take draws of u, (S, C, P), to each shared variable's, (S, C, ...)."""
        values = self._shared_values(np.concatenate(draws))
        return {
            name: np.reshape(values[name], (*draws.shape[:2], *values[name].shape[1:]))
            for name in self.program.variables
            if name in values
        }

    def _values(self, shared: Any, local: Any, cells: Observed) -> tuple[Any, Any]:
        """Return log p(u), and the rows' log densities (J, n)."""
        prior, rows = self.program.log_density(shared, *_flat(local, cells))
        return prior, tf.reshape(rows, local.shape[:2])

    def _gradients(self, shared: Any, local: Any, cells: Observed, weights: Any) -> tuple[Any, ...]:
        """Return that of log p(u), and those in u and v of the rows' sum by `weights` (J, n)."""
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([shared, local])
            prior, rows = self._values(shared, local, cells)
        zero = tf.UnconnectedGradients.ZERO
        of_rows = tape.gradient(rows, [shared, local], weights, zero)
        return tape.gradient(prior, shared, None, zero), *of_rows

    def _moments(self, shared: Any, local: Any, cells: Observed) -> Any:
        """Return each cell's mean and variance, (2, n, D), over u (S, P) and v (S, J, n, L)."""

        def at(draw: tuple[Any, Any]) -> Any:
            points, x, mask = _flat(draw[1], cells)
            moments = self.program.trace(draw[0], points).likelihood.moments(x, mask)
            return _pooled(*(tf.reshape(part, [-1, *cells.x.shape]) for part in moments))

        each = tf.map_fn(at, (shared, local), fn_output_signature=cells.x.dtype)
        return _pooled(each[:, 0], each[:, 1])

    def _row_values(self, shared: Any, local: Any) -> Any:
        """Return the rows' own variables, side by side and averaged over the points."""
        n_points, n_rows, size = local.shape
        values = self.program.trace(shared, tf.reshape(local, [n_points * n_rows, size])).values
        parts = [
            tf.reshape(
                tf.experimental.numpy.moveaxis(values[name], axis, 0), [n_points, n_rows, -1]
            )
            for name, (_, axis, _) in self.program.variables.items()
            if axis is not None
        ]
        return tf.reduce_mean(tf.concat([tf.cast(part, tf.float64) for part in parts], 2), 0)

    def _draws(self, shared: Any, local: Any, cells: Observed, seed: Any) -> Any:
        """Draw the cells at each point, (J, n, D)."""
        points, x, mask = _flat(local, cells)
        drawn = self.program.trace(shared, points).likelihood.draw(x, mask, seed)
        return tf.reshape(drawn, [-1, *cells.x.shape])


def for_each(function: Callable[[Any], Any], vectors: Any) -> Any:
    """Stack the answers for each of `vectors` (S, P), by a loop within the graph."""
    dtypes = tf.nest.map_structure(lambda part: part.dtype, function(vectors[0]))
    return tf.map_fn(function, vectors, fn_output_signature=dtypes)


def _pooled(means: Any, variances: Any) -> Any:
    """Return the mean and variance of an even mixture over the first axis, stacked."""
    mean = tf.reduce_mean(means, 0)
    variances = tf.where(tf.math.is_inf(variances), variances, variances + (means - mean) ** 2)
    return tf.stack([mean, tf.reduce_mean(variances, 0)])


def _flat(local: Any, cells: Observed) -> tuple[Any, Any, Any]:
    """Make each point a row of its own."""
    n_points, n_rows, size = local.shape
    x, mask = (tf.tile(part, [n_points, 1]) for part in cells)
    return tf.reshape(local, [n_points * n_rows, size]), x, mask


class Graphs:
    """A function's graph for each size of its arguments, found more quickly than by `tf.function`.

    XLA fuses a likelihood's many small steps, if it knows them all, and is far quicker.
    """

    def __init__(self, function: Callable[..., Any], xla: bool = True) -> None:
        self._function, self._xla = function, xla
        self._graphs: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Take arrays, tensors and `Observed`. An int is a size, and so part of the graph."""
        parts = tf.nest.flatten(arguments)
        key = tuple(part if isinstance(part, int) else tuple(part.shape) for part in parts)
        tensors = [tf.convert_to_tensor(part) for part in parts if not isinstance(part, int)]

        def flat(*given: Any) -> Any:
            rest = iter(given)
            own = [part if isinstance(part, int) else next(rest) for part in parts]
            return self._function(*tf.nest.pack_sequence_as(arguments, own))

        if key not in self._graphs:
            traced = tf.function(flat, autograph=False, jit_compile=self._xla)
            self._graphs[key] = traced.get_concrete_function(*tensors)
        try:
            return self._graphs[key](*tensors)
        except tf.errors.InvalidArgumentError:
            if not self._xla:
                raise
            self._xla, self._graphs = False, {}
            return self(*arguments)
