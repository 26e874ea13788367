"""Predictions of chosen cells, at a cost that does not depend on how many are not chosen."""

import numpy as np

from ppca_tfp.data.rows import Rows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.predict import for_each_block
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.typing import Array, Indices


def cell_moments(
    density: Density, data: Array | Rows, rows: Indices, columns: Indices
) -> tuple[Array, Array]:
    """Return the predictive mean and variance of each cell (rows[i], columns[i]), as a gap.

    The formulas are those of `predict.Predictive`, taken a cell at a time.
    """
    order = np.argsort(rows, kind="stable")
    sorted_rows = rows[order]
    mean, variance = np.empty((2, len(rows)))
    coefficients = density.stacked_coefficients
    width = density.n_clusters * (density.rank + 1) ** 2

    def visit(block: slice, conditional: Conditional) -> None:
        first, last = np.searchsorted(sorted_rows, [block.start, block.stop])
        for part in row_slices(first, last, width):
            cells = order[part]
            mean[cells], variance[cells] = _moments(
                density, coefficients, conditional, rows[cells] - block.start, columns[cells]
            )

    for_each_block(density, data, visit)
    return mean, variance


def _moments(
    density: Density, coefficients: Array, conditional: Conditional, rows: Indices, columns: Indices
) -> tuple[Array, Array]:
    latent, chosen = conditional.latent.take(rows, -1), coefficients.take(columns, -1)
    root = conditional.root.take(rows, -1, mode="clip")  # Complete rows share their one root.
    means = np.einsum("ikc,ikc->kc", latent, chosen)
    whitened = np.einsum("ijkc,jkc->ikc", root, chosen[:-1])
    variances = density.noise[:, columns] + density.sign * np.square(whitened).sum(axis=0)
    if density.uncertainty is not None:
        uncertainty = density.uncertainty[:, columns]
        latent, root = latent.transpose(1, 2, 0)[..., None, :], root.transpose(2, 3, 0, 1)
        variances += ((latent @ uncertainty) * latent).sum(axis=(-2, -1))
        variances += ((root @ uncertainty[..., :-1, :-1]) * root).sum(axis=(-2, -1))
    weights = conditional.responsibilities[:, rows]
    mean = means[0] + (weights * (means - means[0])).sum(axis=0)
    return mean, np.maximum((weights * (variances + (means - mean) ** 2)).sum(axis=0), 0)
