"""What the linear models share: one Gaussian component, stated along its principal axes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_count
from ppca_tfp.base.report import ReportingModel, Tables
from ppca_tfp.data.frames import listing
from ppca_tfp.gaussian import affine, predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.linear.spectrum import Spectrum
from ppca_tfp.linear.totals import warn_of_totals
from ppca_tfp.selection.criteria import low_rank_parameters
from ppca_tfp.selection.size_search import Choice
from ppca_tfp.typing import Array, TableLike


class LinearModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ReportingModel):
    """x = W z + μ + noise, with z ~ N(0, I).

    Attributes
    ----------
    mean_ : μ, (D,).
    loadings_ : W, (D, M), in the data's units.
    noise_variance_ : in the data's units; one number if the columns share it, or else (D,).
    components_ : (M, D) orthonormal principal axes, each with its largest entry positive.
    explained_variance_ : (M,) the model's variance along each axis, in decreasing order.
    explained_variance_ratio_ : (M,) the same, as shares of the model's total variance.
    scale_ : (D,) what `scale=True` divided each column by, or ones. The axes and their variances
        are those of the columns so divided.
    n_parameters_ : the free parameters, as `bic` counts them.
    """

    _uses_covariance = True
    _component_prefix = "PC"
    # Whether `components_` and `explained_variance_` describe those, and not W's own columns.
    _has_principal_axes = True

    components_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    scale_: Array

    @property
    def mean_(self) -> Array:
        """μ, (D,)."""
        return self.density_.means[0]

    @property
    def loadings_(self) -> Array:
        """W, (D, M)."""
        return self.density_.loadings[0]

    @property
    def n_components_(self) -> int:
        """M."""
        return self.density_.rank

    @property
    def noise_variance_(self) -> float | Array:
        """σ², or each column's variance (D,) under `scale=True`."""
        noise = self.density_.noise[0]
        return noise if self.scale or (noise != noise[0]).any() else float(noise[0])

    @property
    def n_parameters_(self) -> int:
        """The free parameters of μ, W and the noise."""
        return self._count_parameters()

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def transform(self, X: TableLike) -> Array:
        """Return E[z | observed cells], (N, M)."""
        data = self._new_source(X)
        return predict.latent_means(self._density, data)[:, 0]

    def inverse_transform(self, Z: TableLike) -> Array:
        """Return E[x | z] = W z + μ, (N, D)."""
        self._require_fit()
        return affine.reconstruct(
            self._latent_rows(Z, self.n_components_), self.loadings_.T, self.mean_
        )

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean (N, M) and covariance (N, M, M) of z given each row's observed cells."""
        data = self._new_source(X)
        shape = (len(data), self.n_components_, self.n_components_)
        check_size("These covariances", shape, "Pass fewer rows at a time.")
        mean, covariance = predict.latent_posteriors(self._density, data)
        return Posterior(mean[:, 0], covariance[:, 0])

    @property
    def _component_names(self) -> list[str]:
        return [f"{self._component_prefix}{m}" for m in range(1, self.n_components_ + 1)]

    def _standardised_loadings(self) -> Array:
        """Return W over each column's standard deviation, (D, M)."""
        return self.loadings_ / np.sqrt(self.density_.variance)[:, None]

    def _take_choice(self, choice: Choice) -> int:
        """Keep the scores behind a rank that "auto" chose, and return that rank."""
        rank, self._size_scores_ = choice
        return rank

    def _warn_of_totals(self) -> None:
        """Call this once a fit has chosen its own dimension."""
        warn_of_totals(self.density_.point_estimate().scaled(1 / self.scale_), self._schema_.labels)

    def _component_variances(self) -> tuple[Array, Array]:
        """Return the variance (M,) that goes with each column of W, and its share of the total."""
        loadings = self.loadings_ / self.scale_[:, None]
        own = np.square(loadings).sum(axis=0)
        along_axes = np.einsum("md,dm->m", self.components_, loadings) ** 2
        if not self._has_principal_axes or np.allclose(along_axes, own, rtol=1e-6, atol=0):
            return self.explained_variance_, self.explained_variance_ratio_
        # W was given, or a prior has held it off the principal axes.
        return own, own / (self.density_.variance / self.scale_**2).sum()

    def _tables(self, X: TableLike | None) -> Tables:
        names, (variances, shares) = self._component_names, self._component_variances()
        variance = self.density_.variance
        uniqueness = self.density_.noise[0] / variance
        by_column = {"mean": self.mean_, "std": np.sqrt(variance), "communality": 1 - uniqueness}
        by_component = {"variance": variances, "share": shares, "cumulative": shares.cumsum()}
        tables = {
            "variance": pd.DataFrame(by_component, names),
            "loadings": self._by_column(self._standardised_loadings(), names),
            "columns": self._by_column(by_column | {"uniqueness": uniqueness}),
        }
        effects = [name for name in ("effects", "effects_std") if hasattr(self, f"{name}_")]
        tables |= {name: getattr(self, f"{name}_").T for name in effects}
        return tables | {"swamped": self._note_on_swamped_columns()}

    def _note_on_swamped_columns(self) -> str | None:
        """Name the columns whose spread one shared noise variance has more than doubled."""
        marginals, modelled = getattr(self, "_marginals_", None), self.density_.variance
        if marginals is None or np.ndim(self.noise_variance_):
            return None
        if marginals.variance.shape != modelled.shape:
            return None
        swamped = np.flatnonzero((marginals.variance > 0) & (modelled > 4 * marginals.variance))
        if not len(swamped):
            return None
        names = listing([self._schema_.labels[place] for place in swamped.tolist()])
        return (
            f"The shared noise variance is far above the whole variance of {names}, so their std "
            "is too high and their loadings and communalities too low. If the columns differ in "
            "units, pass scale=True."
        )

    @staticmethod
    def _default_stopping(method: str, table: Table) -> tuple[int, float]:
        """Return the `max_iter` and `tol` to use where the user gave none."""
        if method == "vi":
            return 10_000, 1e-4
        if method == "hmc":
            return 2000, 0.02
        return 1000, 1e-10 if table.complete else 1e-5

    def _count_parameters(self) -> int:
        """However high its rank, a Gaussian has no more than its mean and a full covariance."""
        n_columns, rank = self.loadings_.shape
        covariance = low_rank_parameters(n_columns, rank, True) - 1 + self._n_noise_variances()
        gaussian = n_columns + min(covariance, n_columns * (n_columns + 1) // 2)
        return gaussian + (self.density_.tails is not None)

    def _n_noise_variances(self) -> int:
        """How many the fit learned."""
        return 1

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        size = "max_components" if hasattr(self, "max_components") else "n_components"
        return {size: max(min(self.n_components_, n_rows - 1, len(self.mean_) - 1), 1)}

    def _adopt(self, density: Density, table: Table) -> Array:
        """Take a density in working units as the fit, turned onto its principal axes.

        Returns the rotation R (M, M) that was applied: W became W R.
        """
        axes, _, rotation = np.linalg.svd(density.loadings[0], full_matrices=False)
        signs = axis_signs(axes)
        self._adopt_as_is(density.with_latent_map(rotation.T * signs), axes * signs, table)
        return rotation.T * signs

    def _adopt_as_is(self, density: Density, axes: Array, table: Table) -> None:
        """Take a density in working units as the fit, with its principal axes (D, M)."""
        self._describe_axes(density, axes)
        self.scale_ = table.scale
        self.density_ = density.scaled(table.scale).shifted(table.mean)

    def _describe_axes(self, density: Density, axes: Array) -> None:
        loadings, noise = density.loadings[0], density.noise[0]
        self.components_ = np.ascontiguousarray(axes.T)
        self.explained_variance_ = np.square(axes.T @ loadings).sum(axis=1) + noise @ axes**2
        total = np.square(loadings).sum() + noise.sum()
        self.explained_variance_ratio_ = self.explained_variance_ / total

    def _set_parameters(self, mean: ArrayLike, loadings: ArrayLike, noise: ArrayLike) -> Self:
        """Become the fitted model with exactly these μ (D,), W (D, M) and noise variances."""
        mean, loadings, noise = (np.array(part, np.float64) for part in (mean, loadings, noise))
        if loadings.ndim != 2 or mean.shape != loadings.shape[:1]:
            raise ValueError(
                f"mean must be (D,) and loadings (D, M); got {mean.shape} and {loadings.shape}."
            )
        check_count("The number of columns of loadings", loadings.shape[1], 0, len(mean))
        if noise.shape not in ((), mean.shape) or not (noise > 0).all():
            raise ValueError("noise_variance must be positive: one number, or one a column.")
        if not all(np.isfinite(part).all() for part in (mean, loadings, noise)):
            raise ValueError("mean, loadings and noise_variance must be finite.")
        self._remember_columns(None, len(mean))
        self.density_ = Density.gaussian(mean, loadings, noise)
        self.scale_ = np.ones(len(mean))
        axes = np.linalg.svd(loadings, full_matrices=False)[0]
        self._describe_axes(self.density_, axes * axis_signs(axes))
        return self


def axis_signs(axes: Array) -> Array:
    """Return the signs (M,) that make the largest entry of each column of `axes` positive.

    Among entries that are nearly as large the first decides, so that rounding does not.
    """
    size = np.abs(axes)
    deciding = np.argmax(size >= 0.999 * size.max(axis=0), axis=0)
    return np.where(axes[deciding, np.arange(axes.shape[1])] < 0, -1.0, 1.0)


def signed(spectrum: Spectrum) -> Spectrum:
    """Give a spectrum's axes the signs of `axis_signs`."""
    return replace(spectrum, axes=spectrum.axes * axis_signs(spectrum.axes))


def largest_rank(table: Table) -> int:
    """Return the most latent dimensions that leave the noise a direction of its own."""
    if table.n_columns < 2:
        raise ValueError("This model needs at least 2 columns; got 1 feature(s).")
    return min(table.n_rows, table.n_columns) - 1


def check_rank(
    name: str, value: object, table: Table, largest: int | None = None, others: str = ""
) -> int:
    """Return `value` if it is a latent dimension that the table allows and memory can hold.

    `others` names any other forms that the argument may take, for the error.
    """
    shape = f"for a table of {table.n_rows} rows and {table.n_columns} columns"
    why = f"{shape}, or {others}" if others else shape
    rank = check_count(name, value, 1, largest or largest_rank(table), why)
    if not table.complete:
        check_size("A fit with gaps", (table.n_columns, rank + 1, rank + 1), f"Lower {name}.")
    return rank
