"""Counts: a cell is k ~ Poisson(exp y). The noise in y is the overdispersion.

If y ~ N(m, V), then k is Poisson-lognormal, with mean λ = exp(m + V / 2) and variance
λ + λ² (exp V - 1). `poisson_site` has what a count says of y.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaincc, gammaln, ndtr, ndtri

from ppca_tfp.data.readings import COUNT, Readings
from ppca_tfp.likelihoods.column import UNSEEN_COUNT, Belief, Column, Margin
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

#: Beyond this, the terms of a count's log probability cancel to fewer than three decimals.
LARGEST_COUNT = 1e11
#: A fit pays RIDGE / 2 nats for each unit of variance in a column's log rate.
RIDGE = 1.0

# A rate's logarithm is cut here, where floats still hold every whole number.
_LARGEST_LOG_RATE = 36.0
_NORMAL_NODES, _NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
# Even steps over the logarithm of a gamma variable, whose lower tail is long.
_GAMMA_NODES = np.arange(-12, 5, 0.6)


@record("poisson")
@dataclass(frozen=True, eq=False)
class Poisson(Column):
    """`mean` and `variance` are those of y. It `varies` if the counts are not all one."""

    mean: float
    variance: float
    varies: bool

    @classmethod
    def of(cls, values: Array, counts: Array) -> "Poisson":
        """Fit them to a column's distinct values, and how many cells have each."""
        from ppca_tfp.likelihoods.poisson_site import fit_margin  # Only counts need Numba.

        values, shares = values.clip(0, LARGEST_COUNT), counts / counts.sum()
        rate, logs = max(shares @ values, UNSEEN_COUNT / counts.sum()), np.log(values + 0.5)
        # So many cells could not tell a smaller variance from none.
        least = min(np.sqrt(2 / counts.sum()) / rate, 1.0)
        if len(values) == 1:
            return cls(float(np.log(rate) - least / 2), float(least), False)
        start = shares @ logs, max(shares @ np.square(logs - shares @ logs), least)
        cells = values, gammaln(values + 1), shares
        mean, variance = fit_margin(*cells, *start, least, RIDGE / counts.sum())
        return cls(mean, variance, True)

    @property
    def margin(self) -> Margin:
        """The log rate has a scale of its own."""
        parts = self.mean, self.variance, self.varies, False
        return Margin._make(np.array([part]) for part in parts)

    def faults(self, cells: Array) -> tuple[Mask, str]:
        """Mark what is not a count."""
        is_bad = (cells < 0) | (cells > LARGEST_COUNT) | (cells > np.floor(cells))
        return is_bad, f"but 'poisson' needs whole numbers from 0 to {LARGEST_COUNT:g}"

    def read(self, cells: Array) -> Readings:
        """Each site holds k and log k!."""
        cells = cells[:, None]
        kinds = np.where(np.isnan(cells), np.int8(0), np.int8(COUNT))
        return Readings(np.log(cells + 0.5), None, kinds, cells, gammaln(cells + 1))

    def draw(self, underlying: Array, rng: np.random.Generator) -> Array:
        """Draw counts at the rates exp y."""
        return np.asarray(rng.poisson(_rate(underlying[:, 0])), np.float64)

    def fill(self, belief: Belief) -> Array:
        """Return the expected counts, (C,).

        A widening is mostly owed to counts far below their rates, and must not raise the mean.
        """
        mean, variance = belief.lone
        return _rate(mean + variance / np.ravel(belief.widening) / 2)

    def std(self, belief: Belief) -> Array:
        """Return the counts' standard deviations, (C,)."""
        rate = self.fill(belief)
        return np.sqrt(rate + rate**2 * np.expm1(belief.lone[1].clip(max=_LARGEST_LOG_RATE)))

    def quantile(self, belief: Belief, level: float) -> Array:
        """Bracket each quantile by doubling, and then bisect."""
        mean, variance = belief.lone
        std = np.sqrt(variance)
        low, high = np.full(len(mean), -1.0), np.floor(_rate(mean + ndtri(level) * std))
        cells = np.arange(len(mean))
        while len(cells):
            cells = cells[chance_of_at_most(high[cells], mean[cells], std[cells]) < level]
            cells = cells[high[cells] < np.exp(_LARGEST_LOG_RATE - 1)]
            low[cells], high[cells] = high[cells], 2 * high[cells] + 1
        while len(cells := np.flatnonzero(high - low > 1)):
            middle = low[cells] + (high[cells] - low[cells]) // 2
            is_short = chance_of_at_most(middle, mean[cells], std[cells]) < level
            low[cells[is_short]], high[cells[~is_short]] = middle[is_short], middle[~is_short]
        return high


def chance_of_at_most(count: Array, mean: Array, std: Array) -> Array:
    """Return P(k ≤ count), (C,), which is P(y < log G) for G ~ Gamma(count + 1).

    The sum runs over whichever of y and log G varies less, so that its terms change smoothly.
    """
    chances, by_rate = np.empty(len(count)), std * np.sqrt(count + 1) < 1
    rates = _rate(mean[by_rate, None] + std[by_rate, None] * _NORMAL_NODES)
    chances[by_rate] = np.average(gammaincc(count[by_rate, None] + 1, rates), 1, _NORMAL_WEIGHTS)
    shape, mean, std = (part[~by_rate, None] for part in (count + 1, mean, std))
    steps = digamma(shape) - np.log(shape) + _GAMMA_NODES / np.sqrt(shape)
    weights = np.exp(shape * (steps - np.expm1(steps)))
    below = ndtr((np.log(shape) + steps - mean) / std)
    chances[~by_rate] = np.vecdot(below, weights) / weights.sum(axis=1)
    return chances


def _rate(log_rate: Array) -> Array:
    return np.exp(np.minimum(log_rate, _LARGEST_LOG_RATE))
