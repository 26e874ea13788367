"""Central intervals from draws that may tie, as counts do."""

import numpy as np

from ppca_tfp.typing import Array, Indices


def central_interval(draws: Array, tail: float) -> tuple[Array, Array]:
    """Return the ends (C,) that leave out about `tail` on each side of the draws (C, S).

    Tied draws go in or out together, whichever is nearer the mark, and what one end cannot leave
    out the other does. Taking in every tie would cover counts far too often.
    """
    draws = np.sort(draws)
    # A new draw falls below the k-th of S with chance k / (S + 1), and that leaves out k - 1.
    mirror, allowed = -draws[:, ::-1], 2 * (tail * (draws.shape[1] + 1) - 1)
    below = _left_out(draws, np.full(len(draws), allowed / 2))
    above = _left_out(mirror, allowed - below)
    below, each = _left_out(draws, allowed - above), np.arange(len(draws))
    low, high = draws[each, below], -mirror[each, above]
    return np.minimum(low, high), high


def _left_out(draws: Array, wanted: Array) -> Indices:
    """Return the count (C,) nearest to `wanted` of the least draws that splits no tie."""
    place = np.clip(wanted.round(), 0, draws.shape[1] - 1).astype(np.intp)
    value = np.take_along_axis(draws, place[:, None], axis=1)
    fewer, more = (draws < value).sum(axis=1), (draws <= value).sum(axis=1)
    return np.where((more - wanted < wanted - fewer) & (more < draws.shape[1]), more, fewer)
