"""What the mixtures on a fold start from: its rows, filled by a single Gaussian and partitioned.

Tables are warped and not centred again, so a member serves for its fold and for the whole table.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import diagonals
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.scarcity import fluke_chance
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.mixture import full
from ppca_tfp.mixture.nearest import membership, nearest
from ppca_tfp.mixture.partition import Partition
from ppca_tfp.mixture.shrinkage import Shrinkage
from ppca_tfp.typing import Array, Indices, Mask


class Fold(NamedTuple):
    """A table with the cells `hidden` (N, D) turned into gaps.

    parent : a linear fit to it.
    filled : the table with its gaps at their means under that fit, or a better one.
    noise : (D,) the variance that those fills lack.
    """

    table: Table
    hidden: Mask
    effort: Effort
    parent: Density
    filled: Table
    noise: Array

    @classmethod
    def of(cls, data: Array, hidden: Mask, effort: Effort, linear: Density) -> Self:
        """Start from a linear fit, but not from its claim to know a column of a few cells.

        EM would take as many steps as there are rows to recover from that.
        """
        table = uncentred(data)
        linear = replace(linear, noise=np.maximum(linear.noise, fluke_chance(table.counts)))
        filled = uncentred(predict.impute(linear, data))
        return cls(table, hidden, effort, linear.point_estimate(), filled, linear.noise[0])

    def refilled(self, controls: Controls) -> Self:
        """Fill the gaps by one full Gaussian instead, with no noise to blur an exact relation."""
        fold, prior = self._replace(noise=fluke_chance(self.table.counts)), Shrinkage()
        start = prior.maximise(fold.products(np.zeros(self.table.n_rows, np.intp), 1))
        step = partial(full.step, self.table, prior=prior)
        gaussian = run_em(step, start, controls, is_monotone=False).parameters
        return fold._replace(filled=uncentred(gaussian.filled(self.table.data)))

    def labels(self, n_clusters: int, rng: np.random.Generator) -> Indices:
        """Label the rows by a rough k-means, with random emphasis on the columns for variety."""
        if n_clusters == 1:
            return np.zeros(self.table.n_rows, np.intp)
        scale = 1 / np.sqrt(rng.exponential(size=self.table.n_columns))
        rows = self.filled.in_units(self.filled.mean, scale, self.filled.variance / scale**2)
        block = rows.block()
        seeds = Partition(rows, rng.choice(block.values, n_clusters, replace=False))
        return nearest(block, seeds.improved().improved().centres)

    def products(self, labels: Indices, n_clusters: int) -> Array:
        """Return `Moments.products` for the filled rows by cluster, with their noise put back."""
        rows = np.column_stack([np.ones(len(labels)), self.filled.data])
        products = np.array([own.T @ own for own in (rows[labels == k] for k in range(n_clusters))])
        n_gaps = membership(labels, n_clusters) @ np.isnan(self.table.data)
        diagonals(products)[:, 1:] += n_gaps * self.noise
        return products


def uncentred(data: Array) -> Table:
    """Return a table whose working units are those of `data`."""
    table = Table(data)
    return table.in_units(np.zeros(table.n_columns), table.scale, table.variance)
