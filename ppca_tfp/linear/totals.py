"""Say when a dimension is high only because some columns add up to another.

Such a sum leaves a direction without noise. A model with one noise variance then needs a component
for every other direction. That density is the right one, and fills gaps from the sum, so it stays.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppca_tfp.base.warning import warn
from ppca_tfp.data.frames import listing
from ppca_tfp.gaussian.density import Density

# The components must take up this share of the directions, and the weakest dwarf the noise.
_NEARLY_ALL, _NEGLIGIBLE = 0.8, 0.05


class TotalColumnWarning(UserWarning):
    """Some columns are tied by a sum, so the chosen dimension is not that of the signal."""


def warn_of_totals(density: Density, labels: Sequence[Any]) -> None:
    """Name the columns in any direction that a Gaussian, in working units, leaves without noise."""
    if not _NEARLY_ALL * density.n_columns <= density.rank < density.n_columns:
        return
    axes, lengths, _ = np.linalg.svd(density.loadings[0])
    parts = np.linalg.norm(axes[:, density.rank :], axis=1) * np.sqrt(density.variance)
    tied = np.flatnonzero(parts > _NEGLIGIBLE * parts.max()).tolist()
    if density.noise.max() < _NEGLIGIBLE * lengths[-1] ** 2 and len(tied) > 1:
        warn(
            f"A weighted sum of columns {listing([labels[d] for d in tied])} is nearly constant, "
            f"so the model keeps {density.rank} components for {density.n_columns} columns. That "
            "helps to fill gaps. If one is a total or a copy, drop it to find the dimension.",
            TotalColumnWarning,
        )
