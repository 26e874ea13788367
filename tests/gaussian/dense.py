"""Textbook algebra on full covariance matrices: the independent route for the kernel's tests."""

import numpy as np
from scipy import linalg, optimize, special, stats

from ppca_tfp.gaussian.density import Density


def random_density(rng, n_clusters, rank, sign=1, shared_noise=False, n_columns=6):
    noise = rng.uniform(0.5, 1.5, (1 if shared_noise else n_clusters, n_columns))
    loadings = rng.normal(size=(n_clusters, n_columns, rank))
    if sign < 0:
        loadings = 0.9 * np.sqrt(noise)[..., None] * np.linalg.qr(loadings)[0]
    means = rng.normal(50, 1.5, (n_clusters, n_columns))
    return Density(rng.dirichlet(np.full(n_clusters, 5)), means, loadings, noise, sign)


def covariances(density):
    low_rank = density.loadings @ density.loadings.swapaxes(1, 2)
    return density.noise[..., None] * np.eye(density.n_columns) + density.sign * low_rank


def condition(density, row):
    """Return log p(observed), responsibilities, and each component's conditional moments of x."""
    seen = ~np.isnan(row)
    log_joint, means, conditionals = np.log(density.weights), [], []
    for k, (mean, covariance) in enumerate(zip(density.means, covariances(density), strict=True)):
        observed = covariance[np.ix_(seen, seen)]
        if seen.any():
            log_joint[k] += stats.multivariate_normal(mean[seen], observed).logpdf(row[seen])
        gain = covariance[:, seen] @ np.linalg.inv(observed)
        means.append(mean + gain @ (row[seen] - mean[seen]))
        conditionals.append(covariance - gain @ covariance[seen])
    return (
        special.logsumexp(log_joint),
        special.softmax(log_joint),
        np.array(means),
        np.array(conditionals),
    )


def predictive_moments(density, row):
    _, weights, means, conditionals = condition(density, row)
    mean = weights @ means
    between = (means - mean).T * weights @ (means - mean)
    return mean, np.tensordot(weights, conditionals, 1) + between


def latent_posterior(density, row, k):
    seen = ~np.isnan(row)
    loadings = density.loadings[k, seen]
    gain = loadings.T @ np.linalg.inv(covariances(density)[k][np.ix_(seen, seen)])
    return gain @ (row - density.means[k])[seen], np.eye(density.rank) - gain @ loadings


def weak_prior_penalty(data, covariance, rank):
    """The penalty of a table's imaginary rows, from its definition: the least over β ≤ 1."""
    counts, variance = np.isfinite(data).sum(axis=0), np.nanvar(data, axis=0)
    n_rows, n_columns = 3 * (rank + 2) ** 2 * np.mean(1 / counts - 1 / len(data)), len(variance)
    ratios = linalg.eigvalsh(np.diag(variance), covariance)

    def deviance(log_share):
        misfit = np.exp(log_share) * ratios.sum() - (10 * n_columns - 9 * rank) * log_share
        return misfit - n_columns - np.log(ratios).sum()

    inner = optimize.minimize_scalar(deviance, bounds=(-40, 0), options={"xatol": 1e-10})
    return n_rows * min(inner.fun, deviance(0)) / 2
