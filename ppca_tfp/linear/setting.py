"""A linear model's table, start and priors, in the units in which TensorFlow fits it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.minibatch import data_unit
from ppca_tfp.joints.factor_analysis import collapsed_factor_analysis
from ppca_tfp.joints.ppca import collapsed_ppca, ppca
from ppca_tfp.joints.units import Units
from ppca_tfp.typing import Array


class Setting:
    """What VI and HMC both begin from. All is for the table divided by `unit`.

    With more columns than rows, the prior outweighs the table in setting the length of each column
    of W. So the default prior expects of each the share of the variance that it has in `start`.

    Parameters
    ----------
    start : a density in working units, of K clusters.
    noise : "isotropic", "diagonal", or "known" to keep that of `start`.
    priors : the user's, as `Units` takes them.
    loadings_std : in working units, for a joint that learns the scale of W.

    Attributes
    ----------
    units : the joint's priors.
    start : moved toward any prior of the user's, as far as a normal one would draw it.
    shares : the Λ (K, M, M) of the default prior on W.
    prior_precision : roughly that of each entry of [W, μ], (K, D, M + 1).
    noise_precision : the same for the noise variance; 0 under the default prior.
    floor : the least noise variance, one number or (D,).
    """

    def __init__(
        self,
        table: Table,
        start: Density,
        noise: str,
        priors: Mapping[str, Any] | None = None,
        loadings_std: Array | None = None,
        relative_floor: float = RELATIVE_NOISE_FLOOR,
    ) -> None:
        self.table, self.noise, self.unit = table, noise, data_unit(table)
        units = Units.of(table, priors=priors).standardised()
        self.start = start = start.scaled(np.full(table.n_columns, 1 / self.unit))
        assert units.column_std is not None
        variances = units.column_std**2
        shares = _variance_shares(start, variances, table.counts)
        self.shares = shares[..., None] * np.eye(start.rank)
        self.units = replace(units, shares=self.shares[0 if len(shares) == 1 else ...])
        self.floor = relative_floor * (variances if noise == "diagonal" else variances.mean())
        self.prior_precision, self.noise_precision = np.ones_like(start.coefficients), np.zeros(())
        if loadings_std is None:
            self.prior_precision[..., :-1] /= variances[:, None] * shares[:, None]
        else:
            self.prior_precision[..., :-1] /= (loadings_std / self.unit) ** 2
        if priors:
            self._heed_priors()

    def gaussian_joint(self, n_rows: int, mask: Any, is_collapsed: bool = True) -> Any:
        """Return the joint of factor analysis for "diagonal" noise, and otherwise of PPCA."""
        shape = n_rows, self.start.n_columns, self.start.rank
        if self.noise == "diagonal":
            return collapsed_factor_analysis(*shape, mask, self.units)
        known = self.start.noise[0, 0] if self.noise == "known" else None
        return (collapsed_ppca if is_collapsed else ppca)(*shape, known, mask, self.units)

    def in_working_units(self, density: Density) -> Density:
        """Multiply a density by `unit`."""
        return density.scaled(np.full(density.n_columns, self.unit))

    def _heed_priors(self) -> None:
        units, counts, noise = self.units, self.table.counts, self.start.noise[0]
        shape, coefficients = list(self.start.loadings.shape[1:]), self.start.coefficients[0]
        if "noise_variance" in units.priors:
            if self.noise == "diagonal":
                prior, n_cells = units.column_noise_prior(shape[:1]), counts
            else:
                prior, n_cells = units.shared_noise_prior([]), counts.sum()
            centre, self.noise_precision = prior.normal_likeness()
            noise = _blended(noise, n_cells / noise**2 / 2, centre, self.noise_precision)
        priors: dict[str, tuple[Any, Any]] = {
            "loadings": (units.loadings_prior(shape), np.s_[:, :-1]),
            "mean": (units.mean_prior(shape[:1], 1), np.s_[:, -1]),
        }
        from_cells = np.broadcast_to((counts / noise)[:, None], coefficients.shape)
        for prior, own in (priors[name] for name in priors if name in units.priors):
            centre, precision = prior.normal_likeness()
            self.prior_precision[0][own] = precision
            coefficients[own] = _blended(coefficients[own], from_cells[own], centre, precision)
        self.start = Density.gaussian(coefficients[:, -1], coefficients[:, :-1], noise)


def first_precisions(
    table: Table, loadings_std: Array, priors: Mapping[str, Any] | None
) -> tuple[Array, Array]:
    """Return α (M,) in working units for columns of W of this size, and the width of log α."""
    alpha, from_loadings = loadings_std**-2, table.n_columns * loadings_std**4 / 2
    precision = np.zeros(())
    if priors and "precision" in priors:
        centre, precision = Units(priors=priors).precision_prior(len(alpha)).normal_likeness()
        alpha = _blended(alpha, from_loadings, centre, precision)
    return alpha, (table.n_columns / 2 + precision * alpha**2) ** -0.5


def _blended(first: Array, first_precision: Array, second: Array, second_precision: Array) -> Array:
    """Return the mean of the product of two normal densities."""
    return first + (second - first) * second_precision / (first_precision + second_precision)


def _variance_shares(start: Density, variances: Array, counts: Array) -> Array:
    """Return the mean over d of E[w_dm²] / s_d², (K, M), for W known as well as n_d cells allow."""
    cells = np.maximum(start.weights[:, None] * counts, 1)
    doubt = np.minimum(start.noise / cells, variances / max(start.rank, 1))
    squares = start.loadings**2 + doubt[..., None]
    return np.mean(squares / np.maximum(variances, squares.sum(axis=2))[..., None], axis=1)
