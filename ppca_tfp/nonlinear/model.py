"""The shell of kernel PCA, MDS, Isomap and LLE: it turns rows into points, and picks landmarks."""

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_count, is_auto
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.base.model import Model
from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.nonlinear import gaps
from ppca_tfp.nonlinear.points import as_points, expected_points, means
from ppca_tfp.typing import Array, Indices, TableLike


class EmbeddingModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """Coordinates for rows, found from their expected distances or inner products.

    Attributes
    ----------
    embedding_ : (N, M) coordinates of the training rows, each axis with its largest entry positive.
    solver_ : "exact", or "landmarks" if only some rows took part in the eigenproblem.
    landmarks_ : (L,) the positions of those rows in the table.
    density_model_ : the fitted model of the gaps. After a complete table the default one is None,
        until `transform` first meets a gap.
    """

    n_components: int
    n_landmarks: int | str | None
    density_model: DensityModel | None
    embedding_: Array

    #: n_landmarks="auto" is exact up to the first number of rows, and then takes the second.
    _MOST_EXACT_ROWS, _LANDMARKS = 2000, 500

    landmarks_: Indices
    solver_: str
    density_model_: DensityModel | None
    _density_seed_: int
    _origin_: Array
    _scale_: Array
    _points_: Array

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    def fit_transform(self, X: TableLike, y: object = None) -> Array:
        """Fit, and return the coordinates of the rows, (N, M)."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: TableLike) -> Array:
        """Return the coordinates of rows that may have any gaps, (N, M)."""
        data = self._new_rows(X)
        if len(data) == 0:
            return np.empty((0, self._n_features_out))
        return self._place(self._points(data))

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        """Learn from the training points, and return the coordinates of those that took part."""
        raise NotImplementedError

    def _place(self, points: Array) -> Array:
        """Return the coordinates of new points."""
        raise NotImplementedError

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        self._check_arguments(table)
        why = f"for a table of {table.n_rows} rows"
        rank = check_count("n_components", self.n_components, 1, table.n_rows - 1, why)
        self._take_landmarks(table.n_rows, self._count_landmarks(table.n_rows, rank), rng)
        self._check_size(table.n_rows, len(self.landmarks_))
        points = self._training_points(table, rng)
        self.n_iter_, self.converged_ = 1, True
        solved = self._embed(points, rank, rng)
        if table.complete and len(solved) == table.n_rows:
            self.embedding_ = solved
            return
        # In the eigenproblem a row with gaps is certain to equal itself, which `transform` cannot
        # know. Placing all such rows afresh keeps training rows and new rows comparable.
        self.embedding_ = self._place(points)
        if table.complete:
            self.embedding_[self.landmarks_] = solved

    def _check_arguments(self, table: Table) -> None:
        gaps.check_density_model(self.density_model)

    def _check_size(self, n_rows: int, n_landmarks: int) -> None:
        check_size("The similarity matrix", (n_landmarks, n_landmarks), "Lower n_landmarks.")

    def _count_landmarks(self, n_rows: int, rank: int) -> int:
        if self.n_landmarks is None:
            return n_rows
        if is_auto(self.n_landmarks):
            return n_rows if n_rows <= self._MOST_EXACT_ROWS else max(self._LANDMARKS, 20 * rank)
        why = "(more than n_components), 'auto' or None"
        return check_count("n_landmarks", self.n_landmarks, rank + 1, why=why)

    def _take_landmarks(self, n_rows: int, count: int, rng: np.random.Generator) -> None:
        self.landmarks_ = some_rows(n_rows, count, rng)
        self.solver_ = "exact" if count >= n_rows else "landmarks"

    def _origin(self, table: Table) -> Array:
        """Where points are measured from: near the mean, so that an offset costs no precision.

        A round number keeps distances between whole numbers exact, and so their ties.
        """
        step = 2.0 ** np.frexp(np.sqrt(table.variance) * table.scale)[1]
        return np.where(table.variance > 0, np.round(table.mean / step) * step, table.mean)

    def _training_points(self, table: Table, rng: np.random.Generator) -> Array:
        self._origin_, self._scale_ = self._origin(table), table.scale
        self._density_seed_ = int(rng.integers(2**31))
        self.density_model_ = None
        if self.density_model is not None or not table.complete:
            self._fit_density_model(table.data)
        self._points_ = self._points(table.data, table.complete)
        return self._points_

    def _fit_density_model(self, data: Array) -> None:
        self.density_model_ = gaps.fit_density_model(
            self.density_model, data, self.scale, self._density_seed_, self.progress
        )

    def _points(self, data: Array, known_complete: bool = False) -> Array:
        if known_complete or not np.isnan(data).any():
            return as_points(data, self._origin_, self._scale_)
        if self.density_model_ is None:
            # It would cost a complete table more than the embedding does, and is seldom needed.
            self._fit_density_model(self._in_original_units(means(self._points_)))
        return expected_points(data, self._origin_, self._scale_, self.density_model_)

    def _landmark_points(self) -> Array:
        return self._points_ if self.solver_ == "exact" else self._points_[self.landmarks_]

    def _in_original_units(self, rows: Array) -> Array:
        return rows * self._scale_ + self._origin_
