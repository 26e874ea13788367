"""Principal component analysis."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.arguments import check_choice
from ppca_tfp.base.criticism import AnomalyModel
from ppca_tfp.base.report import Summary, Tables
from ppca_tfp.gaussian import affine, predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import check_size
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.linear import em
from ppca_tfp.linear.closed_form import ppca_from_spectrum
from ppca_tfp.linear.dimension import MOST_COMPONENTS, choose_rank
from ppca_tfp.linear.model import (
    LinearModel,
    check_rank,
    largest_rank,
    signed,
)
from ppca_tfp.linear.pca.tables import completed_variances, row_tables, supplementary_tables
from ppca_tfp.linear.spectrum import Spectrum, choose_route, decompose, zero_noise_em
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.selection.size_search import grow
from ppca_tfp.typing import Array, Mask, Seed, TableLike


class PCA(LinearModel, AnomalyModel):
    """Project on the directions of greatest variance.

    Imputations, scores and samples come from the PPCA model with the same axes.

    Parameters
    ----------
    n_components : a count; a fraction of the variance to keep, between 0 and 1; or None, which
        keeps min(N, D) axes of a complete table and cross-validates the count if there are gaps.
    whiten : give each coordinate unit variance. One that has no variance is set to 0.
    solver : "covariance" (D x D), "gram" (N x N), "power" (block power iteration), "em"
        (zero-noise EM; with gaps, PPCA's EM), or "auto" to choose by shape.
    scale : standardise the columns inside the model.
    max_iter, tol : for "power" and "em"; `tol` is a relative change or, with gaps, as in `PPCA`.
    warm_start : let "em" continue from the current fit.

    Attributes
    ----------
    spectrum_ : eigenvalues of the covariance XᵀX / N: all of them from "covariance" and "gram",
        the first M from the other solvers. `explained_variance_` divides by N - 1 instead, as
        scikit-learn's does.
    distortion_ : mean squared distance of a row from its projection on 0, 1, 2, ... axes.
    solver_ : the solver that ran.
    """

    solver_: str
    spectrum_: Array
    distortion_: Array
    _column_variances_: Array
    _has_variance_: Mask

    _fits_sparse_blocks = True

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        solver: str = "auto",
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.solver = solver
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    def transform(self, X: TableLike) -> Array:
        """Project rows on the axes, (N, M). A row with gaps gets its expected projection."""
        data = self._new_source(X)
        return predict.expected_projection(self.density_, data, self._projection())

    def inverse_transform(self, Z: TableLike) -> Array:
        """Return the points of the subspace that have coordinates Z (N, M), as rows (N, D)."""
        self._require_fit()
        axes = self.components_ * self.scale_ * self._unit_lengths()[:, None]
        return affine.reconstruct(self._latent_rows(Z, self.n_components_), axes, self.mean_)

    def posterior(self, X: TableLike) -> Posterior:
        """Return the posterior of the matching PPCA model's z, whose prior is N(0, I).

        Its mean is not `transform`, which projects without shrinking.
        """
        return super().posterior(X)

    def summary(self, X: TableLike | None = None, *, supplementary: Any = None) -> Summary:
        """Return the axes' variances, and the columns' correlations, contributions and cosines.

        Given `X`, it adds the same for the rows. `supplementary` holds further columns for those
        rows, of numbers or of levels, which are projected on the axes but were not used in the fit.
        """
        if supplementary is not None and X is None:
            raise ValueError("supplementary needs X, the table whose rows it describes.")
        summary = super().summary(X)
        if supplementary is None:
            return summary
        has_index = isinstance(X, pd.DataFrame)
        extra = supplementary_tables(summary.row_coordinates, supplementary, has_index)
        return Summary(summary.title, dict(summary) | extra, summary.notes)

    def _tables(self, X: TableLike | None) -> Tables:
        names, tables = self._component_names, super()._tables(X)
        # Papers report the eigenvalues of the correlations, which add up to D.
        if self.scale:
            tables["variance"]["variance"] = self.spectrum_[: self.n_components_]
        return {
            "variance": tables["variance"],
            "correlations": tables["loadings"],
            "contributions": self._by_column(100 * self.components_.T**2, names),
            "squared_cosines": tables["loadings"] ** 2,
        } | ({} if X is None else row_tables(self, X))

    def _component_variances(self) -> tuple[Array, Array]:
        return self.explained_variance_, self.explained_variance_ratio_

    def _standardised_loadings(self) -> Array:
        """Return the columns' correlations with the components, U Λ^½ over their deviations.

        `loadings_` are those of the PPCA density, which are shrunk by the noise.
        """
        loadings = self.components_.T * np.sqrt(self.spectrum_[: self.n_components_].clip(0))
        variances = self._column_variances_
        # After `partial_fit`, a column can vary less than the components say that it does.
        spread = np.sqrt(np.maximum(variances, np.square(loadings).sum(axis=1)))
        return loadings / np.where(variances > 0, spread, np.inf)[:, None]

    def _unit_lengths(self) -> Array:
        """How far along each axis one unit of its coordinate goes, (M,)."""
        if not self.whiten:
            return np.ones(self.n_components_)
        return np.sqrt(self.explained_variance_) * self._has_variance_

    def _projection(self) -> Array:
        """(D, M), which takes a centred row to its coordinates."""
        lengths = self._unit_lengths()
        return (self.components_ / self.scale_).T / np.where(lengths > 0, lengths, np.inf)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        check_choice("solver", self.solver, ("auto", "covariance", "gram", "power", "em"))
        if not table.complete and self.solver not in ("auto", "em"):
            raise ValueError(f"solver={self.solver!r} needs a table without gaps. Use 'em'.")
        with self._controls(*self._default_stopping("em", table)) as controls:
            fit = self._solve_for_count(table, rng, controls)
        self._record(fit)
        self._adopt_spectrum(fit.parameters, table)
        if not table.complete:
            density = ppca_from_spectrum(fit.parameters, table.noise_floor)
            self._column_variances_ = completed_variances(density, table)

    def _adopt_step(self, density: Density, batch: Table) -> None:
        self._adopt_spectrum(Spectrum.of(density), batch)

    def _adopt_spectrum(self, spectrum: Spectrum, table: Table) -> None:
        spectrum = signed(spectrum)
        density = ppca_from_spectrum(spectrum, table.noise_floor)
        self._adopt_as_is(density, spectrum.axes, table)
        variances = spectrum.variances[: density.rank]
        self.spectrum_, self.distortion_ = spectrum.variances, spectrum.distortion
        n_seen = self._memory_.n_seen
        self.explained_variance_ = variances * n_seen / (n_seen - 1)
        self.explained_variance_ratio_ = variances / (spectrum.total or 1.0)
        resolution = RESOLUTION * table.typical_variance if self.solver_ == "em" else 0
        self._column_variances_ = table.variance
        self._has_variance_ = variances > max(resolution, table.noise_floor)

    def _solve_for_count(
        self, table: Table, rng: np.random.Generator, controls: Controls
    ) -> Fit[Spectrum]:
        """Settle how many axes are wanted, and find them."""
        wanted = self.n_components
        if self.solver == "em" or not table.complete:
            earlier = self._warm_density(table, n_components=wanted)
            wanted = earlier.rank if earlier else wanted
        largest = min(table.n_rows, table.n_columns) if table.complete else largest_rank(table)
        if wanted is None:
            rank = (
                largest if table.complete else self._take_choice(choose_rank(table, rng, controls))
            )
            return self._solve(table, rank, rng, controls)
        if not (isinstance(wanted, Real) and 0 < float(wanted) < 1):
            others = "a fraction of the variance above 0 and below 1, or None"
            rank = check_rank("n_components", wanted, table, largest, others)
            return self._solve(table, rank, rng, controls)

        def n_needed(spectrum: Spectrum) -> int:
            return int(np.searchsorted(spectrum.variances.cumsum(), wanted * spectrum.total)) + 1

        def solve(rank: int) -> Fit[Spectrum]:
            rank = check_rank("n_components", rank, table, largest)
            return self._solve(table, rank, rng, controls)

        is_direct = table.complete and self.solver not in ("power", "em")
        first = largest if is_direct else MOST_COMPONENTS // 8
        fit = grow(solve, lambda got, M: n_needed(got.parameters) <= M, first, largest)
        axes = fit.parameters.axes[:, : n_needed(fit.parameters)]
        return fit.with_parameters(replace(fit.parameters, axes=axes))

    def _solve(
        self, table: Table, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Spectrum]:
        self.solver_ = self.solver
        if self.solver == "auto":
            self.solver_ = choose_route(table, rank) if table.complete else "em"
        if side := {"covariance": table.n_columns, "gram": table.n_rows}.get(self.solver_):
            check_size(f"solver={self.solver_!r}", (side, side), "Use solver='power'.")
        if self.solver_ != "em":
            return decompose(table, rank, self.solver_, rng, controls)
        table, start = table.condensed(), self._warm_density(table)
        if table.complete:
            loadings = (start or spectral_start(table, rank, rng)).loadings[0]
            return zero_noise_em(table, loadings, controls)
        # With gaps, least squares would run off to wild coordinates, so the axes are PPCA's.
        fit = em.search_ppca(table, rank, rng, controls, None, start)
        return fit.with_parameters(Spectrum.of(fit.parameters))
