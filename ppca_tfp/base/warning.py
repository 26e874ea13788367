"""Warnings that point at the user's own line, however deep in a fit they arise."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LIBRARIES = ("ppca_tfp", "sklearn", "contextlib")
_is_silenced = ContextVar("is_silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's warnings about a fit that the user did not ask for."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, naming the first caller outside this library and scikit-learn's wrappers."""
    if _is_silenced.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
