"""The sites that stand for a block's partly known cells, under each component of a density.

The kernel first conditions on the cells that show a value. Its posterior over z is then the prior
of `likelihoods.propagation`, and the sites that result join the kernel's sums as any cell does.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Sites
from ppca_tfp.likelihoods import student_t
from ppca_tfp.likelihoods.propagation import CUTOFF, Workspace, propagate
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices

_NO_SITES = np.empty((2, 0))
# As a share of |w|² tr Cov z. Sharper sites that contradict each other leave cavities of rounding.
_LEAST_NOISE = 1e-6

_compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy")


class FittedSites(NamedTuple):
    """Each (K, C), and 0 under a component that is too unlikely to matter.

    precision : as a multiple t of the column's.
    value : of the Gaussian observation.
    cavity_mean, cavity_variance : of wᵀ z + μ, given the rest of the row.
    trust : the ū that divides the cell's noise, which only heavy tails take below 1.
    """

    precision: Array
    value: Array
    cavity_mean: Array
    cavity_variance: Array
    trust: Array


def fit_sites(
    sites: Sites,
    coefficients: Array,
    noise: Array,
    sign: int,
    given: tuple[Array, Array, Array],
    tails: Array | None = None,
    recall: dict[str, Array] | None = None,
) -> tuple[FittedSites, Array]:
    """Return the sites, and Σ (log height - t value² / 2ψ) over each row's, (K, n).

    `coefficients` are (K, D, M + 1) and `noise` (K, D). `given` is the kernel's log p(x, k), mean
    and root, from the cells that show a value. One Gaussian's sites are kept in any `recall`, since
    from one step of EM to the next they are nearly the answer.
    """
    model = coefficients, noise, float(sign)
    if coefficients.shape[2] == 1 and (shared := _one_a_column(sites)):
        # With no z, a site depends only on its column's limits, so each is fitted once.
        distinct, places = shared
        shape = len(noise), len(distinct.rows)
        alone = np.zeros(shape), np.ones((1, *shape)), np.empty((0, 0, *shape))
        found, constants = _fitted(distinct, model, alone, np.inf, tails, _NO_SITES)
        counts = np.zeros((shape[1], len(sites.starts) - 1))
        counts[places, sites.rows] = 1
        return FittedSites(*found.take(places, axis=2)), constants @ counts
    kept = {} if recall is None or len(noise) > 1 else recall
    earlier = kept.pop("sites", _NO_SITES)
    found, constants = _fitted(sites, model, given, CUTOFF, tails, earlier)
    # The sites of a leap that EM rejected can be too wild to start from.
    if earlier.size and not np.isfinite(constants).all():
        found, constants = _fitted(sites, model, given, CUTOFF, tails, _NO_SITES)
    if np.isfinite(constants).all():
        kept["sites"] = np.array([found[0, 0] / noise[0, sites.columns], found[1, 0]])
    return FittedSites(*found), constants


def _trust(
    sites: Sites, model: tuple[Array, Array, float], tails: Array, latent: Array, root: Array
) -> tuple[Array, Array]:
    """Return each site's ū, (K, C), and what those add to each row's bound, (K, n).

    A limit that its row's values contradict, as when a reading has dropped out, is trusted as a
    value at that limit would be.
    """
    (coefficients, noise, _), rows, columns = model, sites.rows, sites.columns
    means = np.einsum("kci,ikc->kc", coefficients[:, columns], latent[..., rows])
    limits = (np.array([sites.first, sites.second]) - sites.origin[columns]) / sites.unit[columns]
    squares = np.square(means - means.clip(*limits)) / noise[:, columns]
    clusters, own = np.nonzero((squares > 1) & (tails[columns] > 0))
    rows, columns = rows[own], columns[own]
    whitened = np.einsum(
        "ijc,cj->ic", root[..., clusters, rows], coefficients[clusters, columns, :-1]
    )
    others = np.square(whitened).sum(axis=0) / noise[clusters, columns]
    found = student_t.blamed_trust(squares[clusters, own], others, tails.max()).clip(max=1)
    trust, departures = np.ones(squares.shape), np.zeros(latent.shape[1:])
    trust[clusters, own] = found
    np.add.at(departures, (clusters, rows), np.log(found) - found + 1)
    return trust, student_t.bound(departures, 0, tails.max())


def _fitted(
    sites: Sites,
    model: tuple[Array, Array, float],
    given: tuple[Array, Array, Array],
    cutoff: float,
    tails: Array | None,
    earlier: Array,
) -> tuple[Array, Array]:
    log_joint, latent, root = map(np.ascontiguousarray, given)
    found, constants = np.zeros((5, len(log_joint), len(sites.rows))), np.zeros(log_joint.shape)
    found[4], room = 1, Workspace.of(sites, len(root))
    if tails is not None:
        found[4], constants = _trust(sites, model, tails, latent, root)
    _fit_rows(sites, model, log_joint, latent, root, cutoff, earlier, room, found, constants)
    return found, constants


def _one_a_column(sites: Sites) -> tuple[Sites, Indices] | None:
    """If each column's sites are alike, return one of each, a row apiece, and which each is."""
    examples = np.full(len(sites.origin), -1)
    examples[sites.columns] = np.arange(len(sites.columns))
    cells, own = (sites.kinds, sites.first, sites.second), examples[sites.columns]
    if not all((part == part[own]).all() for part in cells):
        return None
    columns = np.flatnonzero(examples >= 0)
    rows, chosen = np.arange(len(columns) + 1), (part[examples[columns]] for part in cells)
    distinct = Sites._make([rows, rows[:-1], columns, *chosen, sites.origin, sites.unit])
    return distinct, columns.searchsorted(sites.columns)


def over_columns(table: Array, weights: Array, sites: Sites) -> Array:
    """Return Σ weights (K, C) times a table (K, D, J) over each row's sites, (J, K, n)."""
    sums = np.zeros((len(table), len(sites.starts) - 1, table.shape[2]))
    _accumulate(sums, sites.rows, table, sites.columns, weights)
    return sums.transpose(2, 0, 1)


def over_rows(table: Array, weights: Array, sites: Sites) -> Array:
    """Return Σ weights (K, C) times a table (K, n, J) over each column's sites, (J, K, D)."""
    sums = np.zeros((len(table), len(sites.origin), table.shape[2]))
    _accumulate(sums, sites.columns, table, sites.rows, weights)
    return sums.transpose(2, 0, 1)


@_compiled
def _accumulate(sums: Array, targets: Array, table: Array, sources: Array, weights: Array) -> None:
    for k in range(len(weights)):
        for site in range(len(targets)):
            if weights[k, site] != 0:
                target, source, weight = targets[site], sources[site], weights[k, site]
                for j in range(table.shape[2]):
                    sums[k, target, j] += weight * table[k, source, j]


@_compiled
def _fit_rows(
    sites: Sites,
    model: tuple[Array, Array, float],
    log_joint: Array,
    latent: Array,
    root: Array,
    cutoff: float,
    earlier: Array,
    room: Workspace,
    found: Array,
    constants: Array,
) -> None:
    """No cell has a probability above 1, so `log_joint` bounds what a component can end with."""
    (coefficients, noise, sign), trust = model, found[4]
    n_clusters, rank = len(noise), len(root)
    for row in range(log_joint.shape[1]):
        first, count = sites.starts[row], sites.starts[row + 1] - sites.starts[row]
        likeliest, best = log_joint[:, row].argmax(), -np.inf
        for turn in range(n_clusters if count else 0):
            k = likeliest if turn == 0 else turn - (turn <= likeliest)
            if log_joint[k, row] < best - cutoff:
                constants[k, row] = -np.inf
                continue
            trace = 0.0
            for i in range(rank):
                room.mean[i] = latent[i, k, row]
                for j in range(i + 1):
                    total = 0.0
                    for p in range(i, rank):
                        total += root[p, i, k, row] * root[p, j, k, row]
                    room.covariance[i, j] = room.covariance[j, i] = sign * total
                trace += room.covariance[i, i]
            for at in range(count):
                column = sites.columns[first + at]
                room.offsets[at] = coefficients[k, column, rank]
                reach = 0.0
                for i in range(rank):
                    room.directions[at, i] = coefficients[k, column, i]
                    reach += trace * coefficients[k, column, i] ** 2
                room.noise[at] = max(noise[k, column] / trust[k, first + at], _LEAST_NOISE * reach)
                if earlier.size:
                    room.precision[at], room.value[at] = (
                        earlier[0, first + at],
                        earlier[1, first + at],
                    )
            least = best - cutoff - log_joint[k, row]
            log_mass = propagate(sites, row, rank, room, least, earlier.size > 0)
            if log_mass == -np.inf:
                constants[k, row] = -np.inf
                continue
            best = max(best, log_joint[k, row] + log_mass + constants[k, row])
            for at in range(count):
                precision, value = room.precision[at], room.value[at]
                of_column = precision * noise[k, sites.columns[first + at]]
                found[0, k, first + at] = min(of_column, trust[k, first + at])
                found[1, k, first + at] = value
                found[2, k, first + at] = room.cavity_mean[at]
                found[3, k, first + at] = room.cavity_variance[at]
                constants[k, row] += room.log_height[at] - precision * value**2 / 2
