"""What the clustering models share: their fitted clusters, and how EM mixtures are sized."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_between, check_count, is_auto
from ppca_tfp.base.criticism import AnomalyModel
from ppca_tfp.base.given import Given
from ppca_tfp.base.mixture_model import MixtureModel
from ppca_tfp.base.report import ReportingModel, Tables
from ppca_tfp.data import frames
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.limits import check_size
from ppca_tfp.mixture import selection
from ppca_tfp.mixture.covariance_family import Family, count_parameters
from ppca_tfp.mixture.restarts import Plan
from ppca_tfp.typing import Array, Indices, Seed, TableLike

# A row with gaps costs rank² D operations in each cluster.
_TOO_HIGH_A_RANK_FOR_GAPS = 256


class ClusterModel(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    AnomalyModel,
    MixtureModel,
    ReportingModel,
):
    """A mixture whose components are clusters, numbered from the largest down.

    Attributes
    ----------
    n_clusters_ : K.
    weights_ : π, (K,).
    means_ : μ, (K, D), in the data's units.
    n_parameters_ : the free parameters, as `bic` counts them.
    scale_ : (D,) what `scale=True` divided each column by, or ones.
    """

    n_clusters: int | str
    n_init: int | str
    init: str | ArrayLike
    n_parameters_: int

    _size_names: tuple[str, ...] = ("n_clusters",)

    @property
    def scale_(self) -> Array:
        """The columns' working units, (D,)."""
        self._require_fit()
        units = getattr(self, "_units_", np.ones(self.n_features_in_))
        return np.where(units > 0, units, 1)

    @property
    def n_clusters_(self) -> int:
        """K."""
        return self.density_.n_clusters

    @property
    def weights_(self) -> Array:
        """π, (K,)."""
        return self.density_.weights

    @property
    def means_(self) -> Array:
        """μ, (K, D)."""
        return self.density_.means

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def _count_parameters(self) -> int:
        return self.n_parameters_

    def sample(
        self,
        n: int = 1,
        random_state: Seed = None,
        *,
        given: Given = None,
        cluster: int | None = None,
    ) -> TableLike:
        """Draw `n` synthetic rows (n, D), from the mixture or from one `cluster`.

        A model that was fitted to a frame gives a frame, with its labels and dtypes. `given` maps
        some columns to a value, or to one for each row, and the rest are drawn conditional on them.
        """
        if cluster is None:
            return super().sample(n, random_state, given=given)
        self._require_fit()
        chosen = np.array([check_count("cluster", cluster, 0, self.n_clusters_ - 1)])
        alone = copy.copy(self)
        alone.density_ = selection.select_clusters(self.density_, chosen)
        return alone.sample(n, random_state, given=given)

    def _tables(self, X: TableLike | None) -> Tables:
        density, index = self.density_, pd.RangeIndex(self.n_clusters_, name="cluster")
        clusters = pd.DataFrame({"weight": self.weights_}, index)
        variances = density.column_noise + density.sign * np.square(density.loadings).sum(axis=2)
        tables = {
            "clusters": clusters,
            "means": self._by_column(self.means_.T, index),
            "stds": self._by_column(np.sqrt(variances).T, index),
        }
        if X is None:
            return tables
        shares, labels = np.asarray(self.predict_proba(X)), np.asarray(self.predict(X))
        clusters["rows"] = np.bincount(labels, minlength=len(index))
        own = pd.Series(shares[np.arange(len(labels)), labels])
        clusters["mean_probability"] = own.groupby(labels).mean()
        if len(index) > 1:
            clarity = 1 - entr(shares).sum(axis=1).mean() / np.log(len(index))
            tables["separation"] = pd.Series({"relative_entropy": clarity})
        return tables

    def _given_clusters(self, table: Table) -> tuple[int | None, Array | None]:
        """Return K, unless it is to be chosen, and any starting centres in working units."""
        n_clusters = None
        if not is_auto(self.n_clusters):
            why = f"for a table of {table.n_rows} rows, or 'auto'"
            n_clusters = check_count("n_clusters", self.n_clusters, 1, table.n_rows, why)
        if earlier := self._warm_density(table, n_clusters=self.n_clusters):
            return earlier.n_clusters, earlier.means
        if isinstance(self.init, str):
            if self.init != "k-means++":
                raise ValueError(f"init must be 'k-means++' or centres (K, D); got {self.init!r}.")
            return n_clusters, None
        centres = frames.as_array(self.init)
        shape = (n_clusters or min(len(centres), table.n_rows) or 1, table.n_columns)
        if centres.shape != shape or np.isnan(centres).any():
            raise ValueError(
                f"init must be 'k-means++' or {shape} centres without gaps; got {centres.shape}."
            )
        return len(centres), (centres - table.mean) / table.scale

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        return {"n_clusters": self.n_clusters_}

    def _n_starts(self) -> int | None:
        if is_auto(self.n_init):
            return None
        return check_count("n_init", self.n_init, 1, why="or 'auto'")

    def _adopt(self, density: Density, table: Table) -> Indices:
        """Take a density in working units as the fit. Return its clusters' new order, (K,)."""
        order = np.arange(density.n_clusters)
        if isinstance(self.init, str) and not (self._earlier and self._is_warm_by_choice):
            order = np.argsort(-density.weights.round(9), kind="stable")
        self._adopt_step(selection.select_clusters(density, order), table)
        return order

    def _adopt_step(self, density: Density, batch: Table) -> None:
        self.density_ = density.scaled(batch.scale).shifted(batch.mean)


class LikelihoodMixture(ClusterModel):
    """A mixture fitted by penalised maximum likelihood.

    Attributes
    ----------
    history_ : the penalised log-likelihood per observed cell at each step from the best start.
    bic_scores_ : the BIC of each size that "auto" tried; empty if there was nothing to choose.
        A long table's are estimated from a sample of its rows.
    """

    _takes_measured = True

    prior_rows: float | str

    bic_scores_: dict[Any, float]

    def _scores_by_size(self) -> Mapping[str, Mapping[Any, float]]:
        return {"bic": getattr(self, "bic_scores_", {})}

    def _plan(self, table: Table, family: Family, n_clusters: int) -> Plan:
        size = family.rank + 1
        held = (n_clusters, size, size) if table.complete else (n_clusters, size, size, size)
        if not table.complete or size < table.n_columns:
            held = (*held[:-1], table.n_columns)
        check_size("This mixture", held, "Use fewer clusters, or a MixturePPCA of lower rank.")
        if not table.complete and family.rank >= _TOO_HIGH_A_RANK_FOR_GAPS:
            raise ValueError(
                f"With gaps, a covariance may have rank {_TOO_HIGH_A_RANK_FOR_GAPS - 1} at most; "
                f"got {family.rank}. Use a MixturePPCA of lower rank, or diagonal covariances."
            )
        if is_auto(self.prior_rows):
            prior_rows = self._usual_prior_rows(table, family, n_clusters)
        else:
            prior_rows = check_between(
                "prior_rows, if not 'auto',", self.prior_rows, 0, include_low=True
            )
        centres = self._given_clusters(table)[1]
        if earlier := self._warm_density(table):
            if earlier.rank != family.rank:
                raise ValueError("warm_start needs the kind of covariance to stay as it was.")
            earlier = family.conformed(earlier.point_estimate())
        return Plan(family, n_clusters, prior_rows, self._n_starts(), centres, earlier)

    def _usual_prior_rows(self, table: Table, family: Family, n_clusters: int) -> float:
        """The rows that a cluster needs, as a share of those that it has: slight for most fits."""
        return n_clusters * (family.rank + 1) * table.n_columns / table.n_observed

    def _chosen_plan(
        self, table: Table, families: list[Family], rng: np.random.Generator, controls: Controls
    ) -> Plan:
        """Settle K, and the family among those of rank 1, 2, ... if there are several."""
        by_rank = {family.rank: family for family in families}

        def plan(rows: Table, n_clusters: int, rank: int) -> Plan:
            return self._plan(rows, by_rank[rank], n_clusters)

        (n_clusters, centres), rank = self._given_clusters(table), max(by_rank)
        groups = None
        # Whoever gives both K and the starts has left nothing for the groups to say.
        has_own_starts = centres is not None or (n_clusters and self._n_starts())
        if families[0].seeks_subspaces and not has_own_starts:
            most = n_clusters or selection.most_clusters(table, min(by_rank))
            groups = selection.plain_groups(table, most, rng)
        n_groups = 1 if groups is None else len(groups.sizes)
        self.bic_scores_ = {}
        if n_clusters and len(families) == 1:
            chosen = plan(table, n_clusters, rank)
            if groups is not None and n_groups == n_clusters:
                chosen = replace(chosen, rival=families[0].start(groups, chosen.prior_rows, rng))
        else:
            fewest = 1 if n_clusters else n_groups
            trials = selection.Trials(table, plan, rng, controls, groups, fewest)
            trials.search(n_clusters, range(min(by_rank), rank + 1))
            self.bic_scores_ = {self._size(*size): bic for size, bic in trials.bic.items()}
            chosen = trials.with_best_fit(plan(table, *trials.best))
        self.n_parameters_ = count_parameters(chosen.family, chosen.n_clusters, table.n_columns)
        return chosen

    def _size(self, n_clusters: int, rank: int) -> Any:
        """Name a size of mixture in `bic_scores_`."""
        return n_clusters


def given_clusters(weights: ArrayLike, means: ArrayLike) -> tuple[Array, Array]:
    """Validate a user's π (K,) and μ (K, D)."""
    weights, means = given_array("weights", weights), given_array("means", means)
    if means.ndim != 2 or means.size == 0 or weights.shape != means.shape[:1]:
        raise ValueError(
            f"weights must be (K,) and means (K, D); got {weights.shape} and {means.shape}."
        )
    if (weights <= 0).any() or abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"weights must be positive and sum to 1; got {weights}.")
    return weights / weights.sum(), means


def given_variances(name: str, variances: ArrayLike, means: Array) -> Array:
    """Validate a user's one variance, one a cluster (K,) or (K, D), and return them as (K, D)."""
    variances = given_array(name, variances)
    if variances.shape not in ((), means.shape[:1], means.shape) or (variances <= 0).any():
        raise ValueError(
            f"{name} must be positive: one number, {means.shape[:1]} or {means.shape}; "
            f"got shape {variances.shape}."
        )
    return np.broadcast_to(variances.T, means.T.shape).T.copy()


def given_array(name: str, values: ArrayLike) -> Array:
    """Return a float64 copy of a user's parameter, which must be finite."""
    values = np.array(values, np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite.")
    return values
