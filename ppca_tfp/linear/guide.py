"""A better stand-in for a table of partly known cells, for fits that depend on their start."""

import numpy as np

from ppca_tfp.gaussian.partial_table import PartialTable
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linear.bayesian_pca.vb import fit_vb

_LARGEST_RANK = 16


def guided(table: Table, rng: np.random.Generator) -> Table:
    """Return the table with its stand-in drawn from a rough Bayesian factor analysis of it.

    Cells that are drawn column by column lose their correlations, which buries weak factors.
    """
    if not isinstance(table, PartialTable) or table.tails is not None or table.n_columns < 2:
        return table
    rank = min(table.n_rows - 1, table.n_columns - 1, _LARGEST_RANK)
    guide = fit_vb(table, rank, rng, ROUGH, "diagonal").parameters.point_estimate()
    return table.redrawn(guide.scaled(table.scale).shifted(table.mean))
