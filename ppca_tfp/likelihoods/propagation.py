"""Expectation propagation (Minka, 2001) over the partly known cells of one row.

The row has a Gaussian vector v, and each such cell an underlying value y = f + N(0, ψ), where
f = aᵀ v + b. In turn, each cell's likelihood is replaced by a *site*, a Gaussian observation of f
with a value and a precision τ, which gives the posterior the moments that the cell itself would.
With the *cavity* f ~ N(m, s) of the other sites, and the `tilt` (log Z, g, h) of y ~ N(m, s + ψ),

    τ = h / (1 - s h),    value = m + g / h.

The likelihoods are log-concave, so τ is never negative, and a few sweeps converge.
"""

import math
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import COUNT
from ppca_tfp.data.rows import Sites
from ppca_tfp.likelihoods import interval, poisson_site
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array

#: A row ignores a cluster whose log density cannot come within this of its best one's.
CUTOFF = 20.0

_MOST_SWEEPS = 30
# The squared move of a marginal, in its standard deviations. The next sweep's is far smaller.
_SETTLED = 1e-3
# A cavity is a difference of precisions, and below this share of them it is rounding.
_RESOLUTION = 1e-12

_compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy")


class Workspace(NamedTuple):
    """Room for one row and cluster, with up to C sites on a vector of up to M entries.

    The caller fills the first five. `propagate` turns the moments of v into its posterior's, and
    fills the rest, each (C,). `log_height` is that of each site at its value.
    """

    mean: Array
    covariance: Array
    directions: Array
    offsets: Array
    noise: Array
    precision: Array
    value: Array
    cavity_mean: Array
    cavity_variance: Array
    log_height: Array
    scratch: Array

    @classmethod
    def of(cls, sites: Sites, size: int) -> "Workspace":
        """Make room for any row of a block."""
        most = int(np.diff(sites.starts).max(initial=0))
        vector, matrix, directions = np.empty(size), np.empty((size, size)), np.zeros((most, size))
        return cls._make([vector, matrix, directions, *np.zeros((7, most)), np.empty(size)])


@_compiled
def tilt(
    kind: int, first: float, second: float, origin: float, mean: float, variance: float
) -> tuple[float, float, float]:
    """Return log Z = log ∫ N(y | mean, variance) p(cell | y) dy, ∂ log Z and -∂² log Z.

    `first` and `second` are the cell's two numbers, and the mean is measured from `origin`.
    """
    if kind == COUNT:
        return poisson_site.tilt(origin + mean, variance, first, second)
    return interval.tilt(mean, variance, first - origin, second - origin)


@_compiled
def propagate(
    sites: Sites, row: int, size: int, room: Workspace, least: float, is_warm: bool
) -> float:
    """Fit a row's sites, on a vector of this size. Return the log probability of their cells.

    The first sweep multiplies each cell's probability given those before it. If that falls below
    exp(`least`), the work is abandoned and the answer is -inf. If it `is_warm`, the sites start
    as `room` holds them.
    """
    first, count = sites.starts[row], sites.starts[row + 1] - sites.starts[row]
    mean, covariance, directions, offsets, noise = room[:5]
    precision, value, cavity_mean, cavity_variance, log_height, pull = room[5:]
    columns, kinds, firsts, seconds, origins, units = sites[2:]
    opening = -1 if is_warm else 0
    # The log integral of the prior times the sites, each of height 1, is exponent + log volume / 2.
    exponent, volume = 0.0, 1.0
    for sweep in range(opening, _MOST_SWEEPS if count > 1 else 1):
        largest_move = 0.0
        for at in range(count):
            centre, spread = offsets[at], 0.0
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += covariance[i, j] * directions[at, j]
                pull[i] = total
                centre += directions[at, i] * mean[i]
                spread += directions[at, i] * total
            old_precision, old_miss = 0.0, 0.0
            if sweep > opening:
                old_precision, old_miss = precision[at], value[at] - centre
            stretch = 1 / max(1 - old_precision * spread, _RESOLUTION)
            s = spread * stretch
            m = centre - s * old_precision * old_miss
            if sweep < 0:
                bend = precision[at] / (1 + s * precision[at])
                log_mass, slope = 0.0, (value[at] - m) * bend
            else:
                site = first + at
                origin, unit = origins[columns[site]], units[columns[site]]
                log_mass, slope, bend = tilt(
                    kinds[site],
                    firsts[site],
                    seconds[site],
                    origin,
                    unit * m,
                    unit**2 * (s + noise[at]),
                )
                slope, bend = slope * unit, bend * unit**2
            if sweep == opening:
                least -= log_mass
                if least > 0:
                    return -np.inf
            shrink = max(1 - s * bend, _RESOLUTION)
            reach = slope / bend if bend > 0 else 0.0
            precision[at], value[at] = bend / shrink, m + reach
            cavity_mean[at], cavity_variance[at] = m, s
            log_height[at] = log_mass + slope * reach / 2
            exponent += (old_precision * stretch * old_miss**2 - slope * reach) / 2
            ratio = stretch * shrink
            volume *= ratio
            if not _RESOLUTION < volume < 1 / _RESOLUTION:
                exponent, volume = exponent + math.log(volume) / 2, 1.0
            step = stretch * (slope - old_precision * old_miss)
            loss = ratio * (precision[at] - old_precision)
            largest_move = max(largest_move, step**2 * abs(spread) + (1 - ratio) ** 2)
            for i in range(size):
                mean[i] += step * pull[i]
                for j in range(size):
                    covariance[i, j] -= loss * pull[i] * pull[j]
        if sweep >= 0 and largest_move < _SETTLED:
            break
    for at in range(count):
        log_height[at] += math.log(1 + precision[at] * cavity_variance[at]) / 2
        exponent += log_height[at]
    return exponent + math.log(volume) / 2
