"""The compiled loops that grow and apply boosted trees. `trees` describes them."""

import numpy as np

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices

SQUARED, SOFTMAX, SCALE = 0, 1, 2

_compiled = compiler(fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")


@_compiled
def grow(
    bins: np.ndarray,
    n_bins: Indices,
    rows: Indices,
    features: Indices,
    gradient: Array,
    curvature: Array,
    penalty: float,
    sums: Array,
    splits: np.ndarray,
) -> None:
    """Choose the feature and the last left bin of each level, `splits` (depth, 2).

    `bins` is (F, N). The gradient and curvature (n,) are those of the chosen `rows` (n,). A split
    maximises Σ G² / (H + penalty) over the leaves. `sums` (F, leaves, 2, B) is room for G and H,
    cumulated over the bins. Only the smaller side of each split is summed, into the new leaves,
    and the other side is what that leaves of the old ones.
    """
    n_moved, gains = len(rows), np.empty(sums.shape[3])
    leaves, moved = np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        leaves[i], moved[i] = 0, i
    for level in range(len(splits)):
        best, n_leaves = -1.0, 1 << level
        for place, feature in enumerate(features):
            size, own, table = n_bins[feature], bins[feature], sums[place]
            for leaf in range(n_leaves // 2, n_leaves):
                for cut in range(size):
                    table[leaf, 0, cut] = table[leaf, 1, cut] = 0
            for at in range(n_moved):
                row = moved[at]
                leaf_of_row, number = leaves[row], own[np.uint64(rows[row])]
                table[leaf_of_row, 0, number] += gradient[row]
                table[leaf_of_row, 1, number] += curvature[row]
            for leaf in range(n_leaves // 2, n_leaves):
                left = weight = 0.0
                for cut in range(size):
                    left, weight = left + table[leaf, 0, cut], weight + table[leaf, 1, cut]
                    table[leaf, 0, cut], table[leaf, 1, cut] = left, weight
                    if level:
                        table[leaf - n_leaves // 2, 0, cut] -= left
                        table[leaf - n_leaves // 2, 1, cut] -= weight
            for cut in range(size):
                gains[cut] = 0
            for leaf in range(n_leaves):
                total, whole = table[leaf, 0, size - 1], table[leaf, 1, size - 1] + 2 * penalty
                for cut in range(size):
                    left, weight = table[leaf, 0, cut], table[leaf, 1, cut] + penalty
                    right, rest = total - left, whole - weight
                    gains[cut] += (left * left * rest + right * right * weight) / (weight * rest)
            for cut in range(size - 1):
                if gains[cut] > best * (1 + 1e-8):  # Rounding must not settle a tie.
                    best, splits[level, 0], splits[level, 1] = gains[cut], feature, cut
        own, cut, n_above, n_moved = bins[splits[level, 0]], splits[level, 1], 0, 0
        for i in range(len(rows)):
            n_above += own[np.uint64(rows[i])] > cut
        for i in range(len(rows)):
            is_moved = (own[np.uint64(rows[i])] > cut) == (2 * n_above < len(rows))
            leaves[i] += np.uint64(is_moved * n_leaves)
            moved[np.uint64(n_moved)] = i
            n_moved += is_moved


@_compiled
def derivatives(kind: int, target: Array, scores: Array, pull: Array, curvature: Array) -> None:
    """Write the negative gradient and the expected curvature (N, K) of the loss."""
    for i in range(len(target)):
        if kind == SQUARED:
            pull[i, 0], curvature[i, 0] = target[i] - scores[i, 0], 1
        elif kind == SCALE:
            # One wild residual should not set the scale of its whole leaf.
            pull[i, 0], curvature[i, 0] = min(target[i] * np.exp(-scores[i, 0]), 8.0) - 1, 1
        else:
            total = 0.0
            for k in range(scores.shape[1]):
                pull[i, k] = np.exp(min(scores[i, k] - scores[i, 0], 200.0)) if k else 1.0
                total += pull[i, k]
            for k in range(scores.shape[1]):
                chance = pull[i, k] / total
                pull[i, k], curvature[i, k] = (target[i] == k) - chance, chance * (1 - chance)


@_compiled
def loss(kind: int, target: Array, scores: Array, pull: Array) -> float:
    """Return the summed loss of rows whose `derivatives` are known."""
    total = 0.0
    for i in range(len(target)):
        if kind == SQUARED:
            total += pull[i, 0] ** 2
        elif kind == SCALE:
            ratio = target[i] * np.exp(-scores[i, 0])
            total += scores[i, 0] + (ratio if ratio < 8 else 8 + 8 * np.log(ratio / 8))
        else:
            total -= np.log(1 - pull[i, int(target[i])] + 1e-6)
    return total


@_compiled
def add_tree(
    bins: np.ndarray,
    splits: np.ndarray,
    held_out: tuple[int, int],
    pull: Array,
    curvature: Array,
    settings: tuple[float, float, int],
    values: np.ndarray,
    scores: Array,
) -> None:
    """Set a tree's `values` (2^depth, K) by a Newton step, and add them to the `scores` (N, K).

    The rows in the range `held_out` have no say. `settings` are the rate, the penalty, and the
    fewest rows that a leaf may rest on.
    """
    rate, penalty, fewest = settings
    leaves, counts = np.zeros(bins.shape[1], np.uint32), np.zeros(len(values))
    for level in range(len(splits)):
        own, cut = bins[splits[level, 0]], splits[level, 1]
        for i in range(len(leaves)):
            leaves[i] = 2 * leaves[i] + (own[i] > cut)
    pulls, weights = np.zeros(values.shape), np.zeros(values.shape)
    for i in range(len(leaves)):
        if i < held_out[0] or i >= held_out[1]:
            counts[leaves[i]] += 1
            for k in range(values.shape[1]):
                pulls[leaves[i], k] += pull[i, k]
                weights[leaves[i], k] += curvature[i, k]
    for leaf in range(len(values)):
        for k in range(values.shape[1]):
            step = rate * pulls[leaf, k] / (weights[leaf, k] + penalty)
            values[leaf, k] = step if counts[leaf] >= fewest else 0
    for i in range(len(leaves)):
        for k in range(values.shape[1]):
            scores[i, k] += values[leaves[i], k]


@_compiled
def boost(
    kind: int,
    bins: np.ndarray,
    n_bins: Indices,
    target: Array,
    start: Array,
    edges: Indices,
    settings: tuple[float, float, int],
    shares: tuple[float, float],
    patience: int,
    uniforms: Array,
    sums: Array,
    splits: np.ndarray,
    values: np.ndarray,
) -> tuple[int, Array]:
    """Fill `splits` (J, T, depth, 2) and `values` (J, T, 2^depth, K), for J folds side by side.

    Fold j holds out the rows from `edges[j]` to `edges[j + 1]`. A tree sees the `shares` of the
    rows and of the features that a stretch of `uniforms` picks. Returns the number of rounds with
    the least held-out loss, and the held-out scores (N, K) then.
    """
    n_folds, n_rounds, n_rows = splits.shape[0], splits.shape[1], len(target)
    scores = np.empty((n_folds, n_rows, start.shape[1]))
    pull, curvature = np.empty(start.shape), np.empty(start.shape)
    rows, own_pull, own_curvature = np.empty(n_rows, np.intp), np.empty(n_rows), np.empty(n_rows)
    for fold in range(n_folds):
        for i in range(n_rows):
            for k in range(start.shape[1]):
                scores[fold, i, k] = start[i, k]
    best, n_best, found, place = np.inf, 0, start.copy(), 0
    features, candidate = np.empty(len(n_bins), np.intp), start.copy()
    for done in range(n_rounds):
        total = 0.0
        for fold in range(n_folds):
            low, high = edges[fold], edges[fold + 1]
            derivatives(kind, target, scores[fold], pull, curvature)
            total += loss(kind, target[low:high], scores[fold, low:high], pull[low:high])
            for i in range(low, high):
                for k in range(start.shape[1]):
                    candidate[i, k] = scores[fold, i, k]
            place = (place + 7919) % (len(uniforms) - n_rows - len(n_bins) - 1)
            # The splits follow one class, picked in proportion to its size; the leaves serve all.
            led = int(target[int(uniforms[place] * n_rows)]) if kind == SOFTMAX else 0
            size = 0
            for i in range(n_rows):
                rows[size], own_pull[size], own_curvature[size] = i, pull[i, led], curvature[i, led]
                size += (uniforms[place + 1 + i] < shares[0]) & ((i < low) | (i >= high))
                size = min(size, n_rows - 1)
            n_seen = 0
            for feature in range(len(n_bins)):
                features[n_seen] = feature
                n_seen += uniforms[place + 1 + n_rows + feature] < shares[1]
            own = splits[fold, done]
            seen = features[: max(n_seen, 1)]
            grow(bins, n_bins, rows[:size], seen, own_pull, own_curvature, settings[1], sums, own)
            add_tree(
                bins, own, (low, high), pull, curvature, settings, values[fold, done], scores[fold]
            )
        if total < best:
            best, n_best, found, candidate = total, done, candidate, found
        elif done - n_best >= patience:
            break
    return n_best, found


@_compiled
def apply(
    by_feature: Array, features: np.ndarray, thresholds: Array, values: np.ndarray, scores: Array
) -> None:
    """Add to `scores` (n, K) the values (T, 2^depth, K) of trees (T, depth), for rows (F, n)."""
    leaves = np.empty(len(scores), np.uint32)
    for tree in range(len(features)):
        for i in range(len(leaves)):
            leaves[i] = 0
        for level in range(features.shape[1]):
            own, threshold = by_feature[features[tree, level]], thresholds[tree, level]
            for i in range(len(leaves)):
                leaves[i] = 2 * leaves[i] + (own[i] > threshold)
        for k in range(scores.shape[1]):
            for i in range(len(leaves)):
                scores[i, k] += values[tree, leaves[i], k]
