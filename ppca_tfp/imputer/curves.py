"""Gaussian columns and one response that is quadratic in some of them, as a mixture of Gaussians.

An analysis with an interaction or a square assumes just this, and clusters that are fitted freely
flatten it. With u the whitened inputs of the products, N(0, I) is split into narrow Gaussians along
the directions in which the response bends, and in each the response is replaced by its tangent.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtri

from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.typing import Array, Indices

_MOST_INPUTS, _MOST_DIRECTIONS = 4, 3
# Of each piece along a bending direction. The tangents flatten the curve by the square of this.
_PIECE_VARIANCE = 0.15
_RIDGE = 1e-6


class Curve(NamedTuple):
    """The response's column, and the columns whose products it depends on."""

    response: int
    inputs: tuple[int, ...]

    def mixture(
        self, rows: Array, weights: Array, size: int, rng: np.random.Generator
    ) -> Gaussians:
        """Fit to complete rows (n, D) with these weights (n,), and return `size` pieces."""
        others = np.delete(np.arange(rows.shape[1]), self.response)
        mean = np.average(rows[:, others], axis=0, weights=weights)
        centred, chosen = rows[:, others] - mean, others.searchsorted(self.inputs)
        root = np.linalg.cholesky(
            centred.T * weights @ centred / weights.sum() + _RIDGE * np.eye(len(mean))
        )
        slopes, noise = _regressed(_terms(centred, chosen), rows[:, self.response], weights)
        bend = np.zeros(root.shape)
        bend[tuple(chosen[np.array(np.triu_indices(len(chosen)))])] = slopes[1 + len(mean) :]
        # In whitened terms, the response is level + gradient · u + Σ curvature u².
        curvature, axes = np.linalg.eigh(root.T @ (bend + bend.T) @ root / 2)
        root, split = (
            root @ axes,
            np.argsort(-np.abs(curvature))[: min(_MOST_DIRECTIONS, len(chosen))],
        )
        variance, centres = np.ones(len(mean)), np.zeros((size, len(mean)))
        variance[split] = _PIECE_VARIANCE
        centres[:, split] = np.sqrt(1 - _PIECE_VARIANCE) * _even_normals(size, len(split), rng)
        gradient = slopes[1 : 1 + len(mean)] @ root
        means, loadings = (
            np.empty((size, rows.shape[1])),
            np.empty((size, rows.shape[1], len(mean))),
        )
        means[:, others], loadings[:, others] = mean + centres @ root.T, root
        means[:, self.response] = (
            slopes[0] + centres @ gradient + (centres**2 + variance) @ curvature
        )
        loadings[:, self.response] = gradient + 2 * centres * curvature
        covariances = loadings * variance @ loadings.swapaxes(1, 2)
        covariances[:, self.response, self.response] += (
            noise + _RIDGE + 2 * np.sum((curvature * variance) ** 2)
        )
        return Gaussians.from_covariances(np.full(size, 1 / size), means, covariances)


def find_curve(rows: Array) -> Curve | None:
    """Return the curve that fits complete rows (n, D) best, if it clearly beats a Gaussian."""
    centred, ones, best, most = rows - rows.mean(axis=0), np.ones(len(rows)), None, 0.0
    precision = np.linalg.inv(centred.T @ centred + np.eye(rows.shape[1]))
    for response, own in enumerate(precision):
        others = np.delete(np.arange(rows.shape[1]), response)
        chosen = np.sort(np.argsort(-np.abs(own[others]))[:_MOST_INPUTS])
        terms = _terms(centred[:, others], chosen)
        straight, bent = (
            _regressed(each, centred[:, response], ones)[1] + _RIDGE
            for each in (terms[:, : rows.shape[1]], terms)
        )
        gain = (
            len(rows) * np.log(straight / bent)
            - (terms.shape[1] - rows.shape[1]) * np.log(len(rows)) / 2
        )
        if gain > most:
            best, most = Curve(response, tuple(others[chosen].tolist())), gain
    return best


def _terms(centred: Array, chosen: Indices) -> Array:
    first, second = chosen[np.array(np.triu_indices(len(chosen)))]
    return np.column_stack([np.ones(len(centred)), centred, centred[:, first] * centred[:, second]])


def _regressed(terms: Array, target: Array, weights: Array) -> tuple[Array, float]:
    gram = terms.T * weights @ terms + _RIDGE * weights.sum() * np.eye(terms.shape[1])
    slopes = np.linalg.solve(gram, terms.T @ (weights * target))
    return slopes, float(np.average((target - terms @ slopes) ** 2, weights=weights))


def _even_normals(size: int, width: int, rng: np.random.Generator) -> Array:
    """Return an even number of points (size, width) spread over N(0, I), with its three moments."""
    half = ndtri(stats.qmc.Halton(width, rng=rng).random(size // 2))
    points = np.vstack([half, -half])
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / size)).T
