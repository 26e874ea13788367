"""Mixtures of probabilistic PCA (Tipping and Bishop, 1999) and of factor analysers."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_choice, check_count, is_auto
from ppca_tfp.base.heavy_tails import HeavyTailedModel
from ppca_tfp.base.warning import warn
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import check_size
from ppca_tfp.linalg.small_systems import unpack
from ppca_tfp.linear.guide import guided
from ppca_tfp.linear.model import axis_signs, check_rank, largest_rank
from ppca_tfp.linear.variational_model import VariationalModel, latent_map
from ppca_tfp.mixture import model, selection
from ppca_tfp.mixture.covariance_family import Family, count_parameters
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.restarts import Plan, best_start, fit_mixture
from ppca_tfp.typing import Array, Likelihood, Seed, TableLike

_CHEAP_RANK = 12


class MixturePPCA(HeavyTailedModel, model.LikelihoodMixture, VariationalModel):
    """In cluster k, which has weight π_k, x = W_k z + μ_k + noise with z ~ N(0, I).

    Parameters
    ----------
    n_clusters : K, from 1 to N. "auto" chooses up to 64 by BIC.
    n_components : M, from 1 to min(N, D) - 1. "auto" chooses by BIC, up to 64; with gaps, up to
        12 or half of a row's observed cells.
    noise : "isotropic", one variance a cluster; or "diagonal", one a cluster and column.
    method : "em" (or "auto"), or "vi" for `tfp.vi` on the joint with z and k summed out.
    n_init, init, prior_rows : as in `GaussianMixture`. "auto" fits one cluster as `PPCA` does.
    likelihood : "student_t" uses heavy-tailed noise, which downweights outlying cells; see
        `outlier_cells` and `degrees_of_freedom_`. A mapping sets it per column.
    scale : standardise the columns inside the model.
    max_iter : the maximum number of steps from the best start; by default 1,000, or 10,000 for
        "vi".
    tol : stop when the estimated remaining gain is below this, in nats per observed cell. By
        default 1e-5, or 1e-4 for "vi".
    warm_start : continue from the current clusters, if there are any.

    Attributes
    ----------
    loadings_ : W, (K, D, M), each cluster's along its principal axes in decreasing order.
    noise_variance_ : (K,), or (K, D) with diagonal noise or under `scale=True`.
    bic_scores_ : keyed by (K, M).
    """

    def __init__(
        self,
        n_clusters: int | str = "auto",
        n_components: int | str = "auto",
        *,
        noise: str = "isotropic",
        method: str = "auto",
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
        self.n_components = n_components
        self.noise = noise
        self.method = method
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
    def from_parameters(
        cls, weights: ArrayLike, means: ArrayLike, loadings: ArrayLike, noise_variance: ArrayLike
    ) -> Self:
        """Build a fitted model from π (K,), μ (K, D), W (K, D, M) and noise (), (K,) or (K, D)."""
        weights, means = model.given_clusters(weights, means)
        loadings = model.given_array("loadings", loadings)
        if loadings.shape[:-1] != means.shape:
            raise ValueError(f"loadings must be {means.shape} x M; got {loadings.shape}.")
        rank = check_count("The last axis of loadings", loadings.shape[2], 1, means.shape[1])
        variances = model.given_variances("noise_variance", noise_variance, means)
        noise = "diagonal" if np.ndim(noise_variance) == 2 else "isotropic"
        built = cls(len(weights), rank, noise=noise)
        built._remember_columns(None, means.shape[1])
        built.density_ = Density(weights, means, loadings, variances)
        built.n_parameters_ = count_parameters(built._family(rank), *means.shape)
        return built

    @property
    def n_components_(self) -> int:
        """M."""
        return self.density_.rank

    @property
    def loadings_(self) -> Array:
        """W, (K, D, M)."""
        return self.density_.loadings

    @property
    def noise_variance_(self) -> Array:
        """(K,), or (K, D) if the columns differ."""
        noise = self.density_.noise
        return noise[:, 0] if self.noise == "isotropic" and not self.scale else noise

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def local_coordinates(self, X: TableLike) -> Array:
        """Return E[z | observed cells, k] for every cluster, (N, K, M)."""
        data = self._new_source(X)
        shape = (len(data), self.n_clusters_, self.n_components_)
        check_size("These coordinates", shape, "Pass fewer rows at a time.")
        return predict.latent_means(self.density_, data)

    def transform(self, X: TableLike) -> Array:
        """Return each row's coordinates (N, M) in its own cluster, which `predict` gives."""
        data, shape = self._new_source(X), (self.n_components_,)
        return predict.collect(self.density_, data, shape, lambda c: _own(c, c.latent[:-1]).T)

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean (N, M) and covariance (N, M, M) of z in each row's own cluster."""
        data, shape = self._new_source(X), (self.n_components_, self.n_components_)
        check_size("These covariances", (len(data), *shape), "Pass fewer rows at a time.")
        covariance = predict.collect(
            self.density_, data, shape, lambda given: unpack(_own(given, given.covariance()))
        )
        return Posterior(np.asarray(self.transform(data)), covariance)

    def inverse_transform(self, Z: TableLike, clusters: ArrayLike | None = None) -> Array:
        """Return W_k z + μ_k, (N, D), with k from `clusters`: one label, or one a row.

        Coordinates do not say which cluster they belong to. Without `clusters` the answer is
        E[x | z], the average over all of them, with a warning.
        """
        self._require_fit()
        latent = self._latent_rows(Z, self.n_components_)
        if clusters is None:
            if self.n_clusters_ > 1:
                advice = "Pass clusters=model.predict(X) to get the rows back."
                warn(f"Averaging over all the clusters. {advice}", UserWarning)
            return latent @ np.tensordot(self.weights_, self.loadings_, 1).T + self.density_.mean
        labels = np.asarray(clusters)
        if labels.shape not in ((), (len(latent),)):
            raise ValueError(f"clusters must be one label or {len(latent)}; got {labels.shape}.")
        rows = np.empty((len(latent), self.n_features_in_))
        for label in np.unique(labels).tolist():
            k = check_count("Each label in clusters", label, 0, self.n_clusters_ - 1)
            members = np.broadcast_to(labels == k, len(latent))
            rows[members] = latent[members] @ self.loadings_[k].T + self.means_[k]
        return rows

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        check_choice("method", self.method, ("auto", "em", "vi"))
        stopping = (10_000, 1e-4) if self.method == "vi" else (1000, 1e-5)
        table = guided(table, rng)
        with self._controls(*stopping) as controls:
            families = [self._family(rank) for rank in self._allowed_ranks(table)]
            plan = self._chosen_plan(table, families, rng, controls)
            if self.method == "vi":
                fit = self._fit_variational(table, plan, rng, controls)
            else:
                fit = fit_mixture(table, plan, rng, controls)
                self._adopt(fit.parameters, table)
        self._record(fit, -table.log_scale)

    def _fit_variational(
        self, table: Table, plan: Plan, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        from ppca_tfp.mixture.ppca_vi import fit_collapsed

        start = _on_principal_axes(best_start(table, plan, rng, controls).reached)
        fit = fit_collapsed(table, start, self.noise, rng, controls)
        clusters, concentration = fit.parameters
        order = self._adopt(clusters.density, table)
        density = selection.select_clusters(clusters.density, order)
        ordered = clusters.select(density, order)
        self._keep_surrogate(ordered, latent_map(density, self.density_, table))
        if len(order) > 1:
            self._factors_["weights"] = ("Dirichlet", {"concentration": concentration[order]})
        return fit

    def _joint(self, n_rows: int, mask: Any, units: Any) -> Any:
        from ppca_tfp.joints.mixture import collapsed_mixture

        n_clusters, n_columns, rank = self.loadings_.shape
        return collapsed_mixture(n_rows, n_columns, n_clusters, rank, self.noise, mask, units)

    def _allowed_ranks(self, table: Table) -> range:
        if earlier := self._warm_density(table, n_components=self.n_components):
            return range(earlier.rank, earlier.rank + 1)
        if not is_auto(self.n_components):
            rank = check_rank("n_components", self.n_components, table, others="'auto'")
            return range(rank, rank + 1)
        highest = min(largest_rank(table), selection.MOST_TRIED)
        if not table.complete:
            # Past half a row's cells, EM crawls and the clusters are nearly full Gaussians.
            highest = min(highest, max(table.n_observed // (2 * table.n_rows), _CHEAP_RANK))
        return range(1, highest + 1)

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        return super()._same_model(n_rows) | {"n_components": self.n_components_}

    def _adopt_step(self, density: Density, batch: Table) -> None:
        super()._adopt_step(_on_principal_axes(density), batch)

    def _has_isotropic_noise(self) -> bool:
        return self.noise == "isotropic"

    def _family(self, rank: int) -> Family:
        check_choice("noise", self.noise, ("isotropic", "diagonal"))
        return LowRank(rank, is_isotropic=self.noise == "isotropic")

    def _usual_prior_rows(self, table: Table, family: Family, n_clusters: int) -> float:
        return super()._usual_prior_rows(table, family, n_clusters) if n_clusters > 1 else 0.0

    _size_names = "n_clusters", "n_components"

    def _size(self, n_clusters: int, rank: int) -> tuple[int, int]:
        return n_clusters, rank


def _own(conditional: Conditional, values: Array) -> Array:
    """Pick each row's most responsible cluster from (J, K, n) or (J, K, 1), giving (J, n)."""
    labels = conditional.responsibilities.argmax(axis=0)
    return values[:, labels, np.arange(values.shape[-1])]


def _on_principal_axes(density: Density) -> Density:
    """Turn each cluster's W so that its columns are orthogonal, longest first, with fixed signs."""
    axes, _, rotations = np.linalg.svd(density.loadings, full_matrices=False)
    signs = np.array([axis_signs(own) for own in axes])
    return density.with_latent_map(rotations.swapaxes(1, 2) * signs[:, None])
