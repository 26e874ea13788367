"""Linear and multinomial regression, with penalties chosen by the evidence (MacKay, 1992).

The coefficients of a group have the prior N(0, 1 / λ). With γ_i = 1 - λ Σ_ii, the share of a
coefficient that the rows determine, the evidence peaks where λ = Σ γ / Σ β². The first
column of a design (N, P) is 1, and the others have about unit variance.
"""

import numpy as np
from scipy.special import softmax

from ppca_tfp.typing import Array, Indices

_ROUNDS = 7
# No prior is vaguer than these, for numbers in units of the noise and for log odds.
_LEAST_PENALTY, _LEAST_ODDS_PENALTY = 1e-7, 0.03
_MOST_LEVERAGE = 0.9


def fit_line(design: Array, target: Array, groups: Indices, most: Array) -> tuple[Array, Array]:
    """Return the coefficients (P, 1), and each row's prediction (N, 1) were it left out.

    `groups` (P,) numbers the group of each coefficient, and `most` (P,) caps its penalty.
    """
    gram, moments, penalties = design.T @ design, design.T @ target, np.minimum(most, 1.0)
    for _ in range(_ROUNDS):
        covariance = np.linalg.inv(gram + np.diag(penalties))
        slopes, found = covariance @ moments, 1 - penalties * covariance.diagonal()
        residuals = target - design @ slopes
        noise = residuals @ residuals / max(len(target) - found.sum(), 1) + 1e-30
        # A prior wider than the target itself would let one odd row set the slope of a constant.
        least = max(float(noise), _LEAST_PENALTY)
        penalties = np.minimum(_penalties(slopes**2 / noise, found, groups).clip(least), most)
    leverage = np.einsum("ij,ij->i", design @ covariance, design).clip(0, _MOST_LEVERAGE)
    return slopes[:, None], (target - residuals / (1 - leverage))[:, None]


def fit_odds(
    design: Array, classes: Indices, n_classes: int, groups: Indices, most: Array
) -> tuple[Array, Array]:
    """Do the same for the logits of K classes, by Newton's steps on each class in turn.

    Leaving a row out is approximated by one such step (Pregibon, 1981).
    """
    is_in = np.eye(n_classes)[classes].T
    slopes, penalties = np.zeros((n_classes, design.shape[1])), np.minimum(most, 3.0)
    slopes[:, 0] = prior = np.log(is_in.sum(axis=1) + 0.5)
    logits, free = slopes @ design.T, range(n_classes == 2, n_classes)
    covariances = np.zeros((n_classes, len(most), len(most)))
    for _ in range(_ROUNDS):
        penalties[0] = 0.1  # It keeps the log odds of a class finite.
        peaks = logits.max(axis=0)
        odds = np.exp(logits - peaks)
        for k in free:
            chance, offsets = odds[k] / (odds.sum(axis=0) + 1e-300), slopes[k].copy()
            offsets[0] -= prior[k]
            scaled = design * np.sqrt(chance * (1 - chance))[:, None]
            covariances[k] = np.linalg.inv(scaled.T @ scaled + np.diag(penalties))
            step = covariances[k] @ ((is_in[k] - chance) @ design - penalties * offsets)
            change = design @ step
            # Where a class is rare, a whole step can overshoot.
            size = min(1, 8 / (np.abs(change)[change * (is_in[k] - chance) < 0].max(initial=1)))
            slopes[k] += size * step
            logits[k] += size * change
            odds[k] = np.exp(np.minimum(logits[k] - peaks, 300))
        found = 1 - penalties * covariances[free].diagonal(0, 1, 2)
        penalties = _penalties(np.square(slopes[free]).sum(axis=0), found.sum(axis=0), groups)
        penalties = penalties.clip(_LEAST_ODDS_PENALTY, most)
    chances, left_out = softmax(logits, axis=0), logits.copy()
    for k in free:
        variance = np.einsum("ij,ij->i", design @ covariances[k], design)
        leverage = (variance * chances[k] * (1 - chances[k])).clip(0, _MOST_LEVERAGE)
        left_out[k] -= (variance * (is_in[k] - chances[k]) / (1 - leverage)).clip(-4, 4)
    return slopes.T, left_out.T


def _penalties(squares: Array, found: Array, groups: Indices) -> Array:
    return (np.bincount(groups, found.clip(1e-9)) / (np.bincount(groups, squares) + 1e-15))[groups]
