"""Checks on the arguments of estimators and their calls."""

import zlib
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from ppca_tfp.typing import Seed


def is_auto(value: object) -> bool:
    """Say whether an argument is "auto", without comparing an array to a string."""
    return isinstance(value, str) and value == "auto"


def check_count(name: str, value: object, low: int, high: int | None = None, why: str = "") -> int:
    """Return `value` if it is a whole number from `low` to `high`; `why` explains the range."""
    count = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else low - 1
    if low <= count and (high is None or count <= high):
        return count
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise ValueError(f"{name} must be a whole number {allowed}{why and ' '}{why}; got {value!r}.")


def check_between(
    name: str, value: object, low: float, high: float = np.inf, include_low: bool = False
) -> float:
    """Return `value` if it is a number above `low` (or at it, if included) and below `high`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if low < number < high or (include_low and number == low):
        return number
    allowed = f"{'of at least' if include_low else 'above'} {low:g}"
    allowed += f" and below {high:g}" if high < np.inf else ""
    raise ValueError(f"{name} must be a number {allowed}; got {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Require `value` to be one of `choices`."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def generator(random_state: Seed, purpose: str) -> np.random.Generator:
    """Return a random generator. One integer gives an unrelated stream for each `purpose`.

    Otherwise a model seeded with 0 would pick, to test itself, the very cells that the user had
    already hidden with `default_rng(0)`.
    """
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    seed = check_count("random_state", random_state, 0)
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
