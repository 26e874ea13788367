"""A `cached_property` that is safe beside threads and forks on every supported Python."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """As in Python 3.12, which dropped a lock that all instances of a class shared.

    A child that was forked while another thread held that lock would wait on it for ever.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
