"""A fitted density as TFP objects."""

from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.factors import CoupledNormal, SharedVariance, independent
from ppca_tfp.joints.ppca import Program
from ppca_tfp.typing import Array, Factor

# At this 1 / ν, Student's t is the Gaussian.
_GAUSSIAN_TAILS = 1e-15


def marginal(density: Density) -> Any:
    """Return p(x) for one row, at the mean of any uncertain coefficients."""
    if density.n_clusters == 1:
        return _components(density, 0)
    return tfd.MixtureSameFamily(
        tfd.Categorical(probs=density.weights), _components(density, slice(None))
    )


def generative(density: Density, n_rows: int) -> Any:
    """Return the joint of "cluster" (N,) if K > 1, "latent" (N, M) if there is one, and "x"."""
    has_latent = density.rank > 0 and density.sign > 0

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        cluster = tf.zeros(n_rows, tf.int32)
        if density.n_clusters > 1:
            labels = tfd.Categorical(probs=density.weights)
            cluster = yield tfd.Sample(labels, n_rows, name="cluster")
        if density.tails is not None and not has_latent:
            yield _cells(density, 0, cluster)
            return
        if not has_latent:
            yield _components(density, cluster, name="x")
            return
        latent = yield tfd.Normal(tf.zeros([n_rows, density.rank], tf.float64), 1, name="latent")
        if density.n_clusters > 1:
            signal = tf.linalg.matvec(tf.gather(density.loadings, cluster), latent)
        else:
            signal = latent @ density.loadings[0].T
        yield _cells(density, signal, cluster)

    return model


def _cells(density: Density, signal: Any, cluster: Any) -> Any:
    """The cells (N, D), given each row's cluster and its W z."""
    centre = signal + tf.gather(density.means, cluster)
    std = tf.gather(np.sqrt(density.column_noise), cluster)
    if density.tails is None:
        return tfd.Normal(centre, std, name="x")
    return tfd.StudentT(1 / np.maximum(density.tails, _GAUSSIAN_TAILS), centre, std, name="x")


def surrogate(
    density: Density, coupling: tuple[Array, Array] | None, factors: dict[str, Factor]
) -> Any:
    """Return a posterior over "loadings", "mean" and `factors`, which name TFP distributions.

    The first two are [W, μ] + ε + W η, where ε has the density's uncertainty. `coupling` holds the
    variances of η (K, M, M + 1), on axes that its maps (K, M, M) take to the density's.
    """
    assert density.uncertainty is not None
    component = 0 if density.n_clusters == 1 else slice(None)
    if coupling is None:
        covariance = density.uncertainty[component]
        root = np.linalg.cholesky(covariance[..., :-1, :-1])
        loadings = independent(tfd.MultivariateNormalTriL(density.loadings[component], root))
        mean = independent(tfd.Normal(density.means[component], np.sqrt(covariance[..., -1, -1])))
    else:
        shared, turn = (part[component] for part in coupling)
        fitted = density.with_latent_map(np.asarray(np.linalg.inv(coupling[1])))
        assert fitted.uncertainty is not None
        axes, own = fitted.loadings[component], fitted.uncertainty[component].diagonal(0, -2, -1)
        loadings = CoupledNormal(axes, own[..., :-1], axes, shared[..., :-1], turn)
        centre = density.means[component, :, None]
        mean = CoupledNormal(centre, own[..., -1:], axes, shared[..., -1:])
    others = {name: _factor(*factor) for name, factor in factors.items()}
    return tfd.JointDistributionNamed({"loadings": loadings, "mean": mean} | others)


def _factor(kind: str, arguments: dict[str, Any]) -> Any:
    """Build a factor. A log-normal with fewer scales than entries is one variance in many units."""
    if kind == "LogNormal" and np.shape(arguments["loc"]) != np.shape(arguments["scale"]):
        loc, scale = arguments["loc"], np.asarray(arguments["scale"], np.float64)
        return SharedVariance(tfd.LogNormal(loc[..., :1], scale), np.exp(loc - loc[..., :1]))
    return independent(getattr(tfd, kind)(**arguments))


def _components(density: Density, which: Any, name: str = "x") -> Any:
    """The Gaussians that `which` picks: an index, a slice, or a tensor of labels."""

    def pick(parameter: Any) -> Any:
        return tf.gather(parameter, which) if tf.is_tensor(which) else parameter[which]

    means, noise = density.means, density.column_noise
    if density.rank == 0:
        return tfd.MultivariateNormalDiag(pick(means), pick(np.sqrt(noise)), name=name)
    if density.sign > 0:
        return tfd.MultivariateNormalDiagPlusLowRankCovariance(
            pick(means), pick(noise), pick(density.loadings), name=name
        )
    removed = density.loadings @ density.loadings.swapaxes(1, 2)
    root = np.linalg.cholesky(noise[..., None] * np.eye(density.n_columns) - removed)
    return tfd.MultivariateNormalTriL(pick(means), pick(root), name=name)
