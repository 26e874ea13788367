"""Factor solutions whose density is sound, but whose loadings cannot be read as they stand."""

from collections.abc import Sequence

import numpy as np

from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.typing import Indices

# Noise counts as none below these shares of what the other columns leave unexplained, and of the
# whole variance.
_LEAST_SHARE_OF_RESIDUAL, _LEAST_SHARE_OF_VARIANCE = 0.02, 1e-5


def ledermann_bound(table: Table) -> int:
    """Return the largest M with (D - M)² ≥ D + M, for the D columns that vary.

    Beyond it a model has more parameters than the covariance has entries.
    """
    n_columns = np.count_nonzero(table.variance)
    return int((2 * n_columns + 1 - np.sqrt(8 * n_columns + 1)) / 2)


def heywood_columns(density: Density, table: Table) -> Indices:
    """Find the columns that vary, but that a density in working units leaves without noise.

    A small ψ_d alone may just be a precise column. Small beside Var(x_d | the other columns), it
    means that a factor has become a copy of the column. That ratio is ψ_d (C⁻¹)_dd.
    """
    whitened = density.loadings[0] / np.sqrt(density.noise.T)
    axes, lengths, _ = np.linalg.svd(whitened, full_matrices=False)
    of_residual = 1 - axes**2 @ (lengths**2 / (1 + lengths**2))
    is_exact = density.noise[0] < _LEAST_SHARE_OF_VARIANCE * table.variance
    return np.flatnonzero(is_exact | (of_residual < _LEAST_SHARE_OF_RESIDUAL))


def warn_if_degenerate(density: Density, table: Table, names: Sequence[object]) -> None:
    """Warn of a solution that is not identified, or else of a Heywood case."""
    if density.rank > (bound := ledermann_bound(table)):
        remedy = f"Use n_components={bound} or fewer" if bound else "One factor needs 3 columns"
        warn(
            f"This factor model is not identified: {np.count_nonzero(table.variance)} varying "
            f"column(s) determine at most {bound} factor(s) (Ledermann's bound), not "
            f"{density.rank}. Other loadings and noise variances fit equally well. {remedy}."
        )
    elif len(columns := heywood_columns(density, table)):
        labels = [names[column] for column in columns]
        warn(
            f"Heywood case: the factors leave column {frames.listing(labels)} with no noise, so "
            "its loadings and communality are at a boundary. The usual causes are too many "
            "factors, too few rows, or a column that others determine."
        )
