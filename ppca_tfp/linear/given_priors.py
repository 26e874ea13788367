"""The priors that a user gives to a linear model: checking them, and facing a start to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.units import Units
from ppca_tfp.linalg.eigen import nearest_rotation
from ppca_tfp.linear.factor_analysis.rotation import varimax
from ppca_tfp.tfp.likelihood import unwrapped
from ppca_tfp.tfp.program import support
from ppca_tfp.typing import Array

_POSITIVE = "noise_variance", "precision"
_FAR = 1e30
_TURNING_STEPS = 200


def check_priors(priors: Mapping[str, Any], names: Sequence[str], model: str) -> None:
    """Require each prior to have one of these `names`, and its variable's whole support."""
    for name, prior in priors.items():
        if name not in names:
            raise ValueError(
                f"This {model} takes priors for {', '.join(map(repr, names))}; got {name!r}."
            )
        if not isinstance(prior, tfd.Distribution):
            raise TypeError(
                f"priors[{name!r}] must be a TFP distribution; got a {type(prior).__name__}."
            )
        if not _spans(unwrapped(prior), name in _POSITIVE):
            allowed = "the positive numbers" if name in _POSITIVE else "all real numbers"
            raise ValueError(
                f"priors[{name!r}] is a {type(prior).__name__}, but its support must be {allowed}. "
                "To constrain a variable, write the model for JointModel."
            )
        if np.isnan(prior.log_prob(tf.ones(prior.event_shape, prior.dtype))).any():
            raise ValueError(
                f"priors[{name!r}] has a density of NaN. Check its parameters: a scale, for one, "
                "must be positive."
            )


def _spans(prior: Any, is_positive: bool) -> bool:
    """Say whether the bijector onto a support reaches from 0, or from -∞, to ∞."""
    if (bijector := support(prior)) is None or not prior.dtype.is_floating:
        return False
    shape = bijector.inverse_event_shape(prior.batch_shape.concatenate(prior.event_shape))
    ends = [bijector(tf.constant(end, prior.dtype, shape)).numpy() for end in (-_FAR, _FAR)]
    low, high = np.minimum(*ends), np.maximum(*ends)
    reaches_down = np.abs(low) <= 1 / _FAR if is_positive else low < -np.sqrt(_FAR)
    return bool(np.all(reaches_down & (high > np.sqrt(_FAR))))


def facing_prior(table: Table, start: Density, priors: Mapping[str, Any]) -> Density:
    """Turn a start in working units as the prior on W would have it, which gradients barely feel.

    A prior may favour given values, given zeros, or any sparse pattern. The first two are sought
    by weighted Procrustes (Kiers, 1997), and the last by varimax.
    """
    prior, loadings = _prior_and_loadings(table, start, priors)
    centre, precision = prior.normal_likeness()
    sparse, pull = varimax(start.loadings[0]), precision / precision.max() / 2

    def towards(target: Array) -> Array:
        return nearest_rotation(loadings.T @ target)

    def settled(turn: Array) -> Array:
        for _ in range(_TURNING_STEPS):
            turn = towards((1 - pull) * (loadings @ turn) + pull * centre)
        return turn

    turns = [np.eye(start.rank), sparse @ _best_arrangement(loadings @ sparse, centre, precision)]
    turns += [settled(turn) for turn in (*turns, towards(centre))]
    scores = np.array([prior.log_prob(loadings @ turn) for turn in turns])
    # If the prior is indifferent but for rounding, the axes stay as they are.
    return start.with_latent_map(turns[np.argmax(np.isclose(scores, scores.max()))])


def arrangement_for_prior(table: Table, start: Density, priors: Mapping[str, Any]) -> Array:
    """Return the signed permutation (M, M) of W's columns that the prior on W likes best."""
    prior, loadings = _prior_and_loadings(table, start, priors)
    return _best_arrangement(loadings, *prior.normal_likeness())


def _prior_and_loadings(
    table: Table, start: Density, priors: Mapping[str, Any]
) -> tuple[Any, Array]:
    loadings = start.loadings[0] * table.scale[:, None]
    return Units(priors=priors).loadings_prior(list(loadings.shape)), loadings


def _best_arrangement(loadings: Array, centre: Array, precision: Array) -> Array:
    agreement = loadings.T @ (precision * centre)
    columns, places = linear_sum_assignment((loadings**2).T @ precision - 2 * np.abs(agreement))
    arrangement = np.zeros_like(agreement)
    arrangement[columns, places] = np.where(agreement[columns, places] < 0, -1, 1)
    return arrangement
