"""Noisy ICA by `tfp.vi`."""

import numpy as np

from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.vi import run_vi
from ppca_tfp.joints.ica import collapsed_ica
from ppca_tfp.linear.ica.fitting import Mixing
from ppca_tfp.linear.surrogate import TableSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior

# Above EM's floor, since each row's bound inverts a matrix whose least entries may be only 0.01.
_NOISE_FLOOR = 1e3 * RELATIVE_NOISE_FLOOR


def fit_variational(
    table: Table, start: Mixing, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(A) q(μ) q(σ²) on minibatches of rows."""
    surrogate = TableSurrogate(table, start.density, "isotropic", relative_floor=_NOISE_FLOOR)
    unit, units = surrogate.unit, surrogate.units
    problem = surrogate.problem(
        lambda n, mask: collapsed_ica(n, table.n_columns, start.families, mask, units),
        Minibatches.of(table, unit, rng),
    )
    return run_vi(problem, controls, rng)
