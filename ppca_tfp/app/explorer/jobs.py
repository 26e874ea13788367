"""Slow work on a thread, so that the page keeps answering, with progress and a way to stop."""

import logging
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

from ppca_tfp.base.progress import listening

_SECONDS_BETWEEN_REPORTS = 0.2

# Python's warning filters belong to the process, so only one job at a time can collect them.
_one_job = threading.Lock()

_log = logging.getLogger(__name__)


class _Stopped(BaseException):
    """Unwinds a fit from inside its progress report, as Ctrl-C would."""


class Job(threading.Thread):
    """Runs `work`, and then `finish(result, notes)` or `fail(message)`, unless it was stopped.

    `notes` are the warnings that the work gave. Meanwhile `report` gets lines of progress.
    """

    def __init__(
        self,
        work: Callable[[], Any],
        report: Callable[[str], None],
        finish: Callable[[Any, list[str]], None],
        fail: Callable[[str], None],
    ) -> None:
        super().__init__(daemon=True)
        self._work, self._report, self._finish, self._fail = work, report, finish, fail
        self._is_cancelled = False
        self._steps, self._due = 0, 0.0

    def stop(self) -> None:
        """End the work at its next step, and drop its result."""
        self._is_cancelled = True

    def run(self) -> None:
        """Do the work."""
        try:
            with _one_job, warnings.catch_warnings(record=True) as caught, listening(self._step):
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", UserWarning)
                self._unwind_if_stopped()
                result = self._work()
        except _Stopped:
            return
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            self._fail(str(error) or type(error).__name__)
        except Exception as error:
            _log.exception("A job of the explorer failed.")
            self._fail(f"Unexpected {type(error).__name__}: {error}")
        else:
            if not self._is_cancelled:
                self._finish(result, list(dict.fromkeys(str(note.message) for note in caught)))

    def _unwind_if_stopped(self) -> None:
        if self._is_cancelled:
            raise _Stopped

    def _step(self, objective: float) -> None:
        self._unwind_if_stopped()
        self._steps += 1
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            self._report(f"step {self._steps:,}, objective {objective:.5g}")
