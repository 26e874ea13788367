"""A user's TFP program, as a log density over unconstrained vectors.

Its variables are *shared*, or else they *belong to rows*, which shows in a shape that follows the
number of rows. The shared ones make one vector u (P,), and each row's make one vector v (L,).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.inference.tensorflow import tf, tfb, tfd, tfp
from ppca_tfp.tfp.likelihood import Likelihood, is_a, likelihood_of, unwrapped

#: Takes the numbers of rows and columns to a `JointDistributionCoroutineAutoBatched`.
Joint = Callable[[int, int], Any]


class Variable(NamedTuple):
    """A latent variable.

    shape : of its unconstrained form, without any axis of rows.
    row_axis : where its value has the rows, or None if it is shared.
    part : its place in u, or in v.
    """

    shape: tuple[int, ...]
    row_axis: int | None
    part: slice


class Trace(NamedTuple):
    """One run of a program.

    values : each latent variable's, in its own support.
    terms : each one's log density in unconstrained space: () if it is shared, and else (n,).
    """

    values: dict[str, Any]
    terms: dict[str, Any]
    likelihood: Likelihood


class Program:
    """The variables of `joint` for tables of `n_columns` columns, and the means to run it."""

    def __init__(self, joint: Joint, n_columns: int) -> None:
        if not callable(joint) or isinstance(joint, tfd.Distribution):
            raise TypeError(
                "joint must be a function of (n_rows, n_columns) that builds the joint "
                f"distribution; got a {type(joint).__name__}."
            )
        self.joint, self.n_columns = joint, n_columns
        # Neither size is the number of columns, so a transposed table shows.
        few, more = n_columns + 1, n_columns + 2
        self.names = _names(self._built(few))
        first, second = self._shapes(few), self._shapes(more)
        self.variables: dict[str, Variable] = {}
        self.n_shared = self.n_local = 0
        for name, shape in first.items():
            axes = [axis for axis, size in enumerate(shape) if size != second[name][axis]]
            if len(axes) > 1 or any(shape[axis] != few for axis in axes):
                raise ValueError(
                    f'"{name}" has shape {shape} for {few} rows and {second[name]} for {more}. A '
                    "variable must be shared by all rows, or have one axis of length n_rows."
                )
            own = tuple(np.delete(shape, axes).astype(int).tolist())
            if axes:
                part = slice(self.n_local, self.n_local + math.prod(own))
                self.variables[name], self.n_local = Variable(own, axes[0], part), part.stop
            else:
                part = slice(self.n_shared, self.n_shared + math.prod(own))
                self.variables[name], self.n_shared = Variable(own, None, part), part.stop
        if not self.n_shared:
            raise ValueError("The joint has no variable that the rows share, so nothing to learn.")

    @cached_property
    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        """Each latent variable's shape in its own support, with None for an axis of rows."""
        values = self.trace(tf.zeros([self.n_shared]), tf.zeros([1, self.n_local])).values
        return {
            name: tuple(
                None if axis == row_axis else size for axis, size in enumerate(values[name].shape)
            )
            for name, (_, row_axis, _) in self.variables.items()
        }

    @cached_property
    def axis_names(self) -> dict[str, list[str]]:
        """Name each shared variable's axes. One whose length follows `n_columns` is "column".

        A joint with a prior for each column suits only one width. There, the length must tell.
        """
        try:
            wider = Program(self.joint, self.n_columns + 1).shapes
        except Exception:  # It may fail in any way.
            wider = {
                name: tuple(size and size + 1 for size in shape)
                for name, shape in self.shapes.items()
                if shape.count(self.n_columns) == 1
            }
        names = {}
        for name, shape in self.shapes.items():
            if None not in shape:
                names[name] = [f"{name}_dim_{axis}" for axis in range(len(shape))]
                sizes = list(zip(shape, wider.get(name, shape), strict=False))
                if (growing := (self.n_columns, self.n_columns + 1)) in sizes:
                    names[name][sizes.index(growing)] = "column"
        return names

    def run(self, n_rows: int, choose: Callable[[str, Any], Any]) -> Any:
        """Give each latent variable `choose(name, distribution)`, and return that of "x".

        Whatever follows "x" is unobserved, and so says nothing of what precedes it.
        """
        steps, value = self._built(n_rows).model(), None
        for name in self.names:
            distribution = steps.send(value)
            if isinstance(distribution, tfd.JointDistributionCoroutine.Root):
                distribution = distribution.distribution
            if name == "x":
                break
            if isinstance(unwrapped(distribution), tfd.Deterministic | tfd.VectorDeterministic):
                value = distribution.mean()
            else:
                value = choose(name, distribution)
        return distribution

    def trace(self, shared: Any, local: Any) -> Trace:
        """Run at u (P,) and v (n, L)."""
        values, terms = {}, {}

        def choose(name: str, distribution: Any) -> Any:
            variable, inner = self.variables[name], unwrapped(distribution)
            free = tf.cast(self.part_of(name, shared, local), inner.dtype)
            bijector = support(inner)
            values[name] = bijector(free)
            n_event_axes = bijector.inverse_event_shape(inner.event_shape).rank
            term = inner.log_prob(values[name])
            term = tf.cast(term + bijector.forward_log_det_jacobian(free, n_event_axes), tf.float64)
            if variable.row_axis is not None and variable.row_axis >= term.shape.rank:
                raise coupled_rows(name)
            others = [axis for axis in range(term.shape.rank) if axis != variable.row_axis]
            terms[name] = tf.reduce_sum(term, others)
            return values[name]

        return Trace(values, terms, likelihood_of(self.run(local.shape[0], choose)))

    def log_density(self, shared: Any, local: Any, x: Any, mask: Any) -> tuple[Any, Any]:
        """Return log p(u), and log p(v, observed cells | u) for each row, (n,)."""
        _, terms, likelihood = self.trace(shared, local)
        prior, rows = tf.zeros([], tf.float64), tf.cast(likelihood.log_prob(x, mask), tf.float64)
        for name, term in terms.items():
            if self.variables[name].row_axis is None:
                prior += term
            else:
                rows += term
        return prior, rows

    def shared_values(self, shared: Any) -> dict[str, Any]:
        """Return the shared variables at u (P,), in their own supports."""
        values = self.trace(tf.convert_to_tensor(shared), tf.zeros([1, self.n_local])).values
        return {name: values[name] for name in values if self.variables[name].row_axis is None}

    def sample_rows(self, shared: Any, n_rows: int, seed: Any) -> Any:
        """Draw rows (n_rows, D) and their own variables, at u (P,)."""
        seeds = dict(zip(self.names, tfp.random.split_seed(seed, len(self.names)), strict=True))

        def choose(name: str, distribution: Any) -> Any:
            if self.variables[name].row_axis is not None:
                return distribution.sample(seed=seeds[name])
            free = tf.cast(self.part_of(name, shared, None), distribution.dtype)
            return support(unwrapped(distribution))(free)

        return tf.cast(self.run(n_rows, choose).sample(seed=seeds["x"]), tf.float64)

    def part_of(self, name: str, shared: Any, local: Any) -> Any:
        """Cut a variable's unconstrained form out of u (P,) or v (n, L)."""
        shape, row_axis, part = self.variables[name]
        if row_axis is None:
            return tf.reshape(shared[part], shape)
        rows_first = tf.reshape(local[:, part], [local.shape[0], *shape])
        return tf.experimental.numpy.moveaxis(rows_first, 0, row_axis) if row_axis else rows_first

    def unconstrained(self, values: dict[str, Any]) -> tuple[Any, Any]:
        """Return u (P,) for the shared variables' values, and log |d values / du|."""
        parts, log_determinants = [], []

        def choose(name: str, distribution: Any) -> Any:
            if self.variables[name].row_axis is not None:
                return tf.zeros(_shape(distribution), distribution.dtype)
            value = tf.cast(values[name], distribution.dtype)
            bijector = support(unwrapped(distribution))
            free = bijector.inverse(value)
            parts.append(tf.cast(tf.reshape(free, [-1]), tf.float64))
            stretch = bijector.forward_log_det_jacobian(free, free.shape.rank)
            log_determinants.append(tf.cast(stretch, tf.float64))
            return value

        self.run(1, choose)
        return tf.concat(parts, 0), tf.add_n(log_determinants)

    def _built(self, n_rows: int) -> Any:
        joint = self.joint(n_rows, self.n_columns)
        if not isinstance(joint, tfd.JointDistributionCoroutine):
            raise TypeError(
                "joint(n_rows, n_columns) must return a JointDistributionCoroutineAutoBatched; "
                f"got a {type(joint).__name__}."
            )
        return joint

    def _shapes(self, n_rows: int) -> dict[str, tuple[int, ...]]:
        """Return each latent variable's unconstrained shape, having checked that of "x"."""
        shapes = {}

        def choose(name: str, distribution: Any) -> Any:
            bijector = support(inner := unwrapped(distribution))
            if bijector is None or not inner.dtype.is_floating:
                raise ValueError(
                    f'"{name}" is a {type(inner).__name__}, and a discrete latent variable cannot '
                    "be fitted by gradients. Sum it out, as tfd.MixtureSameFamily does."
                )
            shapes[name] = tuple(bijector.inverse_event_shape(_shape(distribution)))
            return bijector(tf.zeros(shapes[name], inner.dtype))

        table = self.run(n_rows, choose)
        if (shape := tuple(_shape(table))) != (n_rows, self.n_columns):
            raise ValueError(
                f'"x" has shape {shape}, but joint({n_rows}, {self.n_columns}) must give it the '
                f"shape ({n_rows}, {self.n_columns}): a row for each row of the table."
            )
        self.dtype = table.dtype if table.dtype.is_floating else tf.float32
        likelihood_of(table)
        return shapes


def support(distribution: Any) -> Any:
    """Return a bijector onto a distribution's support, or None if that is discrete."""
    if is_a(distribution, "MixtureSameFamily"):
        return support(unwrapped(distribution.components_distribution))
    if isinstance(distribution, tfd.Dirichlet):  # TFP's own choice fails on NumPy 2.4.
        return tfb.IteratedSigmoidCentered()
    try:
        bijector = distribution.experimental_default_event_space_bijector()
    except NotImplementedError:
        return tfb.Identity()
    return bijector and _logarithmic(bijector)


def _logarithmic(bijector: Any) -> Any:
    """Replace softplus by exp, under which a step changes a scale of any size by the same share."""
    if isinstance(bijector, tfb.Chain):
        return tfb.Chain(list(map(_logarithmic, bijector.bijectors)))
    return tfb.Exp() if isinstance(bijector, tfb.Softplus) else bijector


def coupled_rows(name: str) -> ValueError:
    """Return the error for a variable through which a row depends on others, or on its place."""
    return ValueError(
        f'Through "{name}", a row depends on the other rows or on its place among them. Rows must '
        "be independent and alike given the shared variables, or new rows could not be answered."
    )


def _shape(distribution: Any) -> Any:
    return distribution.batch_shape.concatenate(distribution.event_shape)


def _names(joint: Any) -> list[str]:
    names = list(joint.dtype._fields)
    if "x" not in names:
        raise ValueError(
            f'The joint has no variable named "x", only {", ".join(map(repr, names))}. Pass '
            'name="x" to the distribution of the table.'
        )
    return names
