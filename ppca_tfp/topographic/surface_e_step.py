"""The E-step of a surface: what each node is responsible for.

This is a fast path of `gaussian.kernel`, which takes any block that is beyond it. A surface has
hundreds of nodes that share one weight and one noise level, so here a node's log density is a
single product with the row's features f = (x, mask), and the exponentials are compiled.
"""

from functools import partial
from math import factorial, log
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.kernel import Kernel, sum_over_columns
from ppca_tfp.gaussian.partial_statistics import CellSums
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.topographic.surface import Surface
from ppca_tfp.typing import Array

# A node this many powers of 2 below a row's best adds less than rounding error to its density.
_LOWEST_POWER = -70.0
_LOG_2 = log(2)
_SERIES = tuple(_LOG_2**power / factorial(power) for power in range(10, -1, -1))
# Adding this to a whole number leaves it in the low bits, biased as a double's exponent is.
_TO_EXPONENT = 2.0**52 + 1023
_SINGLE_SERIES = tuple(map(np.float32, _SERIES[-7:]))
# Single precision doubles the speed. It resolves a row's log density to about 1e-4 while the noise
# has this share of a column's variance, and a sum over this many rows averages that away.
_FAINTEST_SINGLE_NOISE, _FEWEST_SINGLE_ROWS = 1e-3, 10_000

# Rows with gaps need six numbers for each oriented node. These many nodes' worth stay in cache.
_NODES_AT_ONCE = 64

_compiled = compiler(fastmath=True, error_model="numpy")


class NodeSums(NamedTuple):
    """Sums over rows, weighted by responsibility. They add across blocks.

    log_likelihood : Σ log p(observed cells).
    cells : Σ x_d, (K, D).
    counts : of the rows that observe each column, (K, D); (K, 1) if no row has a gap.
    squares : Σ x_d² over all cells. Like `log_likelihood`, a block's may lack a shared part.
    """

    log_likelihood: float
    cells: Array
    counts: Array
    squares: float = 0.0


def node_sums(surface: Surface, table: Table) -> NodeSums:
    """Make one pass over a table."""
    if table.is_partly_known:
        kernel = Kernel(surface.density())
        return table.expectation(partial(_underlying_sums, kernel), kernel.partial_width)
    nodes, variance = Nodes(surface, table.complete), surface.normal_variance
    is_resolved = variance > _FAINTEST_SINGLE_NOISE * table.typical_variance
    if nodes.rank == 0 and is_resolved and table.n_rows >= _FEWEST_SINGLE_ROWS:
        sums = table.total(nodes.single_sums, nodes.width // 4)
    else:
        sums = table.total(nodes.sums, nodes.width)
    shared = table.n_observed * np.log(2 * np.pi * variance)
    squares = float(table.counts @ table.variance)
    shared += squares / variance
    constant = -shared / 2 - table.n_rows * np.log(len(surface.means))
    return sums._replace(log_likelihood=sums.log_likelihood + constant, squares=squares)


def _underlying_sums(kernel: Kernel, block: Block) -> NodeSums:
    """Return the expected sums of the underlying values y of partly known cells.

    In the terms of `partial_statistics`, E y = (1 - t) f + t m and
    E y² = (1 - t) f² + t m² - t (1 - t) (m - f)² + ψ (1 - t).
    """
    of_cells, density = CellSums(kernel, block), kernel.density
    sums, coefficients = of_cells.partial_sums(), density.stacked_coefficients
    unseen = of_cells.informative() - sums.gram
    cells = sums.cross[-1] + (unseen[small.packed_row(density.rank)] * coefficients).sum(axis=0)
    squares = np.vdot(unseen, small.trace_weighted(small.packed_outer(coefficients)))
    squares += sums.squares.sum() + sums.excess.sum()
    return NodeSums(sums.log_likelihood, cells, sums.counts, float(squares))


class Nodes:
    """The nodes' tables, ready to meet blocks of rows.

    With covariance ψ (I + c U Uᵀ), r = x - y, and U and r zero in the gaps,

        log p(x | k) = -|r|² / 2ψ + c bᵀ G⁻¹ b / 2ψ - log |G| / 2 + terms that nodes share,

    where b = Uᵀ r and G = I + c UᵀU, which is (1 + c) I for a complete row.
    """

    def __init__(self, surface: Surface, complete: bool = False) -> None:
        self._surface, self._stretch, self._variance = (
            surface,
            surface.stretch,
            surface.normal_variance,
        )
        means, tangents = surface.means, surface.tangents.transpose(2, 0, 1)
        self.rank, self._n_nodes = tangents.shape[:2]
        on_values = np.concatenate([means[None] / surface.normal_variance, tangents])
        on_mask = on_values * -means
        on_mask[0] /= 2
        self._complete_table = np.dstack([on_values, on_mask.sum(axis=2)])
        if complete or self.rank > 2:
            return
        self._table = np.dstack([on_values, on_mask])
        if self.rank == 1:  # A second tangent of zero changes nothing.
            self._table = np.concatenate([self._table, np.zeros_like(self._table[:1])])
            tangents = np.concatenate([tangents, np.zeros_like(tangents)])
        self._overlaps = small.packed_outer(tangents) * surface.stretch

    @property
    def width(self) -> int:
        """Four times the numbers held for a row, as smaller blocks stay in the faster cache."""
        return 4 * self._n_nodes * (1 + self.rank)

    def sums(self, block: Block) -> NodeSums:
        """Return a block's sums, less the terms of the likelihood that the nodes share."""
        features, log_scale, joint = self._weigh(block)
        total = np.ones(len(joint)) @ joint
        features *= block.weighted(1 / total)[:, None]
        sums, n_columns = joint @ features, block.values.shape[1]
        return NodeSums(
            float(block.total(log_scale + np.log(total))), sums[:, :n_columns], sums[:, n_columns:]
        )

    def single_sums(self, block: Block) -> NodeSums:
        """Return the same for round nodes, working in single precision and in units of √ψ."""
        values, mask, unit = block.values, block.mask, np.sqrt(self._variance)
        table = self._single_tables[mask is not None]
        n_columns, features = values.shape[1], np.empty((len(values), table.shape[1]), np.float32)
        features[:, :n_columns], features[:, n_columns:] = (
            values / unit,
            1 if mask is None else mask,
        )
        joint = table @ features.T
        peak = _exponentiate(joint).astype(np.float64)
        total = np.ones(len(joint), np.float32) @ joint
        features *= block.weighted(1 / total)[:, None]
        sums = (joint @ features).astype(np.float64)
        log_likelihood = float(block.total(peak + np.log(total)))
        return NodeSums(log_likelihood, unit * sums[:, :n_columns], sums[:, n_columns:])

    @cached_property
    def _single_tables(self) -> list[np.ndarray]:
        """The weights on the features of complete rows, and on those of rows with gaps."""
        means = self._surface.means / np.sqrt(self._variance)
        on_mask = np.square(means) / -2
        ends = on_mask.sum(axis=1, keepdims=True), on_mask
        return [np.hstack([means, end], dtype=np.float32) for end in ends]

    def responsibilities(self, block: Block) -> Array:
        """Return p(k | observed cells), (K, n)."""
        joint = self._weigh(block)[2]
        joint *= 1 / (np.ones(len(joint)) @ joint)
        return joint

    def _weigh(self, block: Block) -> tuple[Array, Array, Array]:
        """Return the features, a log scale s (n,), and p(x | k) / exp(s), (K, n)."""
        values, mask = block.graded(block.values), block.mask
        counts = np.ones((len(values), 1)) if mask is None else block.graded(mask)
        features = np.hstack([values, counts])
        if mask is None:
            return features, *self._complete_rows(features)
        if self.rank <= 2 and block.precision is None:
            return features, *self._rows_with_gaps(features, mask)
        return features, *self._by_general_kernel(block)

    def _complete_rows(self, features: Array) -> tuple[Array, Array]:
        stretch, terms = self._stretch, sum_over_columns(self._complete_table, features)
        gain = stretch / (1 + stretch) / (2 * self._variance)
        for along in terms[1:]:
            _add_squares(terms[0], along, gain)
        return _exponentiate(terms[0]) - self.rank * np.log1p(stretch) / 2, terms[0]

    def _rows_with_gaps(self, features: Array, mask: Array) -> tuple[Array, Array]:
        if self.rank == 0:
            (logs,) = sum_over_columns(self._table, features)
            return _exponentiate(logs), logs
        gain = self._stretch / (2 * self._variance)
        logs, factors = np.empty((2, self._n_nodes, len(mask)))
        for first in range(0, len(logs), _NODES_AT_ONCE):
            nodes = slice(first, first + _NODES_AT_ONCE)
            terms = sum_over_columns(self._table[:, nodes], features).reshape(3, -1)
            overlaps = sum_over_columns(self._overlaps[:, nodes], mask).reshape(3, -1)
            _orient(terms, overlaps, gain, logs[nodes].reshape(-1), factors[nodes].reshape(-1))
        peak = _exponentiate(logs)
        logs *= factors
        return peak, logs

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self._surface.density())

    def _by_general_kernel(self, block: Block) -> tuple[Array, Array]:
        given = self._kernel.condition(block)
        shared = block.mask * np.log(2 * np.pi * self._variance) + block.values**2 / self._variance
        log_scale = given.log_density + shared.sum(axis=1) / 2 + np.log(self._n_nodes)
        return log_scale, given.responsibilities


@_compiled
def _exp(value: Any) -> Any:
    """Return exp of a number below 0: to 1e-12 in double precision, or to 1e-7 in single.

    The library's exp does not vectorise. This is 2^whole, written into the bits of the exponent,
    times a short series for 2^fraction.
    """
    if isinstance(value, np.float32):
        power = max(value * np.float32(1 / _LOG_2), np.float32(_LOWEST_POWER))
        scale = np.int32((np.int32(np.rint(power)) + 127) << 23).view(np.float32)
        return scale * _polynomial(_SINGLE_SERIES, power - np.rint(power))
    power64 = max(value / _LOG_2, _LOWEST_POWER)
    bits = np.float64(np.rint(power64) + _TO_EXPONENT).view(np.int64) << 52
    return np.int64(bits).view(np.float64) * _polynomial(_SERIES, power64 - np.rint(power64))


@_compiled
def _polynomial(coefficients: Any, at: Any) -> Any:
    value = at - at
    for coefficient in coefficients:
        value = value * at + coefficient
    return value


@_compiled
def _exponentiate(logs: Array) -> Array:
    """Turn logs (K, n) into exp(logs - peak) in place, and return each column's peak."""
    peak = logs[0].copy()
    for node in range(len(logs)):
        line = logs[node]
        for row in range(len(peak)):
            peak[row] = line[row] if line[row] > peak[row] else peak[row]
    for node in range(len(logs)):
        line = logs[node]
        for row in range(len(peak)):
            line[row] = _exp(line[row] - peak[row])
    return peak


@_compiled
def _add_squares(logs: Array, along: Array, gain: float) -> None:
    for node in range(logs.shape[0]):
        for row in range(logs.shape[1]):
            logs[node, row] += gain * along[node, row] ** 2


@_compiled
def _orient(terms: Array, overlaps: Array, gain: float, logs: Array, factors: Array) -> None:
    """From (log, b) and the packed G - I, each (3, m), write log + gain bᵀ G⁻¹ b and |G|^-½."""
    round_logs, b1, b2 = terms[0], terms[1], terms[2]
    g11, g21, g22 = overlaps[0], overlaps[1], overlaps[2]
    for at in range(len(logs)):
        factors[at] = 1 / np.sqrt((1 + g11[at]) * (1 + g22[at]) - g21[at] ** 2)
    for at in range(len(logs)):
        u, v = b1[at], b2[at]
        form = (1 + g22[at]) * u * u - 2 * g21[at] * u * v + (1 + g11[at]) * v * v
        logs[at] = round_logs[at] + gain * form * factors[at] ** 2
