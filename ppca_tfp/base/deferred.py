"""Work that is put off until its result is needed."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Deferred(Generic[Result]):
    """Holds `work`, and whatever that refers to, until it has been done.

    Pickling or saving does the work and keeps only the result. Threads that ask at once may each
    do it, so it must give the same result every time.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work = work

    def result(self) -> Result:
        """Do the work, if that has not been done."""
        result = self._work()
        self._work = lambda: result
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_it_is, (self.result(),)


def _as_it_is(result: Result) -> Result:
    return result
