"""Kernel principal component analysis (Schölkopf, Smola and Müller, 1998)."""

import numpy as np

from ppca_tfp.arguments import check_between, check_choice, check_count
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.base.warning import warn
from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian.table import Table
from ppca_tfp.nonlinear import kernels, preimage, spectral
from ppca_tfp.nonlinear.pairwise_model import PairwiseModel
from ppca_tfp.nonlinear.points import means
from ppca_tfp.selection.size_search import grow
from ppca_tfp.typing import Array, Seed, TableLike

_NEED_AN_ORIGIN = ("poly", "sigmoid", "cosine")
_ERROR_ALLOWED, _PROBES, _MOST_LANDMARKS = 0.05, 128, 8000


class KernelPCA(PairwiseModel):
    """PCA among the features φ(x) whose inner products are k(x, x').

    Parameters
    ----------
    n_components : M, from 1 to N - 1.
    kernel : "rbf", exp(-γ ‖x - x'‖²); "linear"; "poly", (γ xᵀx' + coef0)^degree; "sigmoid",
        tanh(γ xᵀx' + coef0); "cosine"; or "precomputed" if `fit` gets a kernel matrix (N, N) and
        `transform` the kernel (n, N) between new rows and the training rows.
    gamma : γ. The default is 1 over the total variance ("poly", "sigmoid": over the mean of xᵀx),
        which suits any units and is scikit-learn's 1 / D on standardised columns.
    degree, coef0 : as in those formulas.
    n_landmarks : rows with which the kernel is taken. "auto" takes every row up to 2,000 rows,
        and 500 (or 20 M) of a larger table, doubled until `landmark_error_` is 0.05 or less or
        there are 8,000 (or all, if that is quicker). None always takes every row.
    density_model : the model of the missing values, of which a copy is fitted. None chooses one.
    scale : standardise the columns inside the model.

    Attributes
    ----------
    gamma_ : the γ that was used.
    landmark_error_ : ‖K Z - Z Λ‖ / ‖K Z‖ on a sample of rows; 0 if the solver is exact.
    """

    gamma_: float
    landmark_error_: float

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | str | None = "auto",
        density_model: DensityModel | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.density_model = density_model
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def inverse_transform(self, Z: TableLike) -> Array:
        """Return pre-images: rows (N, D) whose features lie near the coordinates Z (N, M).

        `inverse_transform(transform(X))` denoises X.
        """
        self._require_fit()
        if self._is_precomputed:
            raise ValueError("A precomputed kernel has no pre-images: the model never saw a row.")
        latent, rows = self._latent_rows(Z, self._n_features_out), means(self._points_)
        if self.kernel == "linear" or len(latent) == 0:
            return self._in_original_units(preimage.linear(latent, self.embedding_, rows))
        guess = preimage.locally_linear(latent, self.embedding_, rows)
        if self.kernel == "rbf":
            landmarks = means(self._landmark_points())
            centred = latent - self.embedding_[self.landmarks_].mean(axis=0)
            guess = preimage.fixed_point(centred, self._projection_, landmarks, self.gamma_, guess)
        return self._in_original_units(guess)

    @property
    def _is_precomputed(self) -> bool:
        return self.kernel == "precomputed"

    def _check_arguments(self, table: Table) -> None:
        super()._check_arguments(table)
        check_choice("kernel", self.kernel, ("rbf", "linear", *_NEED_AN_ORIGIN, "precomputed"))
        check_count("degree", self.degree, 1)
        check_between("coef0", self.coef0, -np.inf)
        if self.gamma is None:
            mean_square = table.variance.sum() + np.square(table.mean - self._origin(table)).sum()
            self.gamma_ = 1 / (float(mean_square) or 1.0)
        else:
            self.gamma_ = check_between("gamma", self.gamma, 0)

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        """Double the landmarks while they miss too much, as they do under a narrow kernel."""
        n_rows, first, embed = len(points), len(self.landmarks_), super()._embed

        def embed_with(count: int) -> Array:
            if count > first:  # Beyond half the rows, landmarks cost more than the exact answer.
                self._take_landmarks(n_rows, n_rows if n_rows <= 2 * count else count, rng)
            coordinates = embed(points, rank, rng)
            self.landmark_error_ = self._landmark_error(points, coordinates, rng)
            return coordinates

        def is_enough(*_: object) -> bool:
            return self.n_landmarks != "auto" or self.landmark_error_ <= _ERROR_ALLOWED

        coordinates = grow(embed_with, is_enough, first, _MOST_LANDMARKS)
        if not is_enough():
            warn(
                f"{len(self.landmarks_):,} landmarks leave an error of {self.landmark_error_:.0%} "
                "in the eigenvectors: the kernel is narrow for this table. Lower gamma, or raise "
                "n_landmarks."
            )
        return coordinates

    def _landmark_error(self, points: Array, coordinates: Array, rng: np.random.Generator) -> float:
        if self.solver_ == "exact":
            return 0.0
        probes = some_rows(len(points), _PROBES, rng)
        to_probes = self._to_training_rows(points, probes)
        return spectral.eigen_error(to_probes, probes, coordinates, self.eigenvalues_)

    def _self_similarities(self, points: Array) -> Array:
        if self._is_precomputed:
            return points.diagonal()
        if self.kernel == "rbf":
            return np.ones(len(points))
        # The other kernels need only the inner product, which is also that of (‖x‖²) with (1).
        return self._similarity(np.vecdot(points, points)[:, None], np.ones((1, 1)))[:, 0]

    def _origin(self, table: Table) -> Array:
        keeps_origin = self.kernel in _NEED_AN_ORIGIN and not self.scale
        return np.zeros(table.n_columns) if keeps_origin else table.mean

    def _similarity(self, points: Array, others: Array) -> Array:
        match self.kernel:
            case "rbf":
                return kernels.rbf(points, others, self.gamma_)
            case "poly":
                return kernels.polynomial(points, others, self.gamma_, self.coef0, self.degree)
            case "sigmoid":
                return np.tanh(kernels.affine(points, others, self.gamma_, self.coef0))
            case "cosine":
                return kernels.cosine(points, others)
        return points @ others.T
