"""The distribution of gaps that lie between limits.

Under each component it is the cell's prediction from the rest of its row, cut at the limits. Any
calibration corrects that prediction before it is cut, so no answer crosses a limit.

No cell shows how long a tail really is. So under a calibration that `doubts_tails`, a gap's depth
beyond a lone limit is multiplied by a lognormal factor of mean 1, taken at three points.
"""

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtri

from ppca_tfp.data.readings import INTERVAL
from ppca_tfp.gaussian.calibration import Calibration
from ppca_tfp.gaussian.cells import Cells
from ppca_tfp.likelihoods import interval
from ppca_tfp.typing import Array, Indices

_NEGLIGIBLE_SHARE = 1e-7
_PRECISION = 1e-7
# The factor's logarithm has this deviation. More helps real tables, and over-covers Gaussian ones.
_TAIL_DOUBT = 0.25
_CHANCES = np.array([1, 4, 1]) / 6
_STRETCHES = np.exp(_TAIL_DOUBT * np.sqrt(3) * np.array([-1, 0, 1]))
_STRETCHES /= _CHANCES @ _STRETCHES


class BoundedGaps:
    """Those of some cells of a block that are intervals: `chosen` (B,) gives their places in them.

    Attributes
    ----------
    weights, means, variances : (K, B), each component's share and its prediction before the cut.
    low, high : (B,), in the data's units.
    """

    def __init__(self, gaps: Cells, calibration: Calibration) -> None:
        sites, fitted = gaps.given.block.sites, gaps.given.sites
        assert sites is not None
        assert fitted is not None
        chosen, own = gaps.sites
        is_interval = sites.kinds[own] == INTERVAL
        self.chosen, own = chosen[is_interval], own[is_interval]
        self.low, self.high, columns = sites.first[own], sites.second[own], sites.columns[own]
        self.weights = gaps.given.responsibilities[:, sites.rows[own]]
        self.means = fitted.cavity_mean[:, own] + sites.origin[columns]
        self.variances = fitted.cavity_variance[:, own] + gaps.scatter()[:, self.chosen]
        if not calibration.is_exact:
            mean = np.einsum("kb,kb->b", self.weights, self.means)
            within = np.einsum("kb,kb->b", self.weights, self.variances)
            variance = within + np.einsum("kb,kb->b", self.weights, (self.means - mean) ** 2)
            of_mixture = within if len(self.weights) > 1 else None
            shift, gain, blur = calibration.transport(mean, variance, of_mixture, columns)
            self.means, self.variances = shift + gain * self.means, gain**2 * self.variances + blur
        self._n_clusters = len(self.weights)
        if calibration.doubts_tails:
            self._stretch_tails()
        self._cells, self._clusters = np.nonzero(self.weights.T > _NEGLIGIBLE_SHARE)
        self._firsts = self._cells.searchsorted(np.arange(len(self.chosen)))

    def _stretch_tails(self) -> None:
        """Make each component three, which lie at different depths beyond the limit."""
        is_tail = np.isinf(self.low) | np.isinf(self.high)
        limit = np.where(np.isinf(self.low), self.high, self.low)
        stretches = np.where(is_tail, _STRETCHES[:, None, None], 1)
        self.means = np.vstack(limit + stretches * (self.means - limit))
        self.variances = np.vstack(stretches**2 * self.variances)
        self.weights = np.vstack(_CHANCES[:, None, None] * self.weights)

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and variance, (B,)."""
        _, means, variances = interval.truncated(*self._terms(self._clusters, self._cells))
        # About one of the terms, so that a large offset costs no digits.
        origin = means[self._firsts]
        offset = self._average(means := means - origin[self._cells])
        variance = self._average(variances + (means - offset[self._cells]) ** 2)
        return np.clip(origin + offset, self.low, self.high), variance

    def quantile(self, level: float) -> Array:
        """Return that quantile, (B,), which lies between the components' own."""
        terms = self._terms(self._clusters, self._cells)
        own = interval.quantile(*terms, ndtri(level))
        low, high = (end.reduceat(own, self._firsts) for end in (np.minimum, np.maximum))
        if not len(open_cells := np.flatnonzero(low < high)):
            return low
        log_mass, weights = interval.truncated(*terms)[0], self.weights[self._clusters, self._cells]

        def excess(share: Array, cells: Indices) -> Array:
            ends, cells = np.full(len(low), np.nan), cells.astype(np.intp)
            ends[cells] = low[cells] + share * (high - low)[cells]
            live = np.flatnonzero(~np.isnan(ends)[self._cells])
            owners = self._cells[live]
            log_below = interval.truncated(*(part[live] for part in terms[:3]), ends[owners])[0]
            misses = weights[live] * (np.exp(log_below - log_mass[live]) - level)
            return np.bincount(owners, misses, len(low))[cells].astype(np.float64)

        found = find_root(excess, (0, 1), args=(open_cells,), tolerances={"xatol": _PRECISION})
        # Rounding can leave the root just outside, at the end that is the nearer to it.
        nearer = np.abs(found.f_bracket).argmin(axis=0)
        low[open_cells] += np.where(found.success, found.x, nearer) * (high - low)[open_cells]
        return np.minimum(low, high)

    def at_scores(self, clusters: Indices, scores: Array, rng: np.random.Generator) -> Array:
        """Turn standard normal scores (B,) into draws from each cell's own component."""
        if len(self.weights) > self._n_clusters:
            clusters = clusters + self._n_clusters * rng.choice(3, len(scores), p=_CHANCES)
        return interval.quantile(*self._terms(clusters, np.arange(len(scores))), scores)

    def _terms(self, clusters: Indices, cells: Indices) -> tuple[Array, Array, Array, Array]:
        means, variances = self.means[clusters, cells], self.variances[clusters, cells]
        return means, variances, self.low[cells], self.high[cells]

    def _average(self, terms: Array) -> Array:
        weights = self.weights[self._clusters, self._cells]
        totals = np.add.reduceat(np.array([weights * terms, weights]), self._firsts, axis=1)
        return totals[0] / totals[1]
