"""A progress bar for fits that turn out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Report = Callable[[float], None]

_QUIET_SECONDS = 2.0

_listener: ContextVar[Report | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Report) -> Iterator[None]:
    """Send the objective at each step of fits in this thread to `listener`, in place of a bar."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def progress_bar(label: str, progress: bool | None) -> Iterator[Report]:
    """Yield a function to call with the objective at each step.

    A bar appears at once if `progress` is true, and never if it is false. If it is None, one
    appears after two seconds, on a terminal or in a notebook.
    """
    if listener := _listener.get():
        yield listener
        return
    in_notebook = "ipykernel" in sys.modules
    is_watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    is_wanted = is_watched if progress is None else progress
    due = time.monotonic() + (0 if progress else _QUIET_SECONDS)
    bar: Any = None
    steps = 0

    def report(objective: float) -> None:
        nonlocal bar, steps
        steps += 1
        if bar is None and is_wanted and time.monotonic() >= due:
            from tqdm import tqdm

            # A notebook shows stderr in red, as if something had gone wrong.
            stream = sys.stdout if in_notebook else sys.stderr
            bar = tqdm(desc=label, initial=steps - 1, unit=" steps", leave=False, file=stream)
        if bar is not None:
            bar.set_postfix_str(f"objective {objective:.5f}", refresh=False)
            bar.update()

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
