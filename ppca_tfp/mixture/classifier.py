"""Classify rows with gaps, by one density a class and Bayes' rule."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ppca_tfp.arguments import generator
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.data import frames
from ppca_tfp.data.weighted import are_counts, checked_weights, effective_counts
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.mixture.gaussian import GaussianMixture
from ppca_tfp.mixture.inner_models import inner_copy
from ppca_tfp.mixture.model import given_array
from ppca_tfp.typing import Array, Mask, Seed, TableLike


class DensityClassifier(ClassifierMixin, DensityModel):
    """p(class | observed cells) ∝ p(class) p(observed cells | class).

    The classes together are a mixture, which also imputes, samples and scores rows.

    Parameters
    ----------
    model : any density model of this library, copied for each class. By default `PPCA()`.
        Rows are scored by its `density_`, which for ICA is the Gaussian of equal covariance.
    priors : p(class) in the order of `classes_`; by default the classes' shares of the rows.
    scale : standardise the columns, once for all classes.
    random_state, progress : passed on to each copy of `model` that leaves its own as None.

    Attributes
    ----------
    classes_ : (C,) the labels, sorted.
    priors_ : (C,).
    scale_ : (D,) what `scale=True` divided each column by, or ones.
    n_iter_ : the maximum number of steps that any class took.
    models_ : the fitted copies, each on the columns that its class observed. Under `scale=True`
        they are models of standardised rows.
    """

    classes_: np.ndarray
    priors_: Array
    scale_: Array
    models_: list[DensityModel]
    _densities_: list[Density]

    def __init__(
        self,
        model: DensityModel | None = None,
        *,
        priors: ArrayLike | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.model = model
        self.priors = priors
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: TableLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a table (N, D) with gaps, and a label (N,) and any weight (N,) for each row."""
        rng = generator(self.random_state, "fit")

        def fit_class(rows: Array, weights: Array, label: object) -> DensityModel:
            try:
                model = inner_copy(self._template(rows.shape[1]), rng, self.progress)
                return model.fit(rows, None, weights)
            except ValueError as error:
                raise ValueError(f"In class {label!r}: {error}") from error

        return self._fit_classes(X, y, fit_class, sample_weight)

    def predict_log_proba(self, X: TableLike) -> Array:
        """Return log p(class | observed cells), (N, C)."""
        data = self._new_source(X)
        log_densities = [predict.log_density(density, data) for density in self._densities_]
        log_joint = np.column_stack(log_densities) + np.log(self.priors_)
        return special.log_softmax(log_joint, axis=1) if len(data) else log_joint

    def predict_proba(self, X: TableLike) -> Array:
        """Return p(class | observed cells), (N, C); the priors for an empty row."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: TableLike) -> np.ndarray:
        """Return each row's most probable label, (N,)."""
        codes = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def _fit_classes(
        self,
        X: TableLike,
        y: Any,
        fit_class: Callable[[Array, Array, Any], Any],
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """`fit_class` takes a class's rows, on the columns that it observes, weights and label."""
        with self._refitting():
            table = self._training_table(X, sample_weight)
            weights = checked_weights(sample_weight, len(table.given_rows))
            self.classes_, codes = _encode(y, weights > 0)
            self.priors_ = self._class_priors(np.bincount(codes + 1, weights)[1:])
            self.models_, self._densities_, self.scale_ = [], [], table.scale
            for code, label in enumerate(self.classes_.tolist()):
                rows = table.given_rows[codes == code]
                if self.scale:
                    rows = (rows - table.mean) / table.scale
                own = weights[codes == code]
                own = own if are_counts(weights) else effective_counts(own)
                seen = ~np.isnan(rows).all(axis=0)
                self.models_.append(fitted := fit_class(rows[:, seen], own, label))
                self._densities_.append(_with_unseen_columns(fitted.density_, seen, table))
            self.n_iter_ = max(getattr(fitted, "n_iter_", 1) for fitted in self.models_)
            self.density_ = _union(self._densities_, self.priors_)
            self._defer_calibration(table, codes)
        return self

    def _refit(self, rows: Array, labels: np.ndarray | None, weights: Array) -> Self:
        return clone(self)._fit_classes(
            rows,
            labels,
            lambda own, each, code: self.models_[code]._refit(own, None, each),
            weights,
        )

    def _template(self, n_columns: int) -> DensityModel:
        if self.model is None:
            return PPCA() if n_columns > 1 else GaussianMixture(1)
        if not isinstance(self.model, DensityModel) or isinstance(self.model, DensityClassifier):
            raise TypeError(
                "model must be a density model of ppca_tfp, such as PPCA(), or None; "
                f"got {self.model!r}."
            )
        return self.model

    def _class_priors(self, sizes: np.ndarray) -> Array:
        if self.priors is None:
            return sizes / sizes.sum()
        priors = given_array("priors", self.priors)
        if priors.shape != sizes.shape or (priors <= 0).any() or abs(priors.sum() - 1) > 1e-6:
            raise ValueError(
                "priors must be None, or positive and sum to 1, one for each of the "
                f"classes {frames.listing(self.classes_.tolist())}; got {self.priors!r}."
            )
        return priors / priors.sum()


def _encode(y: Any, is_used: Mask) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's place among them, or -1 if it is not used."""
    if y is None:
        raise ValueError("DensityClassifier requires y to be passed, but the target y is None.")
    labels, n_rows = column_or_1d(y, warn=True), len(is_used)
    if len(labels) != n_rows:
        raise ValueError(f"There are {n_rows} rows but {len(labels)} labels.")
    if (unlabelled := np.flatnonzero(pd.isna(labels))).size:
        raise ValueError(f"Input y contains NaN: row {unlabelled[0]} has no label. Leave it out.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError("Input y contains infinity, which is not a label.")
    check_classification_targets(labels)
    classes = np.unique(labels[is_used])
    return classes, np.where(is_used, classes.searchsorted(labels), -1)


def _with_unseen_columns(density: Density, seen: Mask, table: Table) -> Density:
    """Restate a class's density in the data's units and on all D columns.

    A column that the class never observed is independent, with the whole table's mean and variance.
    """
    n_clusters = density.n_clusters
    means = np.tile(0 * table.mean if table.standardised else table.mean, (n_clusters, 1))
    noise = np.tile(
        np.where(table.variance > 0, table.variance, density.noise.mean()), (n_clusters, 1)
    )
    loadings = np.zeros((n_clusters, table.n_columns, density.rank))
    means[:, seen], noise[:, seen], loadings[:, seen] = (
        density.means,
        density.noise,
        density.loadings,
    )
    whole = Density(density.weights, means, loadings, noise, density.sign)
    return whole.scaled(table.scale).shifted(table.mean) if table.standardised else whole


def _union(densities: list[Density], shares: Array) -> Density:
    """Return the mixture of these densities, whose loadings are padded with zeros to one rank."""
    rank = max(density.rank for density in densities)
    parts = [
        (
            share * density.weights,
            density.means,
            np.pad(density.loadings, [(0, 0), (0, 0), (0, rank - density.rank)]),
            np.broadcast_to(density.noise, density.means.shape),
        )
        for share, density in zip(shares, densities, strict=True)
    ]
    weights, means, loadings, noise = map(np.concatenate, zip(*parts, strict=True))
    return Density(weights, means, loadings, noise, min(density.sign for density in densities))
