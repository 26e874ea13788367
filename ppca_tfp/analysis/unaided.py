"""Variational fits that take no parameters from the NumPy route, so that they can check it.

The usual ones start from the NumPy fit, which is quicker, but would let a fault there pass for
agreement. PPCA needs nothing here, since it has `init="random"`.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.bayesian_pca import BayesianPCA
from ppca_tfp.linear.bayesian_pca.ard import stands_out
from ppca_tfp.linear.columns import DistinctColumns
from ppca_tfp.linear.factor_analysis import FactorAnalysis
from ppca_tfp.linear.ica import ICA, sources
from ppca_tfp.linear.ica.fitting import Mixing
from ppca_tfp.linear.starts import on_principal_axes, random_start


class UnaidedFactorAnalysis(FactorAnalysis):
    """Starts from random loadings."""

    def _solve(
        self, table: Table, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        return self._fit_joint(table, random_start(table, rank, rng), "diagonal", rng, controls)


class UnaidedBayesianPCA(BayesianPCA):
    """Starts from random loadings, and finds its own dimension.

    Gradients shrink a spare column but never remove it, so the fit is run again without such ones.
    """

    def _fit_approximately(
        self, columns: DistinctColumns, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        from ppca_tfp.linear.vi import fit_bayesian_pca

        def fit_from(start: Density) -> Fit[Any]:
            std = np.sqrt(np.mean(start.loadings[0] ** 2, axis=0))
            return fit_bayesian_pca(columns.table, start, std, rng, controls)

        fit = fit_from(random_start(columns.table, rank, rng))
        found = on_principal_axes(fit.parameters.density.point_estimate())
        if not (is_live := stands_out(found, columns.table)).all():
            fit = fit_from(replace(found, loadings=found.loadings[..., is_live]))
        posterior = replace(fit.parameters, density=columns.restore(fit.parameters.density))
        self._adopt_surrogate(posterior, columns.whole)
        return fit


class UnaidedICA(ICA):
    """Starts from scikit-learn's FastICA on the table with its gaps at the columns' means.

    The sources' densities are part of the model, so they must be given as `families`. From random
    loadings, a source can end under another's density.
    """

    families: list[str]

    def _noisy_start(self, table: Table, rank: int, rng: np.random.Generator) -> Mixing:
        peer = FastICA(rank, random_state=int(rng.integers(2**31)))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = peer.fit_transform(np.nan_to_num(table.working_rows()))
        # How well each density suits each source, either way up: (M, M, 2).
        either_way = np.multiply.outer(found.T, [1, -1]).swapaxes(1, 2).reshape(-1, 1)
        suitability = np.array([sources.log_density([name], either_way) for name in self.families])
        suitability = suitability.reshape(rank, rank, 2, -1).sum(axis=3)
        places, order = linear_sum_assignment(suitability.max(axis=2), maximize=True)
        signs = 1 - 2 * suitability[places, order].argmax(axis=1)
        start = Density.gaussian(peer.mean_, peer.mixing_[:, order] * signs, table.typical_variance)
        return Mixing(start, self.families, n_gaussian=0)
