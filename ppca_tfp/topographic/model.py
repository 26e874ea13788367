"""What GTM and the principal surfaces share: a surface's fit, and projection onto it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_between, check_choice
from ppca_tfp.base.continuing import WarmModel
from ppca_tfp.base.mixture_model import MixtureModel
from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.data.rows import Rows, as_rows, centred_block
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import by_blocks, row_slices, sum_items
from ppca_tfp.linear.guide import guided
from ppca_tfp.topographic import surface_fit
from ppca_tfp.topographic.lattice import Basis, Shape
from ppca_tfp.topographic.principal_layout import principal_layout
from ppca_tfp.topographic.projection import Blend, nearest_nodes, nearest_triangles
from ppca_tfp.topographic.surface import Design, Surface
from ppca_tfp.topographic.surface_e_step import Nodes, node_sums
from ppca_tfp.typing import Array, Indices, TableLike

PROJECTIONS = ("mean", "mode", "node", "triangle")


class SurfaceModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, WarmModel, MixtureModel):
    """A mixture of K equally likely Gaussians, centred on a smooth surface y(z) = Wᵀ φ(z).

    Attributes
    ----------
    nodes_ : (K, Q) latent coordinates.
    prototypes_ : (K, D) y at the nodes, in the data's units.
    basis_weights_ : W, (B, D), in the data's units. The last row is the constant's.
    noise_variance_ : 1 / β, averaged over directions; in standardised units under `scale=True`.
    scale_ : (D,) what `scale=True` divided each column by, or ones.
    history_ : the best log-likelihood so far, less the penalty on W, per observed cell, by step.
    """

    _takes_measured = True

    width: float
    regularisation: float
    projection: str

    nodes_: Array
    basis_centres_: Array
    basis_width_: Array
    basis_weights_: Array
    noise_variance_: float
    scale_: Array
    _alpha_: float
    _sized_for_: int
    _node_shares_: Array | None = None

    @property
    def prototypes_(self) -> Array:
        """The surface at the nodes, (K, D)."""
        return self.density_.means

    @property
    def _n_features_out(self) -> int:
        return self.nodes_.shape[1]

    @property
    def _basis(self) -> Basis:
        return Basis(self.basis_centres_, self.basis_width_)

    @property
    def _shape(self) -> Shape:
        """The grid's sides. A sphere's three are alike."""
        return getattr(self, "grid_", (1, 1, 1))

    def fit(self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps.

        `sample_weight` (N,) weights the rows. Integer weights count as repeated rows.
        """
        self._earlier_rows = getattr(self, "_sized_for_", 0)
        try:
            return super().fit(X, y, sample_weight)
        finally:
            del self._earlier_rows

    def transform(self, X: TableLike) -> Array:
        """Return each row's place on the map, (N, Q), by the model's `projection`."""
        return self.project(X)

    def predict(self, X: TableLike) -> Indices:
        """Return each row's most responsible node, (N,)."""
        return self._modes(self._new_source(X))

    def project(self, X: TableLike, projection: str | None = None) -> Array:
        """Return each row's place on the map, (N, Q), given its observed cells.

        "mean" and "mode" are those of the posterior over nodes. "node" is the nearest node, and
        "triangle" the nearest point on the flat triangles between nodes. By default it is the
        model's own `projection`.
        """
        projection = projection or self.projection
        if projection == "mean":
            return self._on_manifold(self._expected(self._new_source(X), self.nodes_))
        return self._on_manifold(self._blend(self._new_rows(X), projection).of(self.nodes_))

    def inverse_transform(self, Z: TableLike) -> Array:
        """Return y(z), (N, D), for latent points (N, Q)."""
        self._require_fit()
        latent = self._on_manifold(self._latent_rows(Z, self.nodes_.shape[1]))
        return by_blocks(
            lambda rows: self._basis(latent[rows]) @ self.basis_weights_,
            len(latent),
            self.basis_centres_.size,
            self.n_features_in_,
        )

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean (N, Q) and covariance (N, Q, Q) of z given each row's observed cells."""
        data, rank = self._new_rows(X), self.nodes_.shape[1]
        powers = np.vstack([self.nodes_.T, small.packed_outer(self.nodes_.T)])
        mean, second = np.split(self._expected(data, powers.T).T, [rank])
        return Posterior(mean.T, small.unpack(second - small.packed_outer(mean)))

    def reconstruction_error(self, X: TableLike, projection: str | None = None) -> float:
        """Return the mean squared distance, over observed cells, of a row from its projection.

        Under `scale=True` it is in standardised units.
        """
        data, projection = self._new_rows(X), projection or self.projection
        if projection == "mean":
            rebuilt = self.inverse_transform(self._expected(data, self.nodes_))
        else:
            rebuilt = self._blend(data, projection).of(self.prototypes_)
        return float(np.nansum(np.square((data[:] - rebuilt) / self.scale_), axis=1).mean())

    def node_density(self, X: TableLike) -> Array:
        """Return each node's share of the responsibility for the rows, (K,). They sum to 1."""
        data = self._new_rows(X)
        if len(data) == 0:
            raise ValueError("node_density needs at least one row.")
        width, weigh = self._weigher(data)
        slices = row_slices(0, len(data), width)
        return sum_items(lambda rows: weigh(rows).sum(axis=1), slices) / len(data)

    def magnification(self) -> Array:
        """Return √|JᵀJ| at each node, (K,): the area in the data that a unit of the map covers."""
        self._require_fit()
        jacobians = self._slopes() @ (self.basis_weights_ / self.scale_)
        return np.sqrt(np.maximum(np.linalg.det(jacobians @ jacobians.swapaxes(1, 2)), 0))

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        check_choice("projection", self.projection, PROJECTIONS)
        regularisation = check_between("regularisation", self.regularisation, 0, include_low=True)
        # Default sizes follow the table that the surface was first fitted to.
        self._sized_for_ = self._earlier_rows if self._earlier else table.n_rows
        self.nodes_, self.basis_centres_, spacing = self._lay_out(table)
        self.basis_width_ = spacing * check_between("width", self.width, 0)
        self._alpha_ = self._alpha(table, self._slopes().shape[1])
        with self._controls(1000, 1e-4) as controls:
            if earlier := self._warm_density(table, nodes=len(self.nodes_)):
                fit = surface_fit.climb(
                    table, surface_fit.resumed(self._design(), earlier), regularisation, controls
                )
            else:
                # Nothing in the likelihood holds back a node that swings beyond a limit.
                plain = guided(table, rng).plain()
                layout = principal_layout(self.nodes_, self._shape, plain, rng)
                start = surface_fit.flat_start(self._design(), *layout, plain)
                fit = surface_fit.fit_surface(plain, start, regularisation, rng, controls)
                if plain is not table:
                    fit = surface_fit.climb(table, fit.parameters, regularisation, controls)
        surface = fit.parameters
        self.density_ = surface.density().scaled(table.scale).shifted(table.mean)
        self.basis_weights_ = surface.weights * table.scale
        self.basis_weights_[-1] += table.mean
        self.noise_variance_, self.scale_ = float(surface.variance), table.scale
        used = node_sums(surface, table).counts.sum(axis=1)
        self._node_shares_ = np.maximum(used / used.sum(), np.finfo(np.float64).tiny)
        self._record(fit, -table.log_scale)

    @property
    def _density(self) -> Density:
        """A smooth surface must cross the voids between clusters, so weigh nodes by their rows."""
        if self._node_shares_ is None:
            return self.density_
        return replace(self.density_, weights=self._node_shares_)

    def _n_coefficients(self) -> int:
        return len(self.basis_weights_)

    def _check_sizes(self, n_nodes: int, n_basis: int, table: Table) -> None:
        widest = max(n_basis, table.n_columns)
        check_size("This map", (16, max(n_nodes, n_basis), widest), "Use fewer nodes or bases.")

    def _expected(self, data: Array | Rows, values: Array) -> Array:
        """Average the nodes' values (K, J) over each row's posterior, giving (N, J)."""
        width, weigh = self._weigher(data)
        return by_blocks(lambda rows: weigh(rows).T @ values, len(data), width, values.shape[1])

    def _modes(self, data: Array | Rows) -> Indices:
        width, weigh = self._weigher(data)
        modes = by_blocks(lambda rows: weigh(rows).argmax(axis=0)[:, None], len(data), width, 1)
        return modes[:, 0].astype(np.intp)

    def _weigher(self, data: Array | Rows) -> tuple[int, Callable[[slice], Array]]:
        """Return a block's width, and a function from its rows to responsibilities (K, n)."""
        centre, source = self.density_.mean, as_rows(data)
        if isinstance(data, PartlyKnown):
            kernel = Kernel(self.density_.shifted(-centre))
            return (
                kernel.partial_width,
                lambda rows: kernel.condition(source.block(rows, centre)).responsibilities,
            )
        surface = Surface(self._design(), self.basis_weights_ / self.scale_, self.noise_variance_)
        nodes = Nodes(surface.shifted(-centre / self.scale_))
        return nodes.width, lambda rows: nodes.responsibilities(
            centred_block(data[rows], centre, self.scale_)
        )

    def _design(self) -> Design:
        return Design(self._basis(self.nodes_), self._slopes(), self._alpha_)

    def _blend(self, data: Array, projection: str) -> Blend:
        check_choice("projection", projection, PROJECTIONS)
        if isinstance(data, PartlyKnown) and projection != "mode":
            # A distance needs a point, so a gap between limits is put at its expected value.
            data = np.where(
                data.readings().is_uncertain, predict.impute(self.density_, data), data[:]
            )
        if projection == "triangle":
            return nearest_triangles(data, self.prototypes_, self.scale_, self._triangles())
        if projection == "mode":
            nodes = self._modes(data)[:, None]
        else:
            nodes = nearest_nodes(data, self.prototypes_, self.scale_)
        return Blend(nodes, np.ones(nodes.shape))

    def _lay_out(self, table: Table) -> tuple[Array, Array, Array]:
        """Return the nodes (K, Q), the bases' centres (B - 1, Q) and their spacing (Q,)."""
        raise NotImplementedError

    def _triangles(self) -> Indices:
        raise NotImplementedError

    def _slopes(self) -> Array:
        """φ's derivatives at the nodes, along orthonormal directions of the latent space."""
        return self._basis.slopes(self.nodes_)

    def _on_manifold(self, points: Array) -> Array:
        """Move points to the nearest in the latent space."""
        return points

    def _alpha(self, table: Table, rank: int) -> float:
        return 1.0
