"""What a count k says of its log rate y ~ N(m, V): Z = ∫ N(y | m, V) exp(k y - exp y) / k! dy.

The integrand is smooth and log-concave, so the trapezoid rule about its mode converges
geometrically. About a dozen terms give five digits.
"""

import math

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array

# The step is at most so many of the integrand's standard deviations, and so much of y, since the
# factor exp(-exp y) falls off within a unit or two however wide the Gaussian is.
_STEP_IN_STDS, _STEP_IN_Y = 1.1, 0.6
_NEGLIGIBLE_TERM = 1e-6
_MOST_TERMS = 2000
_MOST_MARGIN_STEPS, _SETTLED = 30, 1e-4

_compiled = compiler(fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")


@_compiled
def tilt(
    mean: float, variance: float, count: float, log_factorial: float
) -> tuple[float, float, float]:
    """Return log Z, its derivative in the mean, and minus its second derivative."""
    precision = 1 / variance
    # The mode lies below both of these, and from above Newton's steps cannot overshoot.
    mode = min(mean + variance * count, math.log(count + 1 + max(mean, 0.0) * precision))
    for _ in range(_MOST_TERMS):
        rate = math.exp(mode)
        pull = count - (mode - mean) * precision
        if not (pull - rate) ** 2 > (rate + precision) / 4:
            break
        mode += (pull - rate) / (rate + precision)
    step = 1 / math.sqrt((rate + precision) / _STEP_IN_STDS**2 + 1 / _STEP_IN_Y**2)
    # Sums of the terms times 1, δ, δ², e and δ e, where δ = y - mode and e = exp δ - 1.
    mass, first, second, excess, cross = 1.0, 0.0, 0.0, 0.0, 0.0
    growth = math.expm1(step)
    for _ in range(2):
        delta, e = 0.0, 0.0
        for _ in range(_MOST_TERMS):
            delta, e = delta + step, e + growth * (1 + e)
            term = math.exp(delta * (pull - delta * precision / 2) - rate * e)
            mass += term
            first += term * delta
            second += term * delta * delta
            excess += term * e
            cross += term * delta * e
            if not term * (1 + abs(e)) > _NEGLIGIBLE_TERM:
                break
        step, growth = -step, -growth / (1 + growth)
    first, second, excess, cross = first / mass, second / mass, excess / mass, cross / mass
    log_peak = count * mode - rate - log_factorial - (mode - mean) ** 2 * precision / 2
    log_mass = log_peak + math.log(mass * step * math.sqrt(precision / (2 * math.pi)))
    if rate > precision:  # Each pair of formulas cancels where the other does not.
        slope, removed = (mode + first - mean) * precision, 1 - (second - first**2) * precision
    else:
        slope, removed = count - rate * (1 + excess), rate * (cross - first * excess)
    return log_mass, slope, min(max(removed, 0.0), 1.0) * precision


@_compiled
def fit_margin(
    counts: Array,
    log_factorials: Array,
    shares: Array,
    mean: float,
    variance: float,
    least: float,
    ridge: float,
) -> tuple[float, float]:
    """Climb to the likeliest m and V ≥ `least` for distinct counts (L,) with these shares.

    These are Fisher's scoring steps for the sites. With g and h from `tilt`, the slope in V is
    (g² - h - `ridge`) / 2. A step changes V at most twofold, and m by at most 1.
    """
    for _ in range(_MOST_MARGIN_STEPS):
        slope = bend = excess = squares = cross = 0.0
        for at in range(len(counts)):
            _, g, h = tilt(mean, variance, counts[at], log_factorials[at])
            slope, bend = slope + shares[at] * g, bend + shares[at] * h
            excess += shares[at] * (g * g - h)
            squares += shares[at] * (g * g - h) ** 2 / 2
            cross += shares[at] * g * (g * g - h) / 2
        squares = max(squares, bend**2 + 2 * cross**2 / bend)
        change = (excess - ridge - 2 * cross * slope / bend) / (squares - 2 * cross**2 / bend)
        change = max(min(change, variance), -variance / 2, least - variance)
        move = max(min((slope - cross * change) / bend, 1.0), -1.0)
        mean, variance = mean + move, variance + change
        if move**2 / variance + (change / variance) ** 2 < _SETTLED:
            break
    return mean, variance
