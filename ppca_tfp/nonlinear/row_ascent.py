"""Climb a separate objective for each row, with all the rows side by side."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.typing import Array, Indices

_MOST_STEPS, _SETTLED = 200, 1e-8


def ascend_rows(step: Callable[[Indices, Array], tuple[Array, Array]], start: Array) -> Array:
    """Return the best place (n, M) that each row reaches from `start`. Objectives are positive.

    `step` takes some rows' positions and places, and returns their objectives there and their next
    places. A row stops once its objective fails to rise, so its batch makes no difference.
    """
    best, trial = start.copy(), start
    levels, moving = np.zeros(len(start)), np.arange(len(start))
    for _ in range(_MOST_STEPS):
        if len(moving) == 0:
            break
        objectives, following = step(moving, trial)
        has_risen = objectives > levels[moving] * (1 + _SETTLED)
        moving = moving[has_risen]
        best[moving], levels[moving] = trial[has_risen], objectives[has_risen]
        trial = following[has_risen]
    return best
