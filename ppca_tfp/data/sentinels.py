"""Numbers such as -999 that stand for gaps, but were not declared to."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.data.frames import listing
from ppca_tfp.typing import Array, Indices, Mask

# Surveys use runs such as 97, 98 and 99, for refused, unknown and not asked.
_MOST_CODES_A_SIDE = 3
_NINES = re.compile(r"9+(\.9+)?")
# The last digit of a run of nines may vary. The rest are the ends of binary types.
_CODE = re.compile(r"9|9+\.?9*[6-9]|([6-8])\1+|3276[78]|65535|214748364[78]|.*e\+[23]\d")
# Of tails of counts that leave a stretch empty, few are less likely than this.
_UNLIKELY = 1e-3


class SentinelWarning(UserWarning):
    """A table holds a number that probably stands for a gap."""


class Sentinel(NamedTuple):
    """A suspected code, as it would be typed, with its number of cells and its columns."""

    code: str
    n_cells: int
    columns: list[Any]

    def __str__(self) -> str:
        return (
            f"{self.code} is in {self.n_cells:,} cells of column {listing(self.columns)}, far "
            "outside the other values."
        )


def find_sentinels(
    values: Array, names: Sequence[Any], valid: Collection[float] = ()
) -> list[Sentinel]:
    """Find the repeated codes at the ends of the columns of `values` (N, D), commonest first."""
    counts, columns = Counter[str](), defaultdict(list)
    by_columns = np.asfortranarray(values) if len(values) > values.shape[1] else values
    ends = np.array([end.reduce(by_columns, initial=np.nan) for end in (np.fmin, np.fmax)])
    for at in np.flatnonzero(_may_be_code(ends).any(axis=0)).tolist():
        if not any(map(_looks_like_code, ends[:, at].tolist())):
            continue
        column = np.array(values[:, at])
        distinct, repeats = np.unique(column[~np.isnan(column)], return_counts=True)
        start, stop = _n_codes(distinct), len(distinct) - _n_codes(distinct[::-1])
        # A value that only looks like a code joins the rest, and widens their range.
        while start and not _is_apart(distinct[start - 1], distinct[start:stop]):
            start -= 1
        while stop < len(distinct) and not _is_apart(distinct[stop], distinct[start:stop]):
            stop += 1
        if start == 1 and _is_in_tail(-distinct[:stop][::-1], repeats[:stop][::-1]):
            start = 0
        if stop == len(distinct) - 1 and _is_in_tail(distinct[start:], repeats[start:]):
            stop += 1
        for place in {*range(start), *range(stop, len(distinct))}:
            if float(code := _typed(distinct[place])) not in valid:
                counts[code] += int(repeats[place])
                columns[code].append(names[at])
    return [Sentinel(code, n, columns[code]) for code, n in counts.most_common() if n > 1]


def is_outside(value: float, low: float, high: float) -> bool:
    """Say whether a value lies as far outside a range as that is wide."""
    return max(low - value, value - high) >= high - low and not low <= value <= high


def _may_be_code(values: Array) -> Mask:
    """Rule out most values at once, by what `_CODE` needs of a number that is not quite whole."""
    size = np.abs(values, dtype=np.float64).clip(1, np.finfo(np.float64).max)
    fraction, leading = np.abs(size - size.round()), 10 ** (np.log10(size) % 1)
    is_typed_whole = (fraction <= 1e-6 * size) & ((leading > 6.5) | (size < 2**15 + 1))
    return (size >= 7) & ((fraction == 0) | is_typed_whole | (leading > 9.5))


def _looks_like_code(value: float) -> bool:
    if value % 1 == 0 and value <= -7:
        return True
    return abs(value) >= 9 and bool(_CODE.fullmatch(_typed(abs(value))))


def _typed(value: float) -> str:
    """Seven digits are what 32 bits keep of -99.99."""
    return f"{value:.{7 if value % 1 else 15}g}"


def _n_codes(distinct: Array) -> int:
    """Count the codes with which ordered values start."""
    is_code = [*map(_looks_like_code, distinct[:_MOST_CODES_A_SIDE].tolist()), False]
    return is_code.index(False)


def _is_apart(code: float, rest: Array) -> bool:
    if code <= -99 and _NINES.fullmatch(_typed(-code)) and (rest >= 0).all():
        return True
    return len(rest) > 1 and is_outside(code, rest[0], rest[-1])


def _is_in_tail(distinct: Array, repeats: Indices) -> bool:
    """Say whether the last of some rising values could be the largest of counts that thin out.

    A scale ends abruptly, and a code is a heap or far away. So with m cells at the value before
    it, and k at the last, g further on, ask how likely those are in the best geometric tail:

        max over q of C(m + k, k) (1 - q)^(m + k) q^(k g).
    """
    rest, sizes = distinct[:-1], repeats[:-1]
    if len(rest) < 3 or (distinct % 1).any():
        return False
    if 4 * sizes[2 * rest > rest[0] + rest[-1]].sum() > sizes.sum():  # They do not thin out.
        return False
    # Rows that are all repeated alike tell no more than one of each.
    m, k = (repeats[-2:] // np.gcd.reduce(repeats)).tolist()
    n, steps = m + k, k * float(distinct[-1] - rest[-1])
    log_ways = math.lgamma(n + 1) - math.lgamma(m + 1) - math.lgamma(k + 1)
    log_chance = log_ways - n * math.log1p(steps / n) - steps * math.log1p(n / steps)
    return log_chance > math.log(_UNLIKELY)
