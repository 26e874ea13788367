"""Multidimensional scaling: coordinates whose distances match those of the rows."""

import numpy as np

from ppca_tfp.arguments import check_choice
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.nonlinear import kernels, stress
from ppca_tfp.nonlinear.pairwise_model import SINGLE_PRECISION, PairwiseModel
from ppca_tfp.typing import Array, Seed


class MDS(PairwiseModel):
    """Classical scaling (Torgerson, 1952), or metric stress minimisation started from it.

    Parameters
    ----------
    n_components : M, from 1 to N - 1.
    method : "classical" takes the eigenvectors of the centred -δ² / 2. "stress" goes on to
        minimise Σ_{i<j} (δ_ij - ‖z_i - z_j‖)².
    metric : "euclidean", or "precomputed" if `fit` gets distances (N, N) and `transform` the
        distances (n, N) from new rows to the training rows.
    n_landmarks : rows to which distances are measured. "auto" takes every row up to 2,000 rows,
        and 500 (or 20 M) of a larger table. None always takes every row.
    density_model : the model of the missing values, of which a copy is fitted. None chooses one.
    scale : standardise the columns inside the model.
    max_iter, tol : for "stress"; by default at most 1,000 steps, stopping when the estimated
        remaining decrease in stress is below 1e-6 Σ δ².

    Attributes
    ----------
    eigenvalues_ : (M,) of the classical solution.
    stress_ : for "stress", the sum over all pairs of landmarks.
    """

    stress_: float
    _landmark_coordinates_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        method: str = "classical",
        metric: str = "euclidean",
        n_landmarks: int | str | None = "auto",
        density_model: DensityModel | None = None,
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.metric = metric
        self.n_landmarks = n_landmarks
        self.density_model = density_model
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    @property
    def _is_precomputed(self) -> bool:
        return self.metric == "precomputed"

    def _check_arguments(self, table: Table) -> None:
        super()._check_arguments(table)
        check_choice("method", self.method, ("classical", "stress"))
        check_choice("metric", self.metric, ("euclidean", "precomputed"))

    def _similarity(self, points: Array, others: Array) -> Array:
        return kernels.closeness(points, others)

    def _from_precomputed(self, entries: Array) -> Array:
        if entries.min() < 0:
            raise ValueError(f"Negative values in data: a distance cannot be {entries.min():g}.")
        return -0.5 * np.square(entries)

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        # Distances that came from inner products are only as precise as their squares.
        allowed = np.sqrt(SINGLE_PRECISION)
        if self._is_precomputed and points.diagonal().max() > allowed * abs(points.max()):
            raise ValueError(
                "Precomputed distances must have zeros on the diagonal. For a matrix of "
                "similarities, use KernelPCA(kernel='precomputed')."
            )
        classical = super()._embed(points, rank, rng)
        if self.method == "classical":
            return classical
        distances = _as_distances(self._landmark_matrix(points))
        np.fill_diagonal(distances, 0)
        with self._controls(max_iter=1000, tol=1e-6) as controls:
            fit = stress.minimise(distances, classical[self.landmarks_], controls)
        self._record(fit)
        self._landmark_coordinates_ = fit.parameters
        self.stress_ = float(-fit.history[-1] * np.vdot(distances, distances) / 2)
        return fit.parameters

    def _place(self, points: Array) -> Array:
        if self.method == "classical":
            return super()._place(points)
        to_landmarks, landmarks = self._to_landmarks(points), self._landmark_coordinates_
        return by_blocks(
            lambda rows: stress.place(_as_distances(to_landmarks(rows)), landmarks),
            len(points),
            4 * len(landmarks),
            landmarks.shape[1],
        )


def _as_distances(similarities: Array) -> Array:
    """Undo -δ² / 2."""
    return np.sqrt(-2 * similarities)
