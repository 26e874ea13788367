"""Hamiltonian Monte Carlo with `tfp.mcmc`, run until its chains agree."""

from collections.abc import Callable
from dataclasses import dataclass
from logging import LogRecord
from typing import Any

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.tensorflow import new_seed, tf, tfp
from ppca_tfp.typing import Array

_STAGE_DRAWS = 10
_WARM_UP_STAGES = 25
_STAGES_BETWEEN_CHECKS = 10
_ADAPTATION_RATE = 0.1
_N_LEAPS = 32
# A path of one fixed length would, along some direction, end where it began.
_SMALLEST_STEP_SHARE = 0.5
_ENOUGH_EFFECTIVE_DRAWS = 400
# A path whose energy errs by this much has left the posterior, as Stan and TFP's NUTS judge it.
_DIVERGENT_ENERGY = 1000.0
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
) -> Fit[Chains]:
    """Sample from a density over vectors (P,), whose narrowest widths should be about 1.

    One chain runs from each of `starts` (C, P). `watch` takes draws (S, C, P) to the quantities
    (S, C, Q) that matter. The chains stop once each of those has an R-hat within `tol` of 1 and
    an effective size of 400, or at `max_iter` draws each. The history is their mean log density.

    If a path diverges, the draws so far are discarded and the step size is halved, up to three
    times. A run whose kept draws still include a divergence has not converged.
    """
    stage = _compile(log_density)
    # In P dimensions the best step shrinks as P^-¼ (Beskos and others, 2013).
    states, step_sizes = list(starts), [np.float64(starts.shape[1]) ** -0.25] * len(starts)

    def advance(n_stages: int, rate: float) -> tuple[Array, Array, Array]:
        draws = np.empty((n_stages, _STAGE_DRAWS, *starts.shape))
        levels, errors = np.empty((2, *draws.shape[:-1]))
        for index in range(n_stages):
            for chain in range(len(starts)):
                share = 1.0 if rate else rng.uniform(_SMALLEST_STEP_SHARE, 1)
                seed = new_seed(rng)
                arguments = states[chain], share * step_sizes[chain], np.float64(rate), seed
                path, level, errors[index, :, chain], step_size = stage(
                    *map(tf.convert_to_tensor, arguments)
                )
                step_sizes[chain] = step_size.numpy() / share
                draws[index, :, chain], levels[index, :, chain] = path, level
                states[chain] = draws[index, -1, chain]
            controls.report(levels[index].mean())
        diverged = np.sum(~(np.abs(errors) < _DIVERGENT_ENERGY), axis=-1).ravel()
        return draws.reshape(-1, *starts.shape), levels.mean(axis=-1).ravel(), diverged

    advance(_WARM_UP_STAGES, _ADAPTATION_RATE)
    step_sizes[:] = [np.median(step_sizes)] * len(starts)
    rounds: list[tuple[Array, ...]] = []
    n_draws, n_restarts, agree = 0, 0, False
    while n_draws < controls.max_iter and not agree:
        left = controls.max_iter - n_draws
        n_stages = min(_STAGES_BETWEEN_CHECKS, -(-left // _STAGE_DRAWS))
        draws, levels, diverged = (part[:left] for part in advance(n_stages, 0.0))
        if diverged.any() and n_restarts < _MOST_RESTARTS:
            step_sizes[:] = [size / 2 for size in step_sizes]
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
    """Return a function that makes one chain's next few draws.

    On a problem small enough to sample, dispatch costs more than arithmetic, and XLA removes it.
    Wrapping the density in a `tf.function` of its own would make XLA compile for every state.
    """

    @tf.function(autograph=False, jit_compile=True)
    def stage(state: Any, step_size: Any, rate: Any, seed: Any) -> Any:
        kernel = tfp.mcmc.SimpleStepSizeAdaptation(
            tfp.mcmc.HamiltonianMonteCarlo(log_density, step_size, _N_LEAPS),
            num_adaptation_steps=_STAGE_DRAWS,
            target_accept_prob=np.float64(0.8),
            adaptation_rate=rate,
        )
        draws, (levels, errors, sizes) = tfp.mcmc.sample_chain(
            _STAGE_DRAWS,
            state,
            kernel=kernel,
            trace_fn=lambda _, results: (
                results.inner_results.accepted_results.target_log_prob,
                results.inner_results.log_accept_ratio,
                results.new_step_size,
            ),
            seed=seed,
        )
        return draws, levels, errors, sizes[-1]

    return stage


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
