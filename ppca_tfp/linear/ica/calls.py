"""The calls of a fitted model whose latent variables are independent and not Gaussian."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import null_space
from sklearn.utils.metaestimators import available_if

from ppca_tfp.arguments import check_count
from ppca_tfp.base.report import Tables
from ppca_tfp.gaussian import affine, predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.limits import check_size
from ppca_tfp.linear.ica import sources
from ppca_tfp.linear.ica.propagation import Sources
from ppca_tfp.linear.variational_model import VariationalLinearModel
from ppca_tfp.typing import Array, Mask, TableLike


class SourceModel(VariationalLinearModel):
    """x = A s + μ + noise. `density_` holds the parameters, as the Gaussian of equal covariance.

    A noiseless model answers exactly for complete rows. All other rows get the Gaussian posterior
    of expectation propagation.
    """

    source_densities_: list[str]
    _is_noiseless_: bool = False

    _component_prefix, _has_principal_axes = "IC", False

    def transform(self, X: TableLike) -> Array:
        """Return the sources, E[s | observed cells], (N, M)."""
        data = self._new_rows(X)
        found, inexact = self._unmix(data)
        if inexact.any():
            found[inexact] = predict.latent_means(self._density, data[inexact])[:, 0]
        return found

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean (N, M) and covariance (N, M, M) of s given each row's observed cells."""
        if not self._is_noiseless_:
            return super().posterior(X)
        data = self._new_rows(X)
        shape = (len(data), self.n_components_, self.n_components_)
        check_size("These covariances", shape, "Pass fewer rows at a time.")
        (mean, inexact), covariance = self._unmix(data), np.zeros(shape)
        mean[inexact], covariance[inexact] = super().posterior(data[inexact])
        return Posterior(mean, covariance)

    def _tables(self, X: TableLike | None) -> Tables:
        tables = super()._tables(X)
        tables["variance"]["density"] = self.source_densities_
        return tables

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_rows(X)
        (found, inexact), scores = self._unmix(data), np.empty(len(data))
        scores[inexact] = predict.log_density(self._density, data[inexact])
        if not inexact.all():
            scores[~inexact] = self._noiseless_scores(data[~inexact], found[~inexact])
        return scores

    @available_if(lambda model: model._is_noiseless_)
    def distribution(self) -> Any:
        """Return the density of one row as a TFP distribution. With noise there is no such form."""
        from ppca_tfp.joints.ica import noiseless_marginal

        std = np.sqrt(self.density_.noise[0])[:, None]
        basis = np.hstack([self.loadings_, std * null_space((self.loadings_ / std).T)])
        return noiseless_marginal(self.source_densities_, basis, self.mean_)

    def joint_distribution(self, n_rows: int) -> Any:
        """Return the TFP joint of `n_rows` rows "x" and their sources "latent"."""
        from ppca_tfp.joints.ica import generative

        self._require_fit()
        parameters = self.loadings_, self.mean_, self.density_.noise[0]
        return generative(check_count("n_rows", n_rows, 1), self.source_densities_, *parameters)

    @property
    def _density(self) -> Density:
        unmixing = self.components_ if self._is_noiseless_ else None
        return replace(self.density_, prior=Sources(self.source_densities_, unmixing))

    def _count_parameters(self) -> int:
        """Every entry of A counts, since turning the sources changes the density."""
        n_columns, rank = self.loadings_.shape
        has_noise = rank < n_columns or not self._is_noiseless_
        return n_columns * (rank + 1) + has_noise

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        return {"n_components": min(self.n_components_, n_rows - 1)}

    def _unmix(self, data: Array) -> tuple[Array, Mask]:
        """Apply the unmixing matrix, and tell for which rows that is not the answer."""
        found = affine.project(data, self.mean_, self.density_.variance, self.components_.T)
        return found, np.isnan(found[:, 0]) | (not self._is_noiseless_)

    def _noiseless_scores(self, data: Array, found: Array) -> Array:
        """The sources' density, times that of the noise at right angles to them."""
        std = np.sqrt(self.density_.noise[0])
        residual = (data - self.mean_ - found @ self.loadings_.T) / std
        stretch = np.linalg.svd(self.loadings_ / std[:, None], compute_uv=False)
        constant = np.log(std).sum() + np.log(stretch).sum()
        constant += (len(std) - len(stretch)) * np.log(2 * np.pi) / 2
        prior = sources.log_density(self.source_densities_, found)
        return prior - np.vecdot(residual, residual) / 2 - constant
