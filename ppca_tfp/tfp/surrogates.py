"""Trainable posteriors of a program's shared variables: independent normals, or a user's own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfb, tfd
from ppca_tfp.tfp.posterior import KEPT_DRAWS, SharedPosterior
from ppca_tfp.tfp.program import Program
from ppca_tfp.tfp.start import Normals
from ppca_tfp.typing import Array


class MeanField:
    """Independent normals for u, which the program's bijectors take to each variable's support.

    Adam moves every variable by about the same amount. So a mean is measured from an anchor, in the
    width that one row would leave it: √N times its own, but no more than its prior's.
    """

    def __init__(self, start: Normals, prior_width: Array, n_rows: int) -> None:
        self._prior_width, self._n_rows = prior_width, n_rows
        self._anchor, self._unit = (tf.Variable(start.centre, trainable=False) for _ in range(2))
        self._offset, self._log_std = (
            tf.Variable(0 * start.centre),
            tf.Variable(np.log(start.width)),
        )
        self.variables = [self._offset, self._log_std]
        self.reanchor()

    def distribution(self, sign: Any) -> Any:
        """Return q(u). With one seed, the signs 1 and -1 give draws that mirror each other."""
        shocks = tfd.Independent(tfd.Normal(tf.zeros_like(self._log_std), 1), 1)
        return tfb.Shift(self._mean())(tfb.Scale(sign * tf.exp(self._log_std)))(shocks)

    def target(self, log_density: Callable[[Any], Any]) -> Callable[..., Any]:
        """Restate a density over u as one over a single draw of `distribution`."""
        return lambda draws: log_density(draws[0])[None]

    def reanchor(self) -> None:
        """Move the anchor to the means, and fit the steps to the present widths."""
        mean, std, _ = self.posterior()
        self._anchor.assign(mean)
        self._offset.assign(0 * mean)
        self._unit.assign(
            np.minimum(std * np.sqrt(self._n_rows), np.maximum(self._prior_width, std))
        )

    def centre(self) -> Array:
        """Return the mean of u."""
        return self._mean().numpy()

    def posterior(self) -> SharedPosterior:
        """Return the means and standard deviations."""
        return SharedPosterior(self.centre(), np.exp(self._log_std.numpy()))

    def _mean(self) -> Any:
        return self._anchor + self._unit * self._offset


class Given:
    """A user's trainable joint over the shared variables, in their own supports."""

    def __init__(self, surrogate: Any, program: Program, start: Array) -> None:
        self._program = program
        values = {name: value.numpy() for name, value in program.shared_values(start).items()}
        if not isinstance(surrogate, tfd.Distribution):
            surrogate = surrogate(values)
        self._surrogate, self.variables = surrogate, list(surrogate.trainable_variables)
        wanted = {name: value.shape for name, value in values.items()}
        draw = surrogate.sample(seed=[0, 0])
        named = draw._asdict() if hasattr(draw, "_asdict") else draw
        found = (
            {name: tuple(value.shape) for name, value in named.items()}
            if isinstance(named, dict)
            else {}
        )
        if found != wanted or not self.variables:
            raise ValueError(
                "surrogate must be a joint distribution with trainable variables, over the shared "
                f"variables {wanted}; got {found} and {len(self.variables)} trainable variable(s)."
            )

    def distribution(self, sign: Any) -> Any:
        """Return the surrogate, which has no mirror image."""
        return self._surrogate

    def target(self, log_density: Callable[[Any], Any]) -> Callable[..., Any]:
        """Restate a density over u as one over a single draw of `distribution`."""

        def of_draws(*ordered: Any, **named: Any) -> Any:
            draws = named or dict(zip(self._surrogate.dtype._fields, ordered, strict=True))
            shared, stretch = self._program.unconstrained({k: v[0] for k, v in draws.items()})
            return tf.cast(log_density(shared) - stretch, tf.nest.flatten(draws)[0].dtype)[None]

        return of_draws

    def reanchor(self) -> None:
        """Leave the variables as the user made them."""

    def centre(self) -> Array:
        """Return the mean of u."""
        return self.posterior().mean

    def posterior(self) -> SharedPosterior:
        """Return draws of u, since the surrogate itself cannot be saved without its code."""
        draws = self._surrogate.sample(KEPT_DRAWS, seed=[0, 0])
        named = draws._asdict() if hasattr(draws, "_asdict") else draws
        shared = self._free(named).numpy()
        return SharedPosterior(shared.mean(axis=0), shared.std(axis=0), shared)

    @tf.function(autograph=False)
    def _free(self, draws: dict[str, Any]) -> Any:
        return tf.map_fn(
            lambda draw: self._program.unconstrained(draw)[0], draws, fn_output_signature=tf.float64
        )
