"""Warnings that point at the user's own line, however deep in a fit they arise."""

import inspect
import warnings

_LIBRARIES = ("ppca_tfp", "sklearn", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, naming the first caller outside this library and scikit-learn's wrappers."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
