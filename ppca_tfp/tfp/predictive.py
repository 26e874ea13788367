"""A fitted program's answers for rows (N, D) with NaN in the gaps, whether or not it has seen them.

Each row's own variables get a Gaussian posterior given u. A variational fit solves that once, at
the mean of u, as its ELBO supposes. A sampler's draws of u may differ by more than a row could
overlook, such as by a rotation, so there it is solved for each of several draws.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ppca_tfp.inference.minibatch import BATCH_ROWS
from ppca_tfp.inference.tensorflow import new_seed
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.tfp.compiled import Compiled, Observed
from ppca_tfp.tfp.conditional import Rows, effective_size, log_mean_exp, parts
from ppca_tfp.tfp.intervals import central_interval
from ppca_tfp.tfp.posterior import Encoder, Response, SharedPosterior
from ppca_tfp.tfp.rows import RowGaussians, cubature
from ppca_tfp.typing import Array, Indices, Mask

# The draws of u that a prediction is averaged over, and the draws behind a quantile.
_SHARED_DRAWS, _CELL_DRAWS = 16, 192
# A row is solved again at a u where its effective sample falls below this share of its usual one.
_ENOUGH_SHARE = 0.25

#: Draws of u, each with the posterior of some rows' own variables.
Posteriors = list[tuple[Array, RowGaussians]]


class Predictive:
    """`fitted` is the variational posterior, and `chains` (S, C, P) any draws that improve on it.

    The fit has compiled the program for blocks of `size` rows already.
    """

    def __init__(
        self,
        compiled: Compiled,
        fitted: SharedPosterior,
        response: Response,
        chains: Array | None,
        encoder: Encoder,
        size: int,
    ) -> None:
        self._compiled, self._encoder, self._size = compiled, encoder, size
        self._fitted, self._response = fitted, response
        self._centre, self._is_sampled = fitted.mean, chains is not None
        self._shared = fitted if chains is None else fitted._replace(draws=np.concatenate(chains))
        self._n_local = compiled.program.n_local

    def moments(self, data: Array) -> Array:
        """Return the mean and variance of every cell of each row with gaps, (2, N, D).

        A cell whose tails are too heavy for a mean has its median, and an infinite variance.
        """
        found, rng = np.zeros((2, *data.shape)), np.random.default_rng(0)
        shocks = [cubature(self._n_local, rng) for _ in range(_SHARED_DRAWS // 2)]
        shocks += [-each for each in shocks]
        for ids, cells, posteriors in self._gappy_blocks(data, _SHARED_DRAWS, rng):
            shared, solved = zip(*posteriors, strict=True)
            points = [rows.points(own) for rows, own in zip(solved, shocks, strict=True)]
            moments = self._compiled.moments(np.stack(shared), np.stack(points), cells).numpy()
            if np.isnan(moments).any():  # TFP has no formula, or the distribution has no mean.
                draws = self._draws(cells, posteriors, _CELL_DRAWS, rng)
                centre = np.where(np.isinf(moments[1]), np.median(draws, 0), draws.mean(0))
                moments = np.where(np.isnan(moments), [centre, draws.var(0)], moments)
            found[:, ids] = moments
        return found

    def interval(self, data: Array, tail: float) -> Array:
        """Return `data` with each gap at the ends of its interval, (2, N, D)."""
        tables, rng = np.repeat(data[None], 2, axis=0), np.random.default_rng(0)
        for ids, cells, posteriors in self._gappy_blocks(data, _SHARED_DRAWS, rng):
            rows, columns = np.nonzero(np.isnan(data[ids]))
            draws = self._draws(cells, posteriors, max(_CELL_DRAWS, round(5 / tail)), rng)
            tables[:, ids[rows], columns] = central_interval(draws[:, rows, columns].T, tail)
        return tables

    def draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete the rows several times, (n_draws, N, D). A table's rows share its draw of u."""
        tables = np.repeat(data[None], n_draws, axis=0)
        for ids, cells, posteriors in self._gappy_blocks(data, n_draws, rng):
            tables[:, ids] = np.where(
                cells.mask, data[ids], self._draws(cells, posteriors, n_draws, rng)
            )
        return tables

    def draw_shared(self, count: int, rng: np.random.Generator) -> Array:
        """Draw u independently, (count, P), with the moves that a row's own variables absorb."""
        draws = self._shared.sample(2 * count, rng)[:count]  # The other half may mirror these.
        return draws if self._is_sampled else self._response.added(draws, rng)

    def draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw new rows (n_rows, D) from the program, each share of them at its own draw of u."""
        program = self._compiled.program
        drawn = np.empty((n_rows, program.n_columns))
        shares = np.array_split(
            rng.permutation(n_rows), _SHARED_DRAWS + drawn.size // AFFORDABLE_CELLS
        )
        for ids, shared in zip(shares, self.draw_shared(len(shares), rng), strict=True):
            if len(ids):
                drawn[ids] = program.sample_rows(shared, len(ids), new_seed(rng))
        return drawn

    def latent_means(self, data: Array, width: int) -> Array:
        """Return the posterior means of the rows' own variables, side by side, (N, width)."""
        shocks = cubature(self._n_local, np.random.default_rng(0))
        found = np.empty((len(data), width))
        for ids, _, [(shared, rows)] in self._blocks(
            data, np.ones(len(data), bool), [self._centre]
        ):
            found[ids] = self._compiled.row_values(
                shared, rows.points(np.vstack([shocks, -shocks]))
            )
        return found

    def log_densities(self, data: Array) -> Array:
        """Return log p(observed cells | u) at the variational mean of u, (N,)."""
        found = np.zeros(len(data))
        for ids, size in self._groups(data, np.isfinite(data).sum(axis=1) > 0, 1):
            rows = Rows(self._compiled, data[ids], size, self._centre)
            found[ids] = log_mean_exp(rows.log_weights(rows.solved(self._encoder)))
        return found

    def scorer(self, data: Array) -> Callable[[Array], Array]:
        """Return a function from u (P,) to log p(observed cells | u), (N,), for many calls.

        The rows are solved once. Carried along, that proposal serves at another u too, but for rows
        whose weights it leaves far less even, and those go on from it.
        """
        at_centre = Rows(self._compiled, data, self._size, self._centre, is_reused=True)
        solved = at_centre.solved(self._encoder)
        enough = _ENOUGH_SHARE * effective_size(at_centre.log_weights(solved))

        def score(shared: Array) -> Array:
            rows = replace(at_centre, shared=shared)
            proposal = self._response.carried(solved, self._fitted, shared)
            weights = rows.log_weights(proposal)
            if len(ids := np.flatnonzero(effective_size(weights) < enough)):
                moved, rows = proposal.take(ids), replace(rows, data=data[ids])
                moved.settle(rows.gradients, np.arange(len(ids)))
                weights[:, ids] = rows.log_weights(moved)
            return log_mean_exp(weights)

        return score

    def _gappy_blocks(
        self, data: Array, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Indices, Observed, Posteriors]]:
        draws, has_gaps = self._shared.sample(count, rng), np.isnan(data).sum(axis=1) > 0
        for ids, cells, solved in self._blocks(
            data, has_gaps, list(draws) if self._is_sampled else [self._centre]
        ):
            yield (
                ids,
                cells,
                solved if self._is_sampled else [(draw, solved[0][1]) for draw in draws],
            )

    def _blocks(
        self, data: Array, is_needed: Mask, draws: list[Array]
    ) -> Iterator[tuple[Indices, Observed, Posteriors]]:
        """Yield the numbers of some needed rows, their cells, and their posteriors at each u."""
        for group, size in self._groups(data, is_needed, len(draws)):
            solved = [
                Rows(self._compiled, data[group], size, shared).solved(self._encoder)
                for shared in draws
            ]
            for part in parts(len(group), size):
                posteriors = [
                    (shared, rows.take(part)) for shared, rows in zip(draws, solved, strict=True)
                ]
                yield group[part], self._compiled.cells(data[group[part]]), posteriors

    def _groups(self, data: Array, is_needed: Mask, n_draws: int) -> Iterator[tuple[Indices, int]]:
        """Yield the numbers of some needed rows, and the size of their blocks.

        Many blocks are solved together, so that the few slow rows of each share their last steps.
        """
        needed = np.flatnonzero(is_needed)
        # Compiling for longer blocks takes about as long as answering this many short ones.
        size = (
            self._size if len(needed) < _SHARED_DRAWS * self._size else max(self._size, BATCH_ROWS)
        )
        width = n_draws * self._encoder.root.size + data.shape[1]
        for group in np.array_split(needed, 1 + len(needed) * width // AFFORDABLE_CELLS):
            if len(group):
                yield group, size

    def _draws(
        self, cells: Observed, posteriors: Posteriors, count: int, rng: np.random.Generator
    ) -> Array:
        """Draw all the cells at least `count` times, (S, n, D), equally often at each u."""
        shape = -(-count // len(posteriors)), *posteriors[0][1].means.shape
        return np.vstack(
            [
                self._compiled.draws(
                    shared, rows.points(rng.standard_normal(shape)), cells, new_seed(rng)
                )
                for shared, rows in posteriors
            ]
        )
