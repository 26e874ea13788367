"""Where a map starts: flat, along the table's principal axes."""

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.topographic.lattice import Shape
from ppca_tfp.typing import Array


def principal_layout(
    nodes: Array, shape: Shape, table: Table, rng: np.random.Generator
) -> tuple[Array, float]:
    """Lay nodes (K, Q) along the first Q principal axes, with the table's variance along each.

    The longest side of the grid's `shape` takes the first axis. Returns the nodes' places
    (K, D) in working units, and the variance along the next axis, or the last if there is none.
    """
    rank = min(nodes.shape[1] + 1, table.n_columns, table.n_rows)
    linear = spectral_start(table, rank, rng)
    loadings = linear.loadings[0]
    lengths = np.linalg.norm(loadings, axis=0)
    variances = lengths**2 + linear.noise[0, 0]
    axes = loadings * np.sqrt(variances) / np.where(lengths > 0, lengths, 1)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(rank)])
    order = np.argsort(np.negative(shape[::-1]), kind="stable")[:rank]
    standard = (nodes - nodes.mean(axis=0)) / nodes.std(axis=0)
    return standard[:, order] @ axes[:, : len(order)].T, float(variances[-1])
