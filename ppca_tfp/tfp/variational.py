"""The ELBO of a program: `tfp.vi` for the shared variables, and Newton's steps for each row's."""

from typing import Any

import numpy as np

from ppca_tfp.inference.adam import FIRST_RATE, STAGE_STEPS, with_gradient
from ppca_tfp.inference.tensorflow import new_seed, tf, tfp
from ppca_tfp.tfp.compiled import Compiled, Observed
from ppca_tfp.tfp.rows import RowGaussians, cubature
from ppca_tfp.tfp.surrogates import Given, MeanField
from ppca_tfp.typing import Array, Indices

_CHECKED_BATCHES = 4
_FOLLOWING_STEPS = 10


class ProgramElbo:
    """Each step takes `size` rows of the table (N, D), at a draw of u and at its mirror image.

    The pair cancels most of the noise in both gradients. `rows` is improved in place.
    """

    def __init__(
        self,
        compiled: Compiled,
        data: Array,
        surrogate: MeanField | Given,
        rows: RowGaussians,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        self._compiled, self._data, self._size, self._rng = compiled, data, size, rng
        self._surrogate, self._rows, self.variables = surrogate, rows, surrogate.variables
        self._order, self._n_observed = rng.permutation(len(data)), np.isfinite(data).sum()
        self._loss = tf.function(self._loss_and_gradients, autograph=False)
        self._check_seed = int(rng.integers(2**31))
        self.latest, self._steps_to_wait = self._batch(0), 0

    def step(self, number: int, rate: float) -> tuple[float, Array]:
        """Take the next rows of the shuffled table. Whole passes keep noise from adding up.

        The rows' steps are noisy too, so they shorten with Adam's, unless they are rare.
        """
        share = min(rate / FIRST_RATE * _FOLLOWING_STEPS * len(self._data) / self._size, 1)
        return self._visit(number, self._rng, share)

    def check(self) -> float:
        """Take the first few batches."""
        rng = np.random.default_rng(self._check_seed)
        numbers = range(min(len(self._data) // self._size, _CHECKED_BATCHES))
        return float(np.mean([self._visit(number, rng, 0)[0] for number in numbers]))

    def reanchor(self) -> None:
        """Re-express the surrogate."""
        self._surrogate.reanchor()

    def expand(self) -> None:
        """Bring the rows, taken together, to their prior.

        Most programs can stretch or shift their rows' variables and undo that in the shared ones,
        and gradients barely feel such a change. So the rows make it, and then wait for the shared
        variables to follow. That is parameter expansion (Liu, Rubin and Wu, 1998).
        """
        shared, points, gradients = self._surrogate.centre(), list[Array](), list[Array]()
        cells = self._compiled.cells(np.full((self._size, self._data.shape[1]), np.nan))
        for number in range(min(-(-len(self._data) // self._size), STAGE_STEPS)):
            own = self._rows.take(self._batch(number)).points(cubature(self._rows.size, self._rng))
            of_prior = self._compiled.gradients(shared, own, cells, np.ones(own.shape[:2]))[2]
            points.extend(own)
            gradients.extend(of_prior.numpy())
        self._rows.expand(np.vstack(points), np.vstack(gradients))
        self._steps_to_wait = _FOLLOWING_STEPS

    def _batch(self, number: int) -> Indices:
        return self._order.take(number * self._size + np.arange(self._size), mode="wrap")

    def _visit(self, number: int, rng: np.random.Generator, share: float) -> tuple[float, Array]:
        self.latest = ids = self._batch(number)
        rows, cells = self._rows.take(ids), self._compiled.cells(self._data[ids])
        shocks = cubature(self._rows.size, rng)
        both = np.vstack([shocks, -shocks])
        seed = new_seed(rng)
        loss, gradient, slopes = (
            part.numpy() for part in self._loss(rows.points(both), cells, seed)
        )
        entropy = rows.entropy().mean() * len(self._data)
        self._steps_to_wait -= 1
        if share and rows.mean.size and (self._steps_to_wait < 0 or not np.isfinite(loss)):
            self._rows.put(ids, rows.improved(both, slopes, share))
        return (entropy - loss) / self._n_observed, gradient

    def _loss_and_gradients(self, points: Any, cells: Observed, seed: Any) -> tuple[Any, Any, Any]:
        """Return the loss but for the rows' entropy, its gradient, and those of the rows in v."""
        weight = len(self._data) / self._size / (points.shape[0] // 2)
        weights = np.full((points.shape[0] // 2, self._size), weight)
        slopes: list[Any] = []

        def loss_at(sign: float, half: Any) -> Any:
            @tf.custom_gradient
            def log_density(shared: Any) -> Any:
                prior, rows = self._compiled.values(shared, half, cells)
                of_prior, of_rows, by_row = self._compiled.gradients(shared, half, cells, weights)
                slopes.append(by_row / weight)
                return prior + weight * tf.reduce_sum(
                    rows
                ), lambda scale: scale * (of_prior + of_rows)

            return tfp.vi.monte_carlo_variational_loss(
                self._surrogate.target(log_density),
                self._surrogate.distribution(np.float64(sign)),
                gradient_estimator=tfp.vi.GradientEstimators.REPARAMETERIZATION,
                seed=seed,
            )

        halves = tf.split(points, 2)
        loss, gradient = with_gradient(
            lambda: sum(map(loss_at, (1, -1), halves)) / 2, self.variables
        )
        return loss, gradient, tf.concat(slopes, 0)
