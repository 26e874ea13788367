"""Where the iterative fits of x = W z + μ + noise begin. Densities are in working units."""

import numpy as np

from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linalg.eigen import SPARE_DIRECTIONS
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.linear.spectrum import exact_spectrum, power_iteration

#: How far the NumPy fit that TensorFlow starts from is taken.
PILOT = Controls(max_iter=200, tol=1e-4)

#: A fit whose noise ends this many times below its start's may have smothered weak axes on the way.
DOUBTFUL_FALL = 2

_START_STEPS = 4
_MOST_COMPLETED_CELLS = 2**18
_FEWEST_OBSERVED_TO_COMPLETE = 1 / 3


def spectral_start(table: Table, rank: int, rng: np.random.Generator) -> Density:
    """Start from the principal axes of the table with its gaps at the column means.

    If column d is observed in a share p_d of the rows, that filling shrinks its loadings by
    p_d, which is undone here.
    """
    # Only the iteration corrects for gaps, so with any it is preferred sooner.
    most_rows = 20 * (rank + SPARE_DIRECTIONS * table.complete)
    with serial_blas():
        if table.n_rows <= min(table.n_columns, most_rows) and table.is_at_hand:
            spectrum = exact_spectrum(table, rank, "gram")
        else:
            spectrum = power_iteration(table, rank, rng, Controls(_START_STEPS)).parameters
    share = table.attenuation
    variances = spectrum.variances[:rank]
    filled_noise = spectrum.distortion[rank] / max(table.n_columns - rank, 1)
    # A column of W that starts at zero stays there.
    signal = np.maximum(variances - filled_noise, 0.01 * variances)
    loadings = spectrum.axes * np.sqrt(signal) / share[:, None]
    unexplained = table.typical_variance - np.square(loadings).sum() / table.n_columns
    # The fewer the cells, the rougher these axes, and EM recovers slowly from too little noise.
    roughness = 0.1 * (1 - share.mean()) ** 2 * table.typical_variance
    if not table.seen_counts.all():  # With discrete cells it hardly recovers at all.
        roughness = max(roughness, filled_noise / 2)
    if table.is_partly_known:
        # These axes are a stand-in's, and can outweigh the true variances, but not its own.
        left_over = table.plain().variance.sum() - variances.sum()
        roughness = max(roughness, left_over / max(table.n_columns - rank, 1) / 2)
    noise = max(unexplained, roughness, table.noise_floor)
    return Density.gaussian(np.zeros(table.n_columns), loadings, noise)


def random_start(table: Table, rank: int, rng: np.random.Generator) -> Density:
    """Start from loadings that know nothing of the table but its scale."""
    variance = table.typical_variance
    loadings = rng.normal(0, np.sqrt(variance / max(rank, 1)), (table.n_columns, rank))
    return Density.gaussian(np.zeros(table.n_columns), loadings, variance)


def on_principal_axes(pilot: Density) -> Density:
    """Make the columns of each W orthogonal, so that a prior can scale them one by one."""
    return pilot.with_latent_map(np.linalg.svd(pilot.loadings, False)[2].swapaxes(1, 2))


def is_worth_completing(table: Table) -> bool:
    """Say whether there are gaps, but few enough for the observed cells to outweigh the fills."""
    share = table.n_observed / (table.n_rows * table.n_columns)
    return _FEWEST_OBSERVED_TO_COMPLETE <= share < 1


def completed_start(table: Table, guide: Density, rank: int, rng: np.random.Generator) -> Density:
    """Return the spectral start for the table as an earlier fit, `guide`, would complete it.

    Gaps at the column means would bury weak directions under the error in the strong ones.
    """
    n_rows = max(_MOST_COMPLETED_CELLS // table.n_columns, 4 * rank)
    rows = table.working_rows(some_rows(table.n_rows, n_rows, rng))
    completed = Table(predict.impute(guide, rows))
    return spectral_start(completed, rank, rng).shifted(completed.mean)
