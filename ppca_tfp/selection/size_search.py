"""Find the best size for a model, such as its rank or its number of clusters, by trying few."""

from collections.abc import Callable

#: The sizes that were tried, and how each did. Higher is better.
Scores = dict[int, float]

_RATIO = 1.5
_PATIENCE = 2


def best_size(scores: Scores) -> int:
    """Return the size with the highest score; the smallest, if several tie."""
    return max(sorted(scores), key=scores.__getitem__)


def climb(score: Callable[[int], float], least: int, most: int) -> Scores:
    """Score ever larger sizes until two in a row are worse, then close in on the best.

    No size is scored twice.
    """
    scores: Scores = {}
    size = least
    while size not in scores and sum(tried > best_size(scores) for tried in scores) < _PATIENCE:
        scores[size] = score(size)
        size = min(max(size + 1, round(size * _RATIO)), most)
    return close_in(score, scores)


def close_in(score: Callable[[int], float], scores: Scores) -> Scores:
    """Halve the untried stretches beside the best size until there are none."""
    while True:
        best = best_size(scores)
        below = max((tried for tried in scores if tried < best), default=best)
        above = min((tried for tried in scores if tried > best), default=best)
        untried = {(below + best + 1) // 2, (best + above) // 2} - scores.keys()
        if not untried:
            return dict(sorted(scores.items()))
        scores = scores | {size: score(size) for size in sorted(untried)}
