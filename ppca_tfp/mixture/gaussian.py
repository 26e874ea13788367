"""The mixture of Gaussians with full, diagonal or spherical covariances."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_choice
from ppca_tfp.base.heavy_tails import HeavyTailedModel
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.limits import check_size
from ppca_tfp.linear.guide import guided
from ppca_tfp.mixture import full, model
from ppca_tfp.mixture.covariance_family import Family, count_parameters
from ppca_tfp.mixture.diagonal import Diagonal
from ppca_tfp.mixture.restarts import fit_mixture
from ppca_tfp.typing import Array, Likelihood, Seed, TableLike


class GaussianMixture(HeavyTailedModel, model.LikelihoodMixture):
    """p(x) = Σ_k π_k N(x | μ_k, C_k), fitted by EM to the observed cells.

    Its latent variable is the cluster, as a one-hot vector: `transform` gives responsibilities.

    Parameters
    ----------
    n_clusters : K, from 1 to N. "auto" chooses up to 64 by BIC.
    covariance_type : "full", "diagonal" (or scikit-learn's "diag") or "spherical".
    n_init : the number of starts to compare. "auto" takes up to 8, or 4 on a large table.
        If clusters have fewer rows than columns, k-means compares them.
    init : "k-means++", or centres (K, D). EM then starts from the moments of the rows nearest
        to each, and the clusters keep their order.
    prior_rows : the weight, in rows, of a prior that keeps each cluster from collapsing. "auto" is
        a small fraction of a row unless rows are scarce; 0 gives plain maximum likelihood.
    warm_start : continue from the current clusters, if there are any.
    likelihood : "student_t" uses heavy-tailed noise, which downweights outlying cells; see
        `outlier_cells` and `degrees_of_freedom_`. A mapping sets it per column.
    scale : standardise the columns inside the model.
    max_iter : the maximum number of steps from the best start; by default 1,000.
    tol : stop when the estimated remaining gain is below this, in nats per observed cell; by
        default 1e-4, or 1e-3 a row if that is less.

    Attributes
    ----------
    covariances_ : (K, D, D), (K, D) or (K,) for the three types, in the data's units. Spherical
        covariances are (K, D) under `scale=True`.
    """

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        covariance_type: str = "full",
        n_init: int | str = "auto",
        init: str | ArrayLike = "k-means++",
        prior_rows: float | str = "auto",
        likelihood: Likelihood = "auto",
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.covariance_type = covariance_type
        self.n_init = n_init
        self.init = init
        self.prior_rows = prior_rows
        self.likelihood = likelihood
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def from_parameters(cls, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> Self:
        """Build a fitted model from π (K,), μ (K, D) and covariances (K, D, D), (K, D) or (K,)."""
        weights, means = model.given_clusters(weights, means)
        covariances = model.given_array("covariances", covariances)
        kind = {3: "full", 2: "diagonal"}.get(covariances.ndim, "spherical")
        built = cls(len(weights), covariance_type=kind)
        if kind == "full":
            _check_covariances(covariances, means)
            built.density_ = full.full_density(weights, means, covariances)
        else:
            noise = model.given_variances("covariances", covariances, means)
            built.density_ = Density(weights, means, np.empty((*means.shape, 0)), noise)
        built._remember_columns(None, means.shape[1])
        built.n_parameters_ = count_parameters(built._family(), *means.shape)
        return built

    @property
    def covariances_(self) -> Array:
        """C, in the shape that suits `covariance_type`."""
        if self.covariance_type == "full":
            return full.covariances(self.density_)
        is_one_number = self.covariance_type == "spherical" and not self.scale
        return self.density_.noise[:, 0] if is_one_number else self.density_.noise

    def transform(self, X: TableLike) -> Array:
        """Return the responsibilities, (N, K)."""
        return self.predict_proba(X)

    def inverse_transform(self, Z: TableLike) -> Array:
        """Return the clusters' means, averaged with the responsibilities `Z` (N, K), as (N, D)."""
        self._require_fit()
        return self._latent_rows(Z, self.n_clusters_) @ self.means_

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean r (N, K) and covariance diag(r) - r rᵀ of the one-hot cluster."""
        shares = self.predict_proba(X)
        shape = (*shares.shape, self.n_clusters_)
        check_size("These covariances", shape, "Pass fewer rows at a time.")
        return Posterior(shares, shares[:, None] * (np.eye(self.n_clusters_) - shares[..., None]))

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        table = guided(table, rng)
        with self._controls(1000, min(1e-4, 1e-3 * table.n_rows / table.n_observed)) as controls:
            family = self._family()
            if table.tails is not None and self.covariance_type == "full":
                family = full.NearlyFull.of(table.n_columns)
            plan = self._chosen_plan(table, [family], rng, controls)
            fit = fit_mixture(table, plan, rng, controls)
        self._adopt(fit.parameters, table)
        self._record(fit, -table.log_scale)

    def _step(self, density: Density, memory: Memory, batch: Table) -> float:
        if self.covariance_type != "full":
            return super()._step(density, memory, batch)
        log_likelihood, updated = full.stepwise(density, memory.n_rows, batch)
        self._adopt_step(updated, batch)
        return log_likelihood

    def _with_most_noise(self, density: Density) -> Density:
        return full.with_most_noise(density) if self.covariance_type == "full" else density

    def _has_isotropic_noise(self) -> bool:
        return self.covariance_type == "spherical"

    def _family(self) -> Family:
        kinds = "full", "diagonal", "diag", "spherical"
        check_choice("covariance_type", self.covariance_type, kinds)
        if self.covariance_type == "full":
            return full.Full(self.n_features_in_)
        return Diagonal(0, is_isotropic=self.covariance_type == "spherical")


def _check_covariances(covariances: Array, means: Array) -> None:
    shape = (*means.shape, means.shape[1])
    if covariances.shape != shape:
        raise ValueError(f"Full covariances must be {shape}; got {covariances.shape}.")
    for cluster, matrix in enumerate(covariances):
        std = np.sqrt(np.abs(matrix.diagonal()))
        correlations = matrix / np.outer(std, std) if std.all() else np.zeros_like(matrix)
        is_symmetric = np.allclose(correlations, correlations.T)
        if not is_symmetric or np.linalg.eigvalsh(correlations)[0] <= 0:
            raise ValueError(f"Covariance {cluster} is not symmetric and positive definite.")
