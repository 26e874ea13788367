"""Autoencoders: PCA if linear (Baldi and Hornik, 1989), nonlinear PCA if deep (Kramer, 1991)."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_between, check_choice, check_count
from ppca_tfp.base.calibrated_model import CalibratedModel
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.base.warning import silenced
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.nonlinear import gaps
from ppca_tfp.nonlinear.network import ACTIVATIONS, forward, random_layers
from ppca_tfp.typing import Array, Mask, Seed, TableLike


class Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CalibratedModel):
    """z = f(x) and x ≈ g(z), for networks that minimise the squared error of the observed cells.

    The encoder sees each gap at its mean under `density_model`. Only `fit` needs TensorFlow.

    Parameters
    ----------
    n_components : M, the width of the linear layer in the middle, from 1 to D.
    hidden_layer_sizes : the widths of the encoder's other layers, which the decoder mirrors. With
        () the network is linear, and finds the principal subspace.
    activation : "elu", "relu" or "tanh".
    learning_rate, batch_size : Adam's first rate, and the rows in each of its steps.
    validation_fraction : the share of rows (10,000 at most) held out to decide when to stop. A
        linear network has no need of them, and trains on every row.
    density_model : the model of the missing values, of which a copy is fitted. None chooses one.
    scale : weigh the columns' errors equally. Otherwise they share one unit, as in PCA.
    max_iter : the maximum number of stages, each one pass over the rows within 32 to 256 steps; by
        default 1,000.
    tol : the fraction by which the validation error must fall to count as progress.

    Attributes
    ----------
    encoder_, decoder_ : [weights (in, out), bias (1, out), ...], for rows in the network's units.
    history_ : minus the validation mean squared error after each stage, relative to the variance.
    density_model_ : the fitted model of the gaps.
    """

    _most_folds = 1  # Each costs as much as the fit.

    encoder_: list[Array]
    decoder_: list[Array]
    mean_: Array
    density_model_: DensityModel
    _units_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_layer_sizes: Sequence[int] = (128, 64),
        activation: str = "elu",
        learning_rate: float = 3e-3,
        batch_size: int = 128,
        validation_fraction: float = 0.1,
        density_model: DensityModel | None = None,
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.validation_fraction = validation_fraction
        self.density_model = density_model
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    @property
    def _n_features_out(self) -> int:
        return self.decoder_[0].shape[0]

    def transform(self, X: TableLike) -> Array:
        """Return the code of each row, (N, M)."""
        return self._encode(self._new_rows(X))

    def inverse_transform(self, Z: TableLike) -> Array:
        """Decode codes (N, M) into rows (N, D)."""
        self._require_fit()
        return self._decode(self._latent_rows(Z, self._n_features_out))

    def _gap_moments(self, data: Array, chosen: Mask) -> tuple[Array, None]:
        return self._decode(self._encode(data))[chosen], None

    def _n_coefficients(self) -> int:
        return len(self.decoder_[-2]) + 1

    def _encode(self, data: Array) -> Array:
        return self._run(self.encoder_, self._inputs(data))

    def _decode(self, codes: Array) -> Array:
        return self._run(self.decoder_, codes) * self._units_ + self.mean_

    def _inputs(self, data: Array) -> Array:
        filled = self.density_model_.impute(data) if np.isnan(data).any() else data
        inputs = filled - self.mean_
        inputs /= np.where(self._units_ > 0, self._units_, np.inf)
        return inputs

    def _run(self, layers: list[Array], values: Array) -> Array:
        activate, widest = ACTIVATIONS[self.activation], max(max(each.shape) for each in layers)
        return by_blocks(
            lambda rows: forward(layers, values[rows], activate),
            len(values),
            widest,
            layers[-1].shape[1],
        )

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        sizes, table = self._layer_sizes(table), table.resampled()
        is_linear = len(sizes) == 2
        gaps.check_density_model(self.density_model)
        check_choice("activation", self.activation, ACTIVATIONS)
        rate = check_between("learning_rate", self.learning_rate, 0)
        batch_size = check_count("batch_size", self.batch_size, 1)
        share = check_between("validation_fraction", self.validation_fraction, 0, 1, True)

        from ppca_tfp.nonlinear import training

        with self._controls(max_iter=1000, tol=1e-6 if is_linear else 3e-3) as controls:
            seed = int(rng.integers(2**31))
            density = self.density_model
            if density is None and table.complete and table.n_columns > 1:
                # Only new rows can have gaps, so a trial of mixtures is not worth its time.
                density = PPCA(scale=self.scale, progress=self.progress)
            with nullcontext() if density is self.density_model else silenced():
                self.density_model_ = gaps.fit_density_model(
                    density, table.data, self.scale, seed, self.progress
                )
            # A constant column has a unit of 0, so that it comes back exactly.
            self.mean_ = table.mean
            self._units_ = table.scale * np.sqrt(table.typical_variance) * (table.variance > 0)
            start = random_layers(sizes, rng) + random_layers(sizes[::-1], rng)
            recipe = training.Recipe(self.activation, rate, batch_size, 0 if is_linear else share)
            inputs, observed = self._inputs(table.data), ~np.isnan(table.data)
            fit = training.train(start, inputs, observed, recipe, controls, rng)
        half = len(start) // 2
        self.encoder_, self.decoder_ = fit.parameters[:half], fit.parameters[half:]
        self._record(fit)

    def _layer_sizes(self, table: Table) -> list[int]:
        """Return the encoder's widths, from D to M."""
        why = f"for a table of {table.n_columns} feature(s)"
        rank = check_count("n_components", self.n_components, 1, table.n_columns, why)
        if not isinstance(self.hidden_layer_sizes, list | tuple):
            raise ValueError(
                "hidden_layer_sizes must be a tuple of widths, such as (128, 64) or (); got "
                f"{self.hidden_layer_sizes!r}."
            )
        hidden = [check_count("Each of hidden_layer_sizes", n, 1) for n in self.hidden_layer_sizes]
        sizes = [table.n_columns, *hidden, rank]
        n_weights = 2 * sum(n_in * n_out for n_in, n_out in pairwise(sizes))
        check_size("Training this network", (4, n_weights), "Lower hidden_layer_sizes.")
        return sizes
