"""Find groups of rows that are plainly separate: empty space lies between them in some direction.

On a wide table BIC prefers one cluster, with a latent dimension for each difference between
groups, since another cluster costs (M + 1) D parameters. k-means misses such groups too, if they
share directions of spread that are longer than the distances between them.
"""

from math import comb, log
from typing import NamedTuple

import numpy as np
from scipy import spatial
from scipy.special import rel_entr

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.mixture.covariance_family import PLAIN_STEPS
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.partition import run_lloyd, seed_centres
from ppca_tfp.mixture.whitening import FEWEST_IN_A_GROUP, MOST_AXES, completed, whitened_scores
from ppca_tfp.typing import Array, Mask

#: This share of the rows may lie in a valley.
_STRAYS = 0.01
#: In nats. It keeps chance from cutting a table of one mode.
_MARGIN = 4.0
# Bounds the evidence of each row, so that a few near-equal ones cannot make a group.
_TIGHTEST_CROWD = 0.05
# A row's twin is this much nearer to it than its fourth neighbour is.
_TWIN_DISTANCE, _ROWS_ASKED = 0.25, 100


class _Cut(NamedTuple):
    """Evidence in nats, which is positive for a plain cut, and the rows (n,) on one side."""

    evidence: float
    is_beyond: Mask


def separate_groups(table: Table, most: int, rng: np.random.Generator) -> Groups | None:
    """Cut a table in memory into at most `most` groups, plainest cut first. None if it is one."""
    if min(table.n_rows // FEWEST_IN_A_GROUP, table.n_columns, most) < 2:
        return None
    rows, labels = completed(table, MOST_AXES, PLAIN_STEPS, rng), np.zeros(table.n_rows, np.intp)
    cuts: dict[int, _Cut] = {}
    with serial_blas():
        for new in range(1, most):
            for group in sorted(set(range(new)) - cuts.keys()):
                cuts[group] = _best_cut(rows[labels == group], rng)
            group = max(cuts, key=lambda each: cuts[each].evidence)
            if cuts[group].evidence <= 0:
                break
            labels[np.flatnonzero(labels == group)[cuts.pop(group).is_beyond]] = new
    return Groups(table, labels, labels.max() + 1) if labels.any() else None


def _best_cut(rows: Array, rng: np.random.Generator) -> _Cut:
    """Look for a valley along each principal axis, and along each split that 2-means finds.

    In whitened coordinates, the line between two centres is their Fisher direction. A search in
    Q dimensions can halve n rows in about (n choose Q) ways, which the evidence must outweigh.
    """
    if len(rows) < 2 * FEWEST_IN_A_GROUP or not np.ptp(rows, axis=0).any():
        return _Cut(0.0, np.zeros(len(rows), bool))
    scores = whitened_scores(rows, rng)
    table, axes = Table(scores), np.eye(scores.shape[1])
    starts = np.vstack([np.stack([-axes, axes], axis=1), seed_centres(table, 2, rng, MOST_AXES)])
    centres = run_lloyd(table, starts, ROUGH).parameters.improved().centres
    lines = np.vstack([axes, centres[:, 1] - centres[:, 0]]) @ scores.T
    # 2-means may cut through a middle group. The sides of its valley give a truer direction.
    is_beyond = lines > _valleys(np.sort(lines))[1][:, None]
    lines = np.vstack([lines, is_beyond @ scores @ scores.T])
    evidence, middles = _valleys(np.sort(lines))
    best = evidence.round(6).argmax()
    replicates = _replicates(scores)
    chance = log(comb(max(round(len(rows) / replicates), 2 * len(axes)), len(axes))) + _MARGIN
    return _Cut(evidence[best] / replicates - chance, lines[best] > middles[best])


def _replicates(scores: Array) -> float:
    """Return the rows per specimen: 1, unless they come in bunches too small to be groups."""
    asked = scores[:: 1 + len(scores) // _ROWS_ASKED]
    distances = spatial.KDTree(scores).query(asked, range(2, FEWEST_IN_A_GROUP + 1))[0]
    twins = (distances <= _TWIN_DISTANCE * distances[:, -1:]).sum(axis=1).mean()
    by_chance = (FEWEST_IN_A_GROUP - 2) * _TWIN_DISTANCE ** scores.shape[1]
    return float(1 + max(twins - by_chance, 0))


def _valleys(lines: Array) -> tuple[Array, Array]:
    """Return the evidence (S,) for a valley in each sorted line (S, n), and its middle (S,).

    Under one mode, a stretch is at least as dense as one of its two sides. A side's evidence is
    the log-likelihood ratio against equal density, for the k rows beside the valley that give most.
    """
    n_lines, n_rows = lines.shape
    n_strays, each = int(_STRAYS * n_rows), np.arange(n_lines)[:, None]
    lows = np.arange(FEWEST_IN_A_GROUP - 1, n_rows - n_strays - FEWEST_IN_A_GROUP)
    highs = lows + n_strays + 1
    # Any tail has wide stretches, so they count for less there.
    widths = (lines[:, highs] - lines[:, lows]) * np.sqrt((lows + 1) * (n_rows - highs))
    widest = widths.argmax(axis=1, keepdims=True)
    low, high = lows[widest], highs[widest]
    start, end = lines[each, low], lines[each, high]
    k = np.arange(max(FEWEST_IN_A_GROUP - 1, n_strays + 1), n_rows // 2)
    padded = np.pad(lines, [(0, 0), (0, n_rows)], constant_values=np.inf)
    crowds = np.array([start - padded[each, low - k], padded[each, high + k] - end])
    ratios = np.clip(np.abs(crowds) / (end - start + 1e-12), _TIGHTEST_CROWD, 1)
    in_valley = (k + n_strays) / (1 + ratios)
    evidence = rel_entr(k, in_valley * ratios) + rel_entr(n_strays, in_valley)
    # A plain valley is wider than a quarter of the smaller side's rows.
    is_plain = (ratios < 1) & (4 * k >= np.minimum(low, n_rows - high))
    return (evidence * is_plain).max(axis=2).min(axis=0), (start + end)[:, 0] / 2
