"""A table as tensors, served whole or a few random rows at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.table import CondensedTable, Table
from ppca_tfp.inference.tensorflow import tf

BATCH_ROWS = 256
_MOST_CHECK_STEPS = 8


class Batch(NamedTuple):
    """Values (n, D) with 0 in the gaps; a mask of the observed cells, or None if all are.

    `weight` is how many of the table's rows each of these stands for.
    """

    values: Any
    mask: Any
    weight: float


def batch_rows(n_rows: int) -> int:
    """Return the rows in a step: all of them, unless they would make several batches."""
    return n_rows if n_rows <= 2 * BATCH_ROWS else BATCH_ROWS


def data_unit(table: Table) -> float:
    """Return the widest column's standard deviation, the unit in which the priors are stated."""
    return float(np.sqrt(table.variance.max())) or 1.0


@dataclass(frozen=True, eq=False)
class Minibatches:
    """Rows in units of `unit`, from which each step takes `size`."""

    table: Table
    unit: float
    rows: Batch
    size: int

    @classmethod
    def whole(cls, table: Table, unit: float) -> "Minibatches":
        """Serve every row, in order, at every step."""
        return cls(table, unit, _tensors(table.block(), unit, 1.0), table.n_rows)

    @classmethod
    def of(cls, table: Table, unit: float, rng: np.random.Generator) -> "Minibatches":
        """Serve random rows, or all of them if they fit in two batches or can be condensed."""
        if isinstance(table, CondensedTable) and table.n_columns <= 2 * BATCH_ROWS:
            rows = _tensors(table.stand_in, unit, table.row_weight)
            return cls(table, unit, rows, len(rows.values))
        even = table.resampled()
        size = batch_rows(even.n_rows)
        block = even.block() if size == even.n_rows else even.block(rng.permutation(even.n_rows))
        return cls(table, unit, _tensors(block, unit, table.n_rows / even.n_rows), size)

    @property
    def check_steps(self) -> range:
        """The steps whose rows serve to compare one stage of a fit with the next."""
        return range(min(-(-len(self.rows.values) // self.size), _MOST_CHECK_STEPS))

    def at_step(self, step: Any) -> Batch:
        """Return the next rows of the shuffled table. Whole passes keep noise from adding up."""
        values, mask, weight = self.rows
        n_rows = len(values)
        if self.size == n_rows:
            return self.rows
        indices = (step * self.size + tf.range(self.size, dtype=tf.int64)) % n_rows
        mask = None if mask is None else tf.gather(mask, indices)
        return Batch(tf.gather(values, indices), mask, weight * n_rows / self.size)


def _tensors(block: Block, unit: float, weight: float) -> Batch:
    values, mask = block.values, block.mask
    return Batch(
        tf.constant(values / unit), None if mask is None else tf.constant(mask > 0), weight
    )
