"""A censored regression, which the Imputer fits to one column at a time.

Let t = (y - level - slope u) / (spread r) have the distribution F, Gaussian or logistic. A value
has the density F'(t) / (spread r), and an interval the probability F(t_high) - F(t_low). Both are
divided by 1 - F(t_floor). If a share ρ of the cells is lost whatever its value, a value keeps
1 - ρ of its density, and a gap has the probability ρ + (1 - ρ) P(interval).
"""

import math

import numpy as np

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array

# Scores are kept within this, short of where a Gaussian's tail underflows.
_FAR = 35.0

# Weak Gaussian priors keep the four parameters finite, for y and u of about unit size.
_PRIOR_PRECISIONS = np.array([0.01, 0.01, 0.1, 0.1])
_MOST_STEPS, _MOST_HALVINGS, _SETTLED = 60, 20, 1e-3
_TINY = 1e-300

_compiled = compiler(error_model="numpy")


@_compiled
def regress(cells: Array, floor: float, is_logistic: bool, lost: float) -> Array:
    """Fit to `cells` (4, n): low, high, u and r. The first two are equal for a value.

    `lost` is ρ, or NaN if that is to be fitted.

    Returns the level, slope, log spread and logit ρ, and then the penalised log-likelihood. The
    method is BFGS, from a diagonal of Fisher's information.
    """
    has_losses = lost != 0
    log_odds = math.log(lost / (1 - lost)) if lost > 0 else -2.0 * has_losses
    at, inverse = np.array([0.0, 0.0, 0.0, log_odds, 0.0]), np.zeros((4, 4))
    at[4], gradient = _objective(at, cells, floor, is_logistic, has_losses)
    for i in range(4 if math.isnan(lost) else 3):
        inverse[i, i] = 1 / (cells.shape[1] + 1)
    for _ in range(_MOST_STEPS):
        step = (inverse * gradient).sum(axis=1)
        if (step * gradient).sum() < _SETTLED:
            break
        step /= max(1.0, np.abs(step).max())
        new = at.copy()
        for _ in range(_MOST_HALVINGS):
            for i in range(4):
                new[i] = at[i] + step[i]
            new[4], new_gradient = _objective(new, cells, floor, is_logistic, has_losses)
            if new[4] > at[4]:
                break
            step /= 2
        if not new[4] > at[4]:
            break
        change = gradient - new_gradient
        pulled, curvature = (inverse * change).sum(axis=1), (step * change).sum()
        if curvature > 0:
            gain = 1 + (pulled * change).sum() / curvature
            for i in range(4):
                for j in range(4):
                    cross = step[i] * pulled[j] + pulled[i] * step[j]
                    inverse[i, j] += (gain * step[i] * step[j] - cross) / curvature
        at, gradient = new, new_gradient
    return at


@_compiled
def _objective(
    at: Array, cells: Array, floor: float, is_logistic: bool, has_losses: bool
) -> tuple[float, Array]:
    total, gradient, spread = 0.0, np.zeros(4), math.exp(at[2])
    lost = _law(at[3], True)[0] if has_losses else 0.0
    for row in range(cells.shape[1]):
        low, high, u = cells[0, row], cells[1, row], cells[2, row]
        centre, precision = at[0] + at[1] * u, 1 / (spread * cells[3, row])
        # `pull` is the derivative of the row's term in t, and `stretch` that times t.
        pull, stretch, support = 0.0, 0.0, 1.0
        if floor > -np.inf:
            t = _within_reach((floor - centre) * precision)
            support, density = _law(-t, is_logistic)
            pull, stretch = density / support, t * density / support
        a = (low - centre) * precision
        if low == high:
            total += math.log(precision * (1 - lost) / support)
            if is_logistic:
                odds = math.exp(-abs(a))
                total -= abs(a) + 2 * math.log1p(odds)
                slope = math.copysign((1 - odds) / (1 + odds), -a)
            else:
                total, slope = total - (a * a + math.log(2 * math.pi)) / 2, -a
            pull, stretch = pull + slope, stretch + a * slope + 1
            gradient[3] -= lost
        else:
            a, b = _within_reach(a), _within_reach((high - centre) * precision)
            side = -1.0 if a + b > 0 else 1.0  # F keeps its digits only in the lower tail.
            (below_a, at_a), (below_b, at_b) = (
                _law(side * a, is_logistic),
                _law(side * b, is_logistic),
            )
            mass = side * (below_b - below_a)
            chance = lost + (1 - lost) * mass / support + _TINY
            total += math.log(chance)
            share = (1 - lost) / (support * chance)
            pull = share * (mass * pull + at_b - at_a)
            stretch = share * (mass * stretch + b * at_b - a * at_a)
            gradient[3] += lost * (1 - lost) * (1 - mass / support) / chance
        gradient[0] -= pull * precision
        gradient[1] -= pull * precision * u
        gradient[2] -= stretch
    for i in range(4):
        total -= _PRIOR_PRECISIONS[i] * at[i] ** 2 / 2
        gradient[i] -= _PRIOR_PRECISIONS[i] * at[i]
    return total, gradient


@_compiled
def _within_reach(t: float) -> float:
    return min(max(t, -_FAR), _FAR)


@_compiled
def _law(t: float, is_logistic: bool) -> tuple[float, float]:
    """Return F(t) and F'(t)."""
    if is_logistic:
        odds = math.exp(t)
        return odds / (1 + odds), odds / (1 + odds) ** 2
    return math.erfc(-t / math.sqrt(2)) / 2, math.exp(-t * t / 2) / math.sqrt(2 * math.pi)
