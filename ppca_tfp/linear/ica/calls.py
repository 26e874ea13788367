"""The calls of a fitted model whose latent variables are independent and not Gaussian."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space
from scipy.special import ndtri
from sklearn.utils.metaestimators import available_if

from ppca_tfp.arguments import check_between, check_count
from ppca_tfp.data import frames
from ppca_tfp.data.sources import check_cells
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.predict import Posterior, Predictive
from ppca_tfp.limits import check_size
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linear.ica import propagation, sources
from ppca_tfp.linear.variational_model import VariationalLinearModel
from ppca_tfp.typing import Array, Mask, Seed, TableLike


class SourceModel(VariationalLinearModel):
    """x = A s + μ + noise. `density_` holds the parameters, as the Gaussian of equal covariance.

    A noiseless model answers exactly for complete rows. All other rows get the Gaussian posterior
    of expectation propagation.
    """

    source_densities_: list[str]
    _is_noiseless_: bool = False

    def transform(self, X: TableLike) -> Array:
        """Return the sources, E[s | observed cells], (N, M)."""
        data = self._new_rows(X)
        found, inexact = self._unmix(data)
        found[inexact] = self._infer(data[inexact], found.shape[1:], lambda q: q.latent[:-1, 0].T)
        return found

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean (N, M) and covariance (N, M, M) of s given each row's observed cells."""
        data = self._new_rows(X)
        shape = (len(data), self.n_components_, self.n_components_)
        check_size("These covariances", shape, "Pass fewer rows at a time.")
        (mean, inexact), covariance = self._unmix(data), np.zeros(shape)
        places = np.flatnonzero(inexact)

        def visit(rows: slice, given: Conditional) -> None:
            mean[places[rows]] = given.latent[:-1, 0].T
            covariance[places[rows]] = small.unpack(given.covariance()[:, 0])

        self._for_each_block(data[inexact], visit)
        return Posterior(mean, covariance)

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_rows(X)
        (found, inexact), scores = self._unmix(data), np.empty(len(data))
        scores[inexact] = self._infer(data[inexact], (), lambda given: given.log_density)
        if not inexact.all():
            scores[~inexact] = self._noiseless_scores(data[~inexact], found[~inexact])
        return scores

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D) with each gap filled by its calibrated posterior mean."""
        data = self._new_rows(X)
        predictive, calibration = Predictive(self.density_), self._calibration
        filled = self._fill(data, data, lambda given: calibration.mean(predictive.mean(given)))
        return frames.like(X, filled)

    def impute_std(self, X: TableLike) -> TableLike:
        """Return the predictive standard deviation of each gap, and 0 where observed, (N, D)."""
        data = self._new_rows(X)
        predictive, calibration = Predictive(self.density_), self._calibration
        variance = self._fill(
            data, np.zeros(data.shape), lambda q: calibration.variance(predictive.variance(q))
        )
        return frames.like(X, np.sqrt(variance))

    def impute_interval(self, X: TableLike, level: float = 0.9) -> tuple[TableLike, TableLike]:
        """Return `(low, high)`, each (N, D): the central `level` of each gap's Gaussian."""
        reach = ndtri((1 + check_between("level", level, 0, 1)) / 2) * self.impute_std(X)
        centre = self.impute(X)
        # Subtracting a zero, unlike adding one, keeps the sign of an observed -0.
        return centre - reach, centre - (0 - reach)

    def predict_cells(
        self, X: TableLike, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[Array, Array]:
        """Return `impute` and `impute_std` at the positions (rows[i], columns[i]) alone."""
        data = self._new_source(X)
        rows, columns = check_cells(rows, columns, data.shape)
        needed, places = np.unique(rows, return_inverse=True)
        cells = data[needed]
        return self.impute(cells)[places, columns], self.impute_std(cells)[places, columns]

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[TableLike]:
        """Complete `X` several times, drawing each row's gaps jointly.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        data = self._new_rows(X)
        shape = (check_count("n_draws", n_draws, 1), *data.shape)
        check_size("These draws", shape, "Ask for fewer draws at a time.")
        seed = self._generator(random_state, "imputations").integers(2**63)
        draws, places = np.broadcast_to(data, shape).copy(), np.flatnonzero(_has_gaps(data))
        predictive, calibration = Predictive(self.density_), self._calibration

        def visit(rows: slice, given: Conditional) -> None:
            rng, cells = np.random.default_rng([seed, rows.start]), data[places[rows]]
            shift, gain, _ = predictive.transport(given, calibration)
            for draw in draws:
                shocks = rng.standard_normal((self.n_components_, len(cells)))
                drawn = given.latent[:-1, 0] + np.einsum("jin,jn->in", given.root[:, :, 0], shocks)
                values = shift + gain * self._emit(drawn.T, rng)
                draw[places[rows]] = np.where(np.isnan(cells), values, cells)

        self._for_each_block(calibration.winsorised(data[places]), visit)
        return draws if frames.column_names(X) is None else [frames.like(X, d) for d in draws]

    def sample(self, n: int = 1, random_state: Seed = None) -> Array:
        """Draw `n` independent synthetic rows, (n, D)."""
        self._require_fit()
        shape = (check_count("n", n, 0), self.n_features_in_)
        check_size("This sample", shape, "Ask for fewer rows at a time.")
        rng = self._generator(random_state, "sample")
        drawn = sources.sample(self.source_densities_, n, rng)
        rows = self._emit(drawn, rng)
        if self._is_noiseless_:
            rows -= (self._unmix(rows)[0] - drawn) @ self.loadings_.T
        return rows

    @available_if(lambda model: model._is_noiseless_)
    def distribution(self) -> Any:
        """Return the density of one row as a TFP distribution. With noise there is no such form."""
        from ppca_tfp.joints.ica import noiseless_marginal

        std = np.sqrt(self.density_.noise[0])[:, None]
        basis = np.hstack([self.loadings_, std * null_space((self.loadings_ / std).T)])
        return noiseless_marginal(self.source_densities_, basis, self.mean_)

    def joint_distribution(self, n_rows: int) -> Any:
        """Return the TFP joint of `n_rows` rows "x" and their sources "latent"."""
        from ppca_tfp.joints.ica import generative

        self._require_fit()
        parameters = self.loadings_, self.mean_, self.density_.noise[0]
        return generative(check_count("n_rows", n_rows, 1), self.source_densities_, *parameters)

    def _gap_moments(self, data: Array, chosen: Mask) -> tuple[Array, Array]:
        predictive = Predictive(self.density_)
        moments = self._infer(
            data,
            (data.shape[1], 2),
            lambda given: np.dstack([predictive.mean(given), predictive.variance(given)]),
        )
        return tuple(moments[chosen].T)

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        return {"n_components": min(self.n_components_, n_rows - 1)}

    def _unmix(self, data: Array) -> tuple[Array, Mask]:
        """Apply the unmixing matrix, and tell for which rows that is not the answer."""
        found = (data - self.mean_) @ self.components_.T
        return found, _has_gaps(data) | (not self._is_noiseless_)

    def _noiseless_scores(self, data: Array, found: Array) -> Array:
        """The sources' density, times that of the noise at right angles to them."""
        std = np.sqrt(self.density_.noise[0])
        residual = (data - self.mean_ - found @ self.loadings_.T) / std
        stretch = np.linalg.svd(self.loadings_ / std[:, None], compute_uv=False)
        constant = np.log(std).sum() + np.log(stretch).sum()
        constant += (len(std) - len(stretch)) * np.log(2 * np.pi) / 2
        prior = sources.log_density(self.source_densities_, found)
        return prior - np.vecdot(residual, residual) / 2 - constant

    def _emit(self, drawn: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((len(drawn), len(self.mean_))) * np.sqrt(self.density_.noise)
        return drawn @ self.loadings_.T + self.mean_ + noise

    def _for_each_block(self, data: Array, visit: Callable[[slice, Conditional], None]) -> None:
        propagation.for_each_block(self.density_, self.source_densities_, data, visit)

    def _infer(
        self, data: Array, shape: tuple[int, ...], answer: Callable[[Conditional], Array]
    ) -> Array:
        answers = np.empty((len(data), *shape))
        self._for_each_block(data, lambda rows, given: np.copyto(answers[rows], answer(given)))
        return answers

    def _fill(self, data: Array, base: Array, answer: Callable[[Conditional], Array]) -> Array:
        """Return a copy of `base` (N, D) that holds `answer` where `data` has gaps."""
        rows, filled = _has_gaps(data), base.copy()
        gappy = self._calibration.winsorised(data[rows])
        filled[np.isnan(data)] = self._infer(gappy, data.shape[1:], answer)[np.isnan(gappy)]
        return filled


def _has_gaps(data: Array) -> Mask:
    return np.isnan(data @ np.ones(data.shape[1]))
