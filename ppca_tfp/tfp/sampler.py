"""Hamiltonian Monte Carlo on all of a program's variables, in the widths of a variational fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.hmc import N_CHAINS, Chains, run_hmc
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.tfp.compiled import Compiled, Graphs, for_each
from ppca_tfp.tfp.fitting import Variational
from ppca_tfp.tfp.rotations import aligned, free_rotations
from ppca_tfp.typing import Array

_WATCHED_CELLS = 50


def sample_posterior(
    compiled: Compiled,
    data: Array,
    pilot: Variational,
    rng: np.random.Generator,
    controls: Controls,
) -> Fit[Chains]:
    """Return draws of u, (S, C, P). The history is the log density per observed cell.

    Most programs leave some rotation or labelling free, along which chains never agree. So they are
    judged on what they predict: the means and variances of some cells, and the likelihood.
    """
    program, (mean, std, _), rows = compiled.program, pilot.shared, pilot.rows
    cells = compiled.cells(data)

    def place(position: Any) -> tuple[Any, Any]:
        shocks = tf.reshape(position[len(mean) :], rows.mean.shape)
        local = rows.mean + tf.reduce_sum(rows.root * shocks[..., None, :], -1)
        return mean + std * position[: len(mean)], tf.reshape(local, rows.means.shape)

    def log_density(position: Any) -> Any:
        prior, each_row = program.log_density(*place(position), *cells)
        return prior + tf.reduce_sum(each_row)

    chosen = rng.choice(data.size, min(_WATCHED_CELLS, data.size), replace=False)

    def predictions(position: Any) -> Any:
        likelihood = program.trace(*place(position)).likelihood
        moments = [tf.gather(tf.reshape(part, [-1]), chosen) for part in likelihood.moments(*cells)]
        total = tf.cast(tf.reduce_sum(likelihood.log_prob(*cells)), moments[0].dtype)
        return tf.concat([[total], *moments], 0)

    predict = Graphs(partial(for_each, predictions), xla=False)
    starts = rng.standard_normal((N_CHAINS, len(mean) + rows.mean.size))
    at_starts = np.array(predict(starts), np.float64)
    varies = np.isfinite(at_starts).all(axis=0) & (at_starts != at_starts[0]).any(axis=0)

    def watch(positions: Array) -> Array:
        found = np.array(predict(np.concatenate(positions)), np.float64)
        return found[:, varies].reshape(*positions.shape[:2], -1)

    fit = run_hmc(log_density, starts, watch, controls, rng)
    draws = mean + std * fit.parameters.draws[..., : len(mean)]
    for axes in free_rotations(compiled, mean, rows.means, data, rng):
        draws = aligned(program, draws, mean, axes)
    chains = replace(fit.parameters, draws=draws)
    obstacle = fit.obstacle
    if not fit.converged and not obstacle:
        obstacle = (
            f"What HMC's chains predict has an R-hat of up to {chains.r_hat.max():.3f}, and as few "
            f"as {chains.effective_size.min():.0f} effective draws. Raise max_iter, or give any "
            "scale that the data leave near 0 a prior that keeps away from 0."
        )
    return Fit(chains, fit.history / np.isfinite(data).sum(), fit.converged, obstacle)
