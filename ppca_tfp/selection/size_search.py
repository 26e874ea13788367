"""Find the best size for a model, such as its rank or its number of clusters, by trying few."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

#: The sizes that were tried, and how each did. Higher is better.
Scores = dict[int, float]
#: A size, and the scores behind it under the name of their criterion.
Choice = tuple[int, dict[str, Scores]]

_RATIO = 1.5
_PATIENCE = 2


def best_size(scores: Scores) -> int:
    """Return the size with the highest score; the smallest, if several tie."""
    return max(sorted(scores), key=scores.__getitem__)


def climb(score: Callable[[int], float], least: int, most: int, guess: int | None = None) -> Scores:
    """Walk the ladder of sizes, and then close in on the best. No size is scored twice."""
    return close_in(score, walk(score, least, most, guess))


def walk(score: Callable[[int], float], least: int, most: int, guess: int | None = None) -> Scores:
    """Score the rungs of a geometric ladder, until the best has worse ones on each side.

    From `least`, that takes two worse rungs in a row. A `guess` is already evidence, so from the
    rung nearest to it one will do.
    """
    rungs = [least]
    while rungs[-1] < most:
        rungs.append(min(max(rungs[-1] + 1, round(rungs[-1] * _RATIO)), most))
    patience = _PATIENCE if guess is None else 1
    untried = [min(rungs, key=lambda rung: abs(rung - (guess or least)))]
    scores: Scores = {}
    while untried:
        scores[untried[0]] = score(untried[0])
        at = rungs.index(best_size(scores))
        near = rungs[max(at - patience, 0) : at + patience + 1]
        untried = [rung for rung in near if rung not in scores]
    return scores


def grow(
    fit_at: Callable[[int], Result], is_enough: Callable[[Result, int], bool], first: int, most: int
) -> Result:
    """Fit at a size no larger than `first`, and double it toward `most` until a fit is enough."""
    sizes = [most]
    while sizes[-1] > first:
        sizes.append(-(-sizes[-1] // 2))
    for size in reversed(sizes):
        if is_enough(result := fit_at(size), size):
            break
    return result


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
