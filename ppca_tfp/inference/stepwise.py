"""Stepwise EM (Cappé and Moulines, 2009): one E-step and one M-step for each batch of rows.

The statistics of earlier batches are not stored. The density that was fitted to them implies
them, given how many rows and cells it stands for.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics, expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import add_up
from ppca_tfp.records import record
from ppca_tfp.typing import Array

# Early batches were read by a worse model, so they fade. At 1 all batches would count alike.
_STEP_POWER = 0.75
_FEWEST_CELLS = 1e-12


@record("memory")
class Memory(NamedTuple):
    """What a density stands for.

    n_seen : the rows that it has been fitted to.
    n_rows : those rows, each weighed by how far it has faded.
    counts : (D,) their observed cells, weighed likewise.
    """

    n_seen: int
    n_rows: float
    counts: Array

    def faded(self, n_new: int) -> "Memory":
        """Fade until a batch of `n_new` rows would have the share (n_new / all rows)^0.75."""
        step = (n_new / (self.n_seen + n_new)) ** _STEP_POWER
        kept = min(n_new * (1 - step) / step / self.n_rows, 1)
        return Memory(self.n_seen, kept * self.n_rows, kept * self.counts)

    def after(self, batch: Table) -> "Memory":
        """Add a batch."""
        n_new = batch.n_rows
        return Memory(self.n_seen + n_new, self.n_rows + n_new, self.counts + batch.counts)


def blended_statistics(density: Density, memory: Memory, batch: Table) -> Statistics:
    """Add a batch's statistics to those that the density expects of the rows it stands for."""
    counts = memory.counts[:1] if np.ptp(memory.counts) == 0 else memory.counts
    cells = np.maximum(np.outer(density.weights, counts), _FEWEST_CELLS)
    identity = small.pack(np.eye(density.rank + 1))[:, None]
    coefficients = density.stacked_coefficients
    implied = Statistics(
        log_likelihood=0.0,
        latent=identity * np.maximum(density.weights * memory.n_rows, _FEWEST_CELLS),
        gram=identity[..., None] * cells,
        cross=cells * coefficients,
        squares=cells * (np.square(coefficients).sum(axis=0) + density.noise),
    )
    return add_up([expected_statistics(density, batch), implied])
