"""The weights that best rebuild a row from its neighbours (Roweis and Saul, 2000)."""

import numpy as np

from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.nonlinear.points import means, variances
from ppca_tfp.typing import Array, Indices


def barycentric_weights(queries: Array, points: Array, found: Indices, reg: float) -> Array:
    """Return the w (n, k) that sum to 1 and minimise E ‖x - Σ_j w_j x_j‖² over x's neighbours.

    The neighbours' variances add to the diagonal of their Gram matrix, so uncertain ones count
    for less. So does `reg` times its trace.
    """
    count = found.shape[1]
    diagonal = np.arange(count)

    def solve(rows: slice) -> Array:
        around = points[found[rows]]
        spread = variances(around)
        around -= queries[rows, None]
        gram = means(around) @ means(around).swapaxes(1, 2)
        gram[:, diagonal, diagonal] += spread
        trace = np.trace(gram, axis1=1, axis2=2)
        gram /= np.where(trace > 0, trace, 1)[:, None, None]
        gram[:, diagonal, diagonal] += reg
        weights = np.linalg.solve(gram, np.ones(count))
        return weights / weights.sum(axis=1, keepdims=True)

    return by_blocks(solve, len(queries), count * max(count, points.shape[1]), count)
