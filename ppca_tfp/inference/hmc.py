"""Hamiltonian Monte Carlo with `tfp.mcmc`, run until its chains agree."""

from collections.abc import Callable
from dataclasses import dataclass
from logging import LogRecord
from typing import Any

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.tensorflow import new_seed, tf, tfp
from ppca_tfp.typing import Array

N_CHAINS = 4

_WARM_UP_DRAWS = 250
_DRAWS_BETWEEN_CHECKS = 100
_WANTED_ACCEPTANCE = 0.8
_ADAPTATION_RATE = 0.1
_N_LEAPS = 32
# A path of one fixed length would, along some direction, end where it began.
_SMALLEST_STEP_SHARE = 0.5
_ENOUGH_EFFECTIVE_DRAWS = 400
# A path whose energy errs by this much has left the posterior, as Stan and TFP's NUTS judge it.
_DIVERGENT_ENERGY = 1000.0
# If paths diverge, the chains start again with a smaller step, this many times at most.
_MOST_RESTARTS = 3


@dataclass(frozen=True, eq=False)
class Chains:
    """Draws after the warm-up, and how far to trust them.

    Attributes
    ----------
    draws : (S, C, P), for S draws in each of C chains.
    watched : (S, C, Q), the quantities on which the chains were judged.
    r_hat : (Q,) the spread over all half-chains relative to that within one; 1 at best.
    effective_size : (Q,) how many independent draws would be as informative as all of these.
    n_divergences : how many of the draws' paths diverged, and so may have missed a narrow region.
    """

    draws: Array
    watched: Array
    r_hat: Array
    effective_size: Array
    n_divergences: int


def run_hmc(
    log_density: Callable[[Any], Any],
    starts: Array,
    watch: Callable[[Array], Array],
    controls: Controls,
    rng: np.random.Generator,
    n_kept: int | None = None,
) -> Fit[Chains]:
    """Sample from a density over vectors (P,), whose narrowest widths should be about 1.

    One chain runs from each of `starts` (C, P). `watch` takes draws (S, C, P) to the quantities
    (S, C, Q) that matter. The chains stop once each of those has an R-hat within `tol` of 1 and
    an effective size of 400, or at `max_iter` draws each. The history is their mean log density.
    With `n_kept`, only so many leading coordinates are kept and watched.

    If a path diverges, the draws so far are discarded and the step size is halved, up to three
    times. A run whose kept draws still include a divergence has not converged.
    """
    transition = _compile(log_density)
    # In P dimensions the best step shrinks as P^-¼ (Beskos and others, 2013).
    states, step_sizes = list(starts), np.full(len(starts), starts.shape[1] ** -0.25)

    def advance(n_draws: int, rate: float) -> tuple[Array, Array, Array]:
        draws = np.empty((n_draws, *starts[:, :n_kept].shape))
        levels, errors = np.empty((2, *draws.shape[:-1]))
        for draw, chain in np.ndindex(levels.shape):
            size = step_sizes[chain] * (1.0 if rate else rng.uniform(_SMALLEST_STEP_SHARE, 1))
            outcome = transition(np.append(states[chain], size), new_seed(rng)).numpy()
            states[chain], (levels[draw, chain], errors[draw, chain]) = outcome[:-2], outcome[-2:]
            draws[draw, chain] = states[chain][:n_kept]
            is_short = errors[draw, chain] > np.log(_WANTED_ACCEPTANCE)
            step_sizes[chain] *= (1 + rate) ** (1 if is_short else -1)
            if chain == len(starts) - 1:
                controls.report(levels[draw].mean())
        return draws, levels.mean(axis=1), np.sum(~(np.abs(errors) < _DIVERGENT_ENERGY), axis=1)

    advance(_WARM_UP_DRAWS, _ADAPTATION_RATE)
    step_sizes[:] = np.median(step_sizes)
    rounds: list[tuple[Array, ...]] = []
    n_draws, n_restarts, agree = 0, 0, False
    while n_draws < controls.max_iter and not agree:
        n_more = min(_DRAWS_BETWEEN_CHECKS, controls.max_iter - n_draws)
        draws, levels, diverged = advance(n_more, 0.0)
        if diverged.any() and n_restarts < _MOST_RESTARTS:
            step_sizes[:] /= 2
            rounds, n_draws, n_restarts = [], 0, n_restarts + 1
            continue
        rounds.append((draws, watch(draws), levels, diverged))
        draws, watched, levels, diverged = map(np.concatenate, zip(*rounds, strict=True))
        n_draws, (r_hat, size) = len(draws), _diagnose(watched)
        agree = bool(np.all((r_hat <= 1 + controls.tol) & (size >= _ENOUGH_EFFECTIVE_DRAWS)))
    chains = Chains(draws, watched, r_hat, size, int(diverged.sum()))
    if not chains.n_divergences:
        return Fit(chains, levels, agree)
    obstacle = (
        f"{chains.n_divergences} of HMC's paths diverged, even with shorter steps, so the draws "
        "may miss part of the posterior. Try a smaller model, or another method."
    )
    return Fit(chains, levels, False, obstacle)


def _compile(log_density: Callable[[Any], Any]) -> Any:
    """Return a function that makes one chain's next draw.

    It takes the state and then the step size, as one vector, and a seed. It returns the new state,
    its log density and the log of the acceptance ratio, as one vector.

    On a problem small enough to sample, dispatch costs more than arithmetic, and XLA removes it.
    Wrapping the density in a `tf.function` of its own would make XLA compile for every state.
    """

    @tf.function(autograph=False, jit_compile=True)
    def transition(arguments: Any, seed: Any) -> Any:
        kernel, state = (
            tfp.mcmc.HamiltonianMonteCarlo(log_density, arguments[-1], _N_LEAPS),
            arguments[:-1],
        )
        state, results = kernel.one_step(state, kernel.bootstrap_results(state), seed=seed)
        outcome = results.accepted_results.target_log_prob, results.log_accept_ratio
        return tf.concat([state, tf.stack(outcome)], 0)

    return transition


def _diagnose(watched: Array) -> tuple[Array, Array]:
    """Return the split R-hat and the effective sample size, each (Q,); NaN for too few draws."""
    if len(watched) < 4:
        return np.full(watched.shape[-1], np.nan), np.full(watched.shape[-1], np.nan)
    r_hat = tfp.mcmc.potential_scale_reduction(watched, split_chains=True)
    tf.get_logger().addFilter(_is_not_about_casting)
    try:
        size = tfp.mcmc.effective_sample_size(
            watched, filter_beyond_positive_pairs=True, cross_chain_dims=1
        )
    finally:
        tf.get_logger().removeFilter(_is_not_about_casting)
    # TFP gives the ratio of variances, and R-hat is its square root.
    return np.sqrt(r_hat.numpy()), size.numpy()


def _is_not_about_casting(record: LogRecord) -> bool:
    """TFP's autocorrelation takes a real part by casting, which TensorFlow would warn of."""
    return "complex128" not in record.getMessage()
