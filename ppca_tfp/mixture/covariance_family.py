"""What a shape of covariance (full, low rank, diagonal) must offer to be fitted in a mixture."""

from typing import Protocol

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.prior import Prior
from ppca_tfp.typing import Array

#: A run of so few steps gains nothing by extrapolating them.
PLAIN_STEPS = 4


class Family(Protocol):
    """A shape of covariance. Densities are in the table's working units."""

    @property
    def rank(self) -> int:
        """M, the rank of the covariance beyond its diagonal."""

    @property
    def seeks_subspaces(self) -> bool:
        """Whether clusters lie near subspaces, which EM finds slowly and k-means poorly."""

    def n_parameters(self, n_columns: int) -> int:
        """Count the free parameters of one cluster's covariance."""

    def start(self, groups: Groups, prior_rows: float, rng: np.random.Generator) -> Density:
        """Fit each group of rows by itself, roughly."""

    def conformed(self, density: Density) -> Density:
        """Return the nearest density of this family to one of the same rank."""

    def typical_spread(self, start: Density) -> Array:
        """Return the variances (D,) for the prior's imaginary rows."""

    def run(self, table: Table, start: Density, prior: Prior, controls: Controls) -> Fit[Density]:
        """Run EM. The history is the penalised log-likelihood per observed cell."""


def count_parameters(family: Family, n_clusters: int, n_columns: int) -> int:
    """Count the free weights, means and covariances."""
    return n_clusters * (1 + n_columns + family.n_parameters(n_columns)) - 1
