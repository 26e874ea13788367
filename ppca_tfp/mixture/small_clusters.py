"""Find the clusters that were too small to show in a sample, among the rows that fit worst."""

from collections.abc import Iterator

import numpy as np

from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.mixture.covariance_family import PLAIN_STEPS, Family, count_parameters
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.partition import rough_labels
from ppca_tfp.mixture.prior import Prior, column_variances
from ppca_tfp.mixture.samples import FEWEST_SAMPLED_ROWS
from ppca_tfp.selection import criteria
from ppca_tfp.typing import Array, Mask

_CANDIDATES = 8


def with_small_clusters(
    table: Table, density: Density, family: Family, rng: np.random.Generator
) -> Iterator[tuple[Density, float]]:
    """Yield the mixture with one more cluster each time, and how far that lowers its BIC.

    A cluster q of weight π adds Σ log(1 - π + π q(x) / p(x)) to the log-likelihood. Taking q as 0
    on all but the worst rows makes that cheap, and errs on the side of adding none.
    """
    if not isinstance(table.data, np.ndarray):
        table = table.of_rows(some_rows(table.n_rows, AFFORDABLE_CELLS // table.n_columns, rng))
    worst, prior = _worst_rows(table, density), Prior(1, family.typical_spread(density))
    rows = worst.working_rows()
    price = criteria.bic(0, count_parameters(family, 1, table.n_columns) + 1, table.n_rows)

    def grown(members: Mask, present: Array) -> tuple[float, Density, float]:
        """Fit a cluster to its members and choose them afresh, a few times over."""
        for _ in range(PLAIN_STEPS):
            own, weight = worst.of_rows(np.flatnonzero(members)), members.sum() / table.n_rows
            start = family.start(Groups(own, np.zeros(own.n_rows, np.intp), 1), 1, rng)
            cluster = family.run(own, start, prior, Controls(PLAIN_STEPS)).parameters
            odds = predict.log_density(cluster, rows) - present + np.log(weight / (1 - weight))
            if (odds > 0).sum() < 2 or ((odds > 0) == members).all():
                break
            members = odds > 0
        gain = np.logaddexp(odds, 0).sum() + table.n_rows * np.log1p(-weight)
        return 2 * gain - price, cluster, weight

    while True:
        present = predict.log_density(density, rows)
        labels = rough_labels(worst, _CANDIDATES, rng, PLAIN_STEPS)
        found = [grown(labels == k, present) for k in np.flatnonzero(np.bincount(labels) > 1)]
        # By the gain for each row, or one cluster that spans two groups would beat either's own.
        fall, cluster, weight = max(found, key=lambda each: each[0] / each[2])
        if fall <= 0:
            return
        density = Density(
            np.append(density.weights * (1 - weight), weight),
            np.vstack([density.means, cluster.means]),
            np.vstack([density.loadings, cluster.loadings]),
            np.vstack([density.column_noise, cluster.column_noise]),
        )
        yield density, fall


def _worst_rows(table: Table, density: Density) -> Table:
    """Return the rows with the least log density for each observed cell, in standard units."""
    kernel, log_std = Kernel(density, table.n_rows), np.log(column_variances(table)) / 2

    def of_rows(rows: slice) -> Array:
        block = table.block(rows)
        mask = np.ones((1, table.n_columns)) if block.mask is None else block.mask
        standard = kernel.condition(block).log_density + mask @ log_std
        return (standard / np.maximum(mask.sum(axis=1), 1))[:, None]

    scores = by_blocks(of_rows, table.n_rows, max(kernel.width, table.n_columns), 1)[:, 0]
    count = min(FEWEST_SAMPLED_ROWS, table.n_rows // 2)
    return table.of_rows(np.sort(np.argpartition(scores, count)[:count]))
