"""How far each component of a heavy-tailed density trusts each cell of a block.

The trust ū of `likelihoods.student_t` and q(z) are each the best for the other, so they are updated
in turn, and every round raises the bound. The first round takes q(z) to be the prior. A gross cell
thus begins distrusted, and cannot drag z to itself and put the blame on the rest of its row.

Everything here is in units of the noise's scale, about the component's mean.
"""

from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.likelihoods import student_t
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.typing import Array, Indices

_MOST_ROUNDS = 50
# A row has settled once a round gains under this many nats a cell.
_SETTLED = 3e-5
#: A cell that is further out counts as this far, so that its square is still a number.
LARGEST_RESIDUAL = 1e150


class _Pairs(NamedTuple):
    """P pairs of a component and a row, ordered by component. The tables are (P, D).

    places : (P,), each k n + row.
    tails : κ, and 0 in the gaps.
    """

    places: Indices
    values: Array
    mask: Array
    tails: Array
    errors: Array | None

    def of(self, chosen: Indices) -> "_Pairs":
        """Return some of them."""
        return _Pairs._make(None if part is None else part.take(chosen, 0) for part in self)


class Trust:
    """The per-column tables of a density with `tails`, ready to meet blocks."""

    def __init__(self, density: Density) -> None:
        assert density.tails is not None
        self._density, self._tails, self._rank = density, density.tails, density.rank
        self._std = np.sqrt(density.column_noise)
        self._loadings = density.stacked_coefficients[:-1] / self._std
        self._products = small.packed_outer(self._loadings)
        self._doubt = None
        if density.uncertainty is not None:
            doubt = small.pack(density.uncertainty) / density.noise
            self._products += doubt[: len(self._products)]
            self._pull = doubt[small.packed_row(self._rank)][:-1].copy()
            self._doubt = small.trace_weighted(doubt)
        self._traces = small.trace_weighted(self._products.copy())

    def weigh(self, block: Block, start: Array | None = None) -> Block:
        """Return the block with its `trust`, `precision` and `bound`.

        `start` is a trust to carry on from, which a like density gave to the same block.
        """
        mask = np.ones(block.values.shape) if block.mask is None else block.mask
        trust = self._settle(block._replace(mask=mask), start)
        precision = trust * mask
        if block.errors is not None:
            precision /= 1 + trust * block.errors / self._density.column_noise[:, None]
        return block._replace(
            mask=mask,
            precision=precision[0] if len(precision) == 1 else precision,
            trust=trust,
            bound=student_t.bound(trust, self._tails, mask),
        )

    def _settle(self, block: Block, start: Array | None) -> Array:
        """Return ū, (K, n, D), which is 1 in the gaps."""
        pairs, n_rows = self._pairs(block), len(block.values)
        found, top = np.empty(pairs.values.shape), 1 + self._tails
        # A round gains about (ν + 1) / 4 times the squared relative change in ū.
        gains = np.divide(top / 4, self._tails, out=np.zeros(len(top)), where=self._tails > 0)
        if start is None:
            spread = np.square(self._loadings).sum(axis=0).repeat(n_rows, axis=0)
            trust = self._updated(pairs, np.square(pairs.values) + spread)
        else:
            trust = start.reshape(found.shape)
        for _ in range(_MOST_ROUNDS):
            change, trust = trust, self._updated(pairs, self._misfits(pairs, trust, n_rows))
            change = np.minimum(change / trust, 2)
            change -= 1
            is_moving = np.square(change, out=change) @ gains > _SETTLED * len(top)
            if not is_moving.any() or (self._rank == 0 and pairs.errors is None):
                break
            # Leaving out a few rows would cost more than it saves.
            if 2 * is_moving.sum() < len(is_moving):
                found[pairs.places], moving = trust, np.flatnonzero(is_moving)
                pairs, trust = pairs.of(moving), trust[moving]
        found[pairs.places] = trust
        return found.reshape(len(self._std), *block.values.shape)

    def _pairs(self, block: Block) -> _Pairs:
        std, (n_clusters, n_columns) = self._std[:, None], self._std.shape
        mask: Any = block.mask
        values = block.values - self._density.means[:, None]
        values *= mask / std
        values.clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL, out=values)
        errors = None if block.errors is None else (block.errors / std**2).reshape(-1, n_columns)
        mask = np.tile(mask, (n_clusters, 1)) if n_clusters > 1 else mask
        places = np.arange(len(mask))
        return _Pairs(places, values.reshape(-1, n_columns), mask, mask * self._tails, errors)

    @staticmethod
    def _updated(pairs: _Pairs, misfits: Array) -> Array:
        """Return ū, reusing the misfits' memory."""
        misfits *= pairs.tails
        misfits += 1
        return np.divide(1 + pairs.tails, misfits, out=misfits)

    def _misfits(self, pairs: _Pairs, trust: Array, n_rows: int) -> Array:
        """Return each cell's expected squared noise, under the best q(z) for this trust.

        Beside a known error s², the noise takes the share g = 1 / (1 + ū s²) of a residual.
        """
        ends = pairs.places.searchsorted(n_rows * np.arange(len(self._std) + 1)).tolist()
        runs = [(k, slice(*ends[k : k + 2])) for k in np.flatnonzero(np.diff(ends))]

        def over_columns(table: Array, cells: Array) -> Array:
            sums = np.empty((len(table), len(cells)))
            for k, run in runs:
                np.matmul(table[:, k], cells[run].T, out=sums[:, run])
            return sums

        def of_cells(table: Array, per_pair: Array) -> Array:
            cells = np.empty(trust.shape)
            for k, run in runs:
                np.matmul(per_pair[:, run].T, table[:, k], out=cells[run])
            return cells

        shares = None if pairs.errors is None else 1 / (1 + trust * pairs.errors)
        precision = trust * (pairs.mask if shares is None else pairs.mask * shares)
        system = over_columns(self._products, precision)
        system[small.packed_diagonal(self._rank)] += 1
        linear = 0.0 if self._doubt is None else -over_columns(self._pull, precision)
        precision *= pairs.values
        linear = linear + over_columns(self._loadings, precision)
        root = small.inverse_cholesky(system)
        latent = np.einsum("ji...,j...->i...", root, np.einsum("ij...,j...->i...", root, linear))
        misfits = of_cells(self._loadings, latent)
        misfits -= pairs.values
        misfits *= misfits
        misfits += of_cells(self._traces, small.packed_inverse(root))
        if self._doubt is not None:
            means = np.vstack([latent, np.ones(len(trust))])
            misfits += of_cells(self._doubt, small.packed_outer(means))
        return misfits if shares is None else shares**2 * misfits + (1 - shares) / trust
