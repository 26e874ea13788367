"""What the command does to start quickly. It owns its process, so the library does none of this."""

import atexit
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

# Most commands import these, often through SciPy or scikit-learn, and never use them. That would
# take 0.7 s. The gain is lost on a module that says `from scipy.stats import ...` at its top.
_SELDOM_USED = "numpy.f2py", "numpy.testing", "scipy.cluster", "scipy.spatial", "scipy.stats"
_OBJECTS_A_COLLECTION = 100_000

_lock = threading.Lock()


@contextmanager
def rare_collections() -> Iterator[None]:
    """Keep the garbage collector from walking the many objects that imports make, even on exit."""
    earlier = gc.get_threshold()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*earlier)


def defer_imports() -> None:
    """Let the seldom used modules be imported by name, and load each when it is first used."""
    for name in _SELDOM_USED:
        parent, _, child = name.rpartition(".")
        package = import_module(parent)
        if name not in sys.modules:
            sys.modules[name] = vars(package)[child] = _Deferred(name)


class _Deferred(ModuleType):
    """Stands for a module. Unlike `importlib.util.LazyLoader`'s, it survives an `import`."""

    def __getattr__(self, attribute: str) -> Any:
        # `inspect` and `warnings` look for these in every module that is loaded.
        if attribute in ("__file__", "__warningregistry__"):
            raise AttributeError(attribute)
        with _lock:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), attribute)
