"""How far each component of a heavy-tailed density trusts each cell of a block.

The trust ū of `likelihoods.student_t` and q(z) are each the best for the other, so they are updated
in turn, and every round raises the bound. The first round takes q(z) to be the prior. A gross cell
thus begins distrusted, and cannot drag z to itself and put the blame on the rest of its row.

Rows go through the rounds side by side, in L *lanes*, and one that has settled gives its lane to
the next. Values are in units of the noise's scale, about the component's mean.
"""

import math
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.likelihoods import student_t
from ppca_tfp.likelihoods.student_t import LARGEST_RESIDUAL
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices

_LANES, _MOST_ROUNDS = 32, 30
# A row has settled once a round gains under this many nats a cell.
_SETTLED = 3e-5
# A running product this far from 1 is handed to a logarithm, before it can overflow.
_FAR = 1e100

_compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy")


class _Component(NamedTuple):
    """One component's tables.

    mean, unit, spread : (D,): μ, 1 / √ψ and |w|².
    loadings : (M, D).
    products : (J, D), E[w wᵀ] packed, and then any Cov(w, μ).
    traces : (D, J'), which take a lane's `moments` to the variance of wᵀ z + μ.
    """

    mean: Array
    unit: Array
    spread: Array
    loadings: Array
    products: Array
    traces: Array


class _Lanes(NamedTuple):
    """The cells of L rows, each (D, L). Gaps have a value of 0 and a trust of 1."""

    values: Array
    mask: Array
    errors: Array
    trust: Array


class Trust:
    """The per-column tables of a density with `tails`, ready to meet blocks."""

    def __init__(self, density: Density) -> None:
        assert density.tails is not None
        self._tails = density.tails
        if density.rank == 0:  # A column of zeros spares the loops a special case.
            density = density.with_latent_map(np.zeros((0, 1)))
        unit = density.column_noise**-0.5
        loadings = density.stacked_coefficients[:-1] * unit
        products = small.packed_outer(loadings)
        traces = small.trace_weighted(products.copy())
        if density.uncertainty is not None:
            doubt, size = small.pack(density.uncertainty) * unit**2, len(products)
            products = np.concatenate([products + doubt[:size], doubt[size:-1]])
            doubt = small.trace_weighted(doubt)
            traces = np.concatenate([traces + doubt[:size], doubt])
        parts = density.means, unit, np.square(loadings).sum(axis=0), loadings.swapaxes(0, 1)
        each = zip(*parts, products.swapaxes(0, 1), traces.transpose(1, 2, 0), strict=True)
        self._components = [_Component._make(part.copy() for part in own) for own in each]
        self._positions = small.packed_positions(density.rank + 1)

    def weigh(self, block: Block, start: Array | None = None) -> Block:
        """Return the block with its `trust`, `precision`, `bound` and `log_precisions`.

        `start` is a trust to carry on from, which a like density gave to the same block.
        """
        values = np.ascontiguousarray(block.values)
        mask = np.ones(values.shape) if block.mask is None else np.ascontiguousarray(block.mask)
        errors = np.ascontiguousarray(values[:0] if block.errors is None else block.errors)
        trust, precision = np.empty((2, len(self._components), *values.shape))
        sums = np.empty((len(trust), 3, len(values)))
        for k, component in enumerate(self._components):
            cells = values, mask, errors, values[:0] if start is None else start[k]
            _settle(*cells, component, self._tails, self._positions, trust[k])
            _summarise(trust[k], mask, errors, component.unit, precision[k], sums[k])
        log_trusts, excess, log_precisions = sums.swapaxes(0, 1)
        n_heavy = mask @ (self._tails > 0).astype(np.float64)
        return block._replace(
            mask=mask,
            precision=precision[0] if len(precision) == 1 else precision,
            trust=trust,
            bound=student_t.bound(log_trusts - excess, n_heavy, self._tails.max()),
            log_precisions=log_precisions,
        )


@_compiled
def _settle(
    values: Array,
    mask: Array,
    errors: Array,
    start: Array,
    model: _Component,
    tails: Array,
    positions: Indices,
    found: Array,
) -> None:
    """Write ū into `found`, (n, D). `errors` and `start` have no rows if there are none."""
    (n_rows, n_columns), rank = values.shape, len(model.loadings)
    cells = np.zeros((6, n_columns, _LANES))
    lanes, first, second = _Lanes(cells[0], cells[1], cells[2], cells[3]), cells[4], cells[5]
    lanes.trust[:] = 1
    sums, moments = (
        np.empty((len(model.products), _LANES)),
        np.empty((model.traces.shape[1], _LANES)),
    )
    linear, latent = np.empty((rank, _LANES)), np.ones((rank + 1, _LANES))
    rows, rounds, gains = np.full(_LANES, -1), np.zeros(_LANES, np.intp), np.zeros(_LANES)
    next_row, n_done = 0, 0
    while True:
        for lane in range(_LANES):
            is_over = gains[lane] <= _SETTLED * n_columns or rounds[lane] == _MOST_ROUNDS
            if rows[lane] >= 0 and is_over:
                for d in range(n_columns):
                    found[rows[lane], d] = lanes.trust[d, lane]
                rows[lane], n_done = -1, n_done + 1
            if rows[lane] < 0 and next_row < n_rows:
                _load(values, mask, errors, start, next_row, model, tails, lanes, lane)
                rows[lane], rounds[lane], next_row = next_row, 0, next_row + 1
            rounds[lane] += 1
        if n_done == n_rows:
            return
        _precisions(lanes, len(errors) > 0, first, second)
        np.dot(model.products, first, sums)
        np.dot(model.loadings, second, linear)
        _posterior(sums, linear, positions, latent, moments)
        np.dot(model.loadings.T, latent[:rank], first)
        np.dot(model.traces, moments, second)
        _update(lanes, len(errors) > 0, first, second, tails, gains)


@_compiled
def _load(
    values: Array,
    mask: Array,
    errors: Array,
    start: Array,
    row: int,
    model: _Component,
    tails: Array,
    lanes: _Lanes,
    lane: int,
) -> None:
    for d in range(len(tails)):
        value = (values[row, d] - model.mean[d]) * model.unit[d] * mask[row, d]
        value = min(max(value, -LARGEST_RESIDUAL), LARGEST_RESIDUAL)
        lanes.values[d, lane], lanes.mask[d, lane] = value, mask[row, d]
        if len(errors):
            lanes.errors[d, lane] = errors[row, d] * model.unit[d] ** 2
        if len(start):
            lanes.trust[d, lane] = start[row, d]
        else:
            own = tails[d] * mask[row, d]
            lanes.trust[d, lane] = (1 + own) / (1 + own * (value**2 + model.spread[d]))


@_compiled
def _precisions(lanes: _Lanes, has_errors: bool, precisions: Array, pulls: Array) -> None:
    """Write each cell's t, and t x."""
    values, mask, errors, trust = lanes
    for d in range(len(values)):
        for lane in range(values.shape[1]):
            precision = trust[d, lane] * mask[d, lane]
            if has_errors:
                precision /= 1 + trust[d, lane] * errors[d, lane]
            precisions[d, lane], pulls[d, lane] = precision, precision * values[d, lane]


@_compiled
def _posterior(
    sums: Array, linear: Array, positions: Indices, latent: Array, moments: Array
) -> None:
    """Write E[z], and as `moments` Cov z and then, if there is room, E[z, 1] E[z, 1]ᵀ, packed.

    Sweeping each pivot in turn (Goodnight, 1979) takes P to -P⁻¹.
    """
    rank, n_lanes = linear.shape
    size = rank * (rank + 1) // 2
    column, scaled = np.empty((rank, n_lanes)), np.empty((rank, n_lanes))
    for i in range(rank):
        for lane in range(n_lanes):
            sums[positions[i, i], lane] += 1
    for pivot in range(rank):
        at = positions[pivot, pivot]
        for lane in range(n_lanes):
            latent[0, lane] = 1 / max(sums[at, lane], 1.0)
        for i in range(rank):
            own = positions[i, pivot]
            for lane in range(n_lanes):
                column[i, lane] = sums[own, lane]
                scaled[i, lane] = sums[own, lane] * latent[0, lane]
        for i in range(rank):
            for j in range(i + 1):
                own = positions[i, j]
                for lane in range(n_lanes):
                    sums[own, lane] -= column[i, lane] * scaled[j, lane]
        for i in range(rank):
            own = positions[i, pivot]
            for lane in range(n_lanes):
                sums[own, lane] = -latent[0, lane] if i == pivot else scaled[i, lane]
    for own in range(size):
        for lane in range(n_lanes):
            moments[own, lane] = -sums[own, lane]
    for i in range(len(sums) - size):
        for lane in range(n_lanes):
            linear[i, lane] -= sums[size + i, lane]
    latent[:rank] = 0
    for i in range(rank):
        for j in range(rank):
            own = positions[i, j]
            for lane in range(n_lanes):
                latent[i, lane] += moments[own, lane] * linear[j, lane]
    for i in range(rank + 1 if len(moments) > size else 0):
        for j in range(i + 1):
            own = size + positions[i, j]
            for lane in range(n_lanes):
                moments[own, lane] = latent[i, lane] * latent[j, lane]


@_compiled
def _update(
    lanes: _Lanes, has_errors: bool, means: Array, variances: Array, tails: Array, gains: Array
) -> None:
    """Move ū to its best. That gains about (ν + 1) / 4 times its squared relative change.

    Beside a known error s², the noise takes the share g = 1 / (1 + ū s²) of a residual.
    """
    values, mask, errors, trust = lanes
    gains[:] = 0
    for d in range(len(tails)):
        kappa = tails[d]
        if kappa == 0:
            continue
        worth, inverse = (1 + kappa) / (4 * kappa), 1 / (1 + kappa)
        for lane in range(len(gains)):
            old = trust[d, lane]
            misfit = (values[d, lane] - means[d, lane]) ** 2 + max(variances[d, lane], 0.0)
            if has_errors:
                share = 1 / (1 + old * errors[d, lane])
                misfit = share * (share * misfit + errors[d, lane])
            stretch = (1 + kappa * misfit) * inverse if mask[d, lane] > 0 else 1.0
            gains[lane] += worth * (min(old * stretch, 2.0) - 1) ** 2
            trust[d, lane] = 1 / stretch


@_compiled
def _summarise(
    trust: Array, mask: Array, errors: Array, unit: Array, precision: Array, sums: Array
) -> None:
    """Write each cell's t, and each row's Σ log ū, Σ (ū - 1) and Σ log t, (3, n)."""
    stretches = np.ones(len(unit))
    for row in range(len(trust)):
        excess = 0.0
        for d in range(len(unit)):
            precision[row, d] = trust[row, d] * mask[row, d]
            excess += trust[row, d] - 1
        sums[1, row] = excess
        sums[0, row] = sums[2, row] = _log_product(trust[row])
        if len(errors):
            for d in range(len(unit)):
                stretches[d] = 1 + trust[row, d] * errors[row, d] * unit[d] ** 2
                precision[row, d] /= stretches[d]
            sums[2, row] -= _log_product(stretches)


@_compiled
def _log_product(factors: Array) -> float:
    """Return Σ log, by as few logarithms as may be."""
    product, total = 1.0, 0.0
    for factor in factors:
        if 1 / _FAR < product * factor < _FAR:
            product *= factor
        else:
            product, total = 1.0, total + math.log(product) + math.log(factor)
    return total + math.log(product)
