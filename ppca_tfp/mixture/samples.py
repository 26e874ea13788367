"""Random samples of a long table, on which starts, searches and early steps are cheap."""

import numpy as np

from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.typing import Indices

#: A sample holds this share of a table's rows, between these bounds.
_SAMPLED_SHARE, FEWEST_SAMPLED_ROWS, MOST_SAMPLED_CELLS = 0.1, 1500, 2**18
#: It also holds this many rows for each centre that it is to place.
ROWS_PER_CENTRE = 40
#: Each of a series of samples has this many times the rows of the last.
GROWTH = 4


def sample_rows(table: Table, fewest: int, rng: np.random.Generator) -> Table:
    """Return enough rows to try starts on, held in memory and in the table's working units.

    Up to a bound the sample grows with the table, so that a small cluster is still seen.
    """
    share = min(int(_SAMPLED_SHARE * table.n_rows), MOST_SAMPLED_CELLS // table.n_columns)
    size = max(fewest, FEWEST_SAMPLED_ROWS, share)
    if 1.5 * size <= table.n_rows:
        return table.of_rows(some_rows(table.n_rows, size, rng))
    return table if isinstance(table.data, np.ndarray) else table.of_rows(slice(None))


def growing_samples(
    table: Table, fewest: int, rng: np.random.Generator, most_read: int = AFFORDABLE_CELLS
) -> list[Indices]:
    """Return the rows of nested samples: from at least `fewest`, up to a quarter of the table.

    If that is not an array in memory, the largest has no more than `most_read` cells.
    """
    size, n_rows = table.n_rows // GROWTH, table.n_rows
    if not isinstance(table.data, np.ndarray):
        size = min(size, most_read // table.n_columns)
    samples: list[Indices] = []
    while size >= fewest:
        chosen = some_rows(n_rows, size, rng)
        samples.append(samples[-1][chosen] if samples else chosen)
        size, n_rows = size // GROWTH, size
    return samples[::-1]
