"""The shell of kernel PCA, MDS and Isomap: one eigenproblem on a matrix of similarities."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.nonlinear import landmarks, spectral
from ppca_tfp.nonlinear.model import EmbeddingModel
from ppca_tfp.typing import Array, Indices


class SpectralModel(EmbeddingModel):
    """Coordinates from the leading eigenvectors of a centred matrix of similarities.

    Attributes
    ----------
    eigenvalues_ : (M,) in decreasing order; 0 for an axis that the similarities do not support.
    """

    eigenvalues_: Array
    _projection_: Array
    _shift_: Array

    def _landmark_matrix(self, points: Array) -> Array:
        """Return the similarities among the landmarks, (L, L), as a new array."""
        raise NotImplementedError

    def _to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        """Return a function that gives a block of these points' similarities to the landmarks."""
        raise NotImplementedError

    def _training_rows_to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        return self._to_landmarks(points)

    def _self_similarities(self, points: Array) -> Array:
        """Return each training row's similarity to itself, (N,): 0 for one made from distances."""
        return np.zeros(len(points))

    def _redraw_landmarks(
        self,
        points: Array,
        to_rows: Callable[[Indices], Array],
        rank: int,
        rng: np.random.Generator,
    ) -> Array | None:
        """Replace the landmarks by as many drawn by importance. Return their weights, if any."""
        if self.solver_ == "exact":
            return None
        importances = landmarks.importance(to_rows, self._self_similarities(points), rank, rng)
        self.landmarks_, weights = landmarks.draw(importances, len(self.landmarks_), rng)
        return weights

    def _embed_similarities(
        self, points: Array, weights: Array | None, rank: int, rng: np.random.Generator
    ) -> Array:
        matrix = self._landmark_matrix(points)
        if weights is None:
            found = spectral.embed_exactly(matrix, rank, rng)
        else:
            to_landmarks = self._training_rows_to_landmarks(points)
            found = spectral.embed_by_landmarks(
                matrix, weights, to_landmarks, len(points), rank, rng
            )
        coordinates, self.eigenvalues_, self._projection_, self._shift_ = found
        return coordinates

    def _place(self, points: Array) -> Array:
        to_landmarks = self._to_landmarks(points)
        return spectral.project(to_landmarks, len(points), self._projection_) - self._shift_
