"""The shell of kernel PCA and MDS, whose similarities come from two rows at a time."""

from collections.abc import Callable

import numpy as np
from sklearn.utils import Tags

from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.nonlinear import spectral
from ppca_tfp.nonlinear.points import partners
from ppca_tfp.nonlinear.spectral_model import SpectralModel
from ppca_tfp.typing import Array, Indices

#: The relative error to allow in a matrix that may have been computed in single precision.
SINGLE_PRECISION = 1e-5


class PairwiseModel(SpectralModel):
    """A similarity that is a function of two rows alone, or that the user has computed."""

    @property
    def _is_precomputed(self) -> bool:
        raise NotImplementedError

    def _similarity(self, points: Array, others: Array) -> Array:
        """Return the similarities (n, L) of points to partners."""
        raise NotImplementedError

    def _from_precomputed(self, entries: Array) -> Array:
        """Turn some of the user's entries into similarities."""
        return entries

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        def to_rows(chosen: Indices) -> Array:
            to_chosen = self._to_training_rows(points, chosen)
            return by_blocks(to_chosen, len(points), len(chosen), len(chosen))

        weights = self._redraw_landmarks(points, to_rows, rank, rng)
        return self._embed_similarities(points, weights, rank, rng)

    def _landmark_matrix(self, points: Array) -> Array:
        if self._is_precomputed:
            return self._from_precomputed(points[np.ix_(self.landmarks_, self.landmarks_)])
        return spectral.similarity_matrix(self._similarity, self._landmark_points())

    def _to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        return self._to_training_rows(points, self.landmarks_)

    def _to_training_rows(self, points: Array, chosen: Indices) -> Callable[[slice], Array]:
        if self._is_precomputed:
            return lambda rows: self._from_precomputed(points[rows, chosen])
        is_all = self.solver_ == "exact"
        others = partners(self._points_ if is_all else self._points_[chosen])
        return lambda rows: self._similarity(points[rows], others)

    def _training_points(self, table: Table, rng: np.random.Generator) -> Array:
        if not self._is_precomputed:
            return super()._training_points(table, rng)
        if self.scale or self.density_model is not None:
            raise ValueError("scale and density_model apply to a table, not a precomputed matrix.")
        if table.n_rows != table.n_columns:
            raise ValueError(f"A precomputed matrix must be square; got shape {table.data.shape}.")
        self.density_model_ = None
        matrix = self._points(table.data)
        allowed = SINGLE_PRECISION * max(matrix.max(), -matrix.min())
        faults = np.argwhere(np.abs(matrix[self.landmarks_] - matrix.T[self.landmarks_]) > allowed)
        if len(faults):
            row, column = self.landmarks_[faults[0, 0]], faults[0, 1]
            raise ValueError(
                f"A precomputed matrix must be symmetric, but entry ({row}, {column}) is "
                f"{matrix[row, column]:g} and entry ({column}, {row}) is {matrix[column, row]:g}."
            )
        return matrix

    def _points(self, data: Array, known_complete: bool = False) -> Array:
        if not self._is_precomputed:
            return super()._points(data, known_complete)
        if np.isnan(data).any():
            row, column = np.argwhere(np.isnan(data))[0]
            raise ValueError(
                f"A precomputed matrix cannot have gaps, but entry ({row}, {column}) is NaN. "
                "Pass the table itself, which can."
            )
        return data

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.allow_nan = not self._is_precomputed
        return tags
