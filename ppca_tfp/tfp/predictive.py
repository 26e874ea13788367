"""A fitted program's answers for rows (N, D) with NaN in the gaps, whether or not it has seen them.

Each row's own variables get a Gaussian posterior given u. A variational fit solves that once, at
the mean of u, as its ELBO supposes. A sampler's draws of u may differ by more than a row could
overlook, such as by a rotation, so there it is solved for each of several draws.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import logsumexp

from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.tfp.compiled import Compiled, Observed
from ppca_tfp.tfp.fitting import BATCH_ROWS
from ppca_tfp.tfp.posterior import Encoder, SharedPosterior
from ppca_tfp.tfp.rows import RowGaussians, cubature
from ppca_tfp.typing import Array, Indices

# The draws of u that moments are averaged over, and the draws behind a quantile or a density.
_SHARED_DRAWS, _CELL_DRAWS = 16, 200


class Predictive:
    """`fitted` is the variational posterior, and `sampled` any draws that improve on it.

    Rows are answered in blocks of `size`, for which the fit has compiled the program already.
    """

    def __init__(
        self,
        compiled: Compiled,
        fitted: SharedPosterior,
        sampled: SharedPosterior | None,
        encoder: Encoder,
        size: int,
    ) -> None:
        self._compiled, self._encoder, self._size = compiled, encoder, size
        self._centre, self._shared, self._is_sampled = fitted.mean, sampled or fitted, bool(sampled)
        self._shocks = cubature(compiled.program.n_local, np.random.default_rng(0))

    def moments(self, data: Array) -> Array:
        """Return the mean and variance of every cell of each row with gaps, (2, N, D)."""
        found, n_local = np.zeros((2, *data.shape)), self._compiled.program.n_local
        for ids, block in self._blocks(data, np.isnan(data).any(axis=1)):
            rng, cells = np.random.default_rng(0), self._compiled.cells(block)
            each = np.array(
                [
                    self._compiled.moments(shared, rows.points(cubature(n_local, rng)), cells)
                    for shared, rows in self._posteriors(block, _SHARED_DRAWS, rng)
                ],
                np.float64,
            )
            with np.errstate(invalid="ignore"):
                moments = np.array([each[:, 0].mean(0), each[:, 1].mean(0) + each[:, 0].var(0)])
            if np.isnan(moments).any():  # TFP has no formula, or the distribution has no mean.
                draws = self._many_draws(block)
                moments = np.where(np.isnan(moments), [draws.mean(0), draws.var(0)], moments)
            found[:, ids] = moments[:, : len(ids)]
        return found

    def interval(self, data: Array, tail: float) -> Array:
        """Return `data` with each gap at the ends of its interval, (2, N, D)."""
        tables = np.repeat(data[None], 2, axis=0)
        for ids, block in self._blocks(data, np.isnan(data).any(axis=1)):
            rows, columns = np.nonzero(np.isnan(data[ids]))
            draws = self._many_draws(block, max(_CELL_DRAWS, round(5 / tail)))[:, rows, columns]
            tables[:, ids[rows], columns] = _interval(np.sort(draws.T), tail)
        return tables

    def draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete the rows several times, (n_draws, N, D). A table's rows share its draw of u."""
        tables, seed = np.repeat(data[None], n_draws, axis=0), rng.integers(2**63)
        for ids, block in self._blocks(data, np.isnan(data).any(axis=1)):
            posteriors = self._posteriors(block, n_draws, np.random.default_rng(seed))
            drawn = np.array([self._draw(block, *each, 1, rng)[0] for each in posteriors])
            tables[:, ids] = np.where(np.isnan(block), drawn, block)[:, : len(ids)]
        return tables

    def draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw new rows (n_rows, D) from the program, each block of them at its own draw of u."""
        size = int(np.clip(n_rows // _SHARED_DRAWS, 1, 16 * BATCH_ROWS))
        blocks = [
            self._compiled.program.sample_rows(
                shared, size, rng.integers(2**31, size=2, dtype=np.int32)
            )
            for shared in self._shared.sample(-(-n_rows // size), rng)
        ]
        return np.vstack([np.empty((0, self._compiled.program.n_columns)), *blocks])[:n_rows]

    def latent_means(self, data: Array) -> Array:
        """Return the posterior means of the rows' own variables, side by side, (N, width)."""
        parts, both = [], np.vstack([self._shocks, -self._shocks])
        for ids, block in self._blocks(data, np.ones(len(data), bool)):
            points = self._solved(self._centre, block).points(both)
            parts.append(self._compiled.row_values(self._centre, points).numpy()[: len(ids)])
        return np.vstack(parts).astype(np.float64)

    def log_densities(self, data: Array, shared: Array | None = None) -> Array:
        """Return log p(observed cells | u), (N,), at its mean, with v summed out by importance."""
        found, shared = np.zeros(len(data)), self._centre if shared is None else shared
        n_points, n_local = self._shocks.shape
        shocks = np.random.default_rng(0).standard_normal(
            (-(-_CELL_DRAWS // n_points // 4), n_points, n_local)
        )
        shocks = np.vstack([shocks, -shocks]) if n_local else shocks[:1]
        for ids, block in self._blocks(data, ~np.isnan(data).all(axis=1)):
            rows, evaluate = self._solved(shared, block), self._evaluate(shared, block)
            values = np.vstack([evaluate(rows.points(part))[0] for part in shocks])
            values += (np.square(shocks).sum(axis=2).reshape(-1, 1) - n_local) / 2 + rows.entropy()
            found[ids] = logsumexp(np.nan_to_num(values, nan=-np.inf), axis=0, b=1 / len(values))[
                : len(ids)
            ]
        return found

    def _blocks(self, data: Array, is_needed: np.ndarray) -> Iterator[tuple[Indices, Array]]:
        """Yield the numbers of some needed rows, and those rows repeated to fill a block."""
        needed = np.flatnonzero(is_needed)
        size = (
            self._size
            if len(needed) < BATCH_ROWS * self._size / 16
            else max(self._size, BATCH_ROWS)
        )
        for first in range(0, len(needed), size):
            ids = needed[first : first + size]
            yield ids, data[np.resize(ids, size)]

    def _evaluate(self, shared: Array, block: Array) -> Callable[[Array], tuple[Array, Array]]:
        cells, weights = (
            self._compiled.cells(block),
            tf.ones([len(self._shocks), len(block)], tf.float64),
        )

        def evaluate(points: Array) -> tuple[Array, Array]:
            _, values, _, _, gradients = self._compiled.gradients(shared, points, cells, weights)
            return values.numpy(), gradients.numpy()

        return evaluate

    def _solved(self, shared: Array, block: Array) -> RowGaussians:
        return self._encoder.guesses(block).solved(self._evaluate(shared, block), self._shocks)

    def _posteriors(
        self, block: Array, count: int, rng: np.random.Generator
    ) -> list[tuple[Array, RowGaussians]]:
        """Return draws of u, each with the posterior of the block's own variables."""
        draws = self._shared.sample(count, rng)
        if self._is_sampled:
            return [(shared, self._solved(shared, block)) for shared in draws]
        rows = self._solved(self._centre, block)
        return [(shared, rows) for shared in draws]

    def _draw(
        self, block: Array, shared: Array, rows: RowGaussians, count: int, rng: np.random.Generator
    ) -> Array:
        points = rows.points(rng.standard_normal((count, *rows.means.shape)))
        seed = rng.integers(2**31, size=2, dtype=np.int32)
        return self._compiled.draws(shared, points, self._compiled.cells(block), seed).numpy()

    def _many_draws(self, block: Array, count: int = _CELL_DRAWS) -> Array:
        rng, each = np.random.default_rng(0), -(-count // _SHARED_DRAWS)
        return np.vstack(
            [
                self._draw(block, *pair, each, rng)
                for pair in self._posteriors(block, _SHARED_DRAWS, rng)
            ]
        )


def _interval(draws: Array, tail: float) -> tuple[Array, Array]:
    """Return the ends (C,) that leave out about `tail` on each side of sorted draws (C, S).

    Tied draws, such as counts, go in or out together. What one end cannot leave out, the other does.
    """
    mirror, allowed = -draws[:, ::-1], 2 * (tail * (draws.shape[1] + 1) - 1)
    below = _left_out(draws, np.full(len(draws), allowed / 2))
    above = _left_out(mirror, allowed - below)
    below, each = _left_out(draws, allowed - above), np.arange(len(draws))
    low, high = draws[each, below], -mirror[each, above]
    return np.minimum(low, high), high


def _left_out(draws: Array, wanted: Array) -> Indices:
    """Return the count (C,) nearest to `wanted` of the least draws that splits no tie."""
    place = np.clip(wanted.round(), 0, draws.shape[1] - 1).astype(np.intp)
    value = np.take_along_axis(draws, place[:, None], axis=1)
    fewer, more = (draws < value).sum(axis=1), (draws <= value).sum(axis=1)
    return np.where((more - wanted < wanted - fewer) & (more < draws.shape[1]), more, fewer)
