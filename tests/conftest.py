import os

# One thread a process, since the suite already runs one process a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"
_EM_USERS = "linear.em", "linear.bayesian_pca.ard", "mixture.full", "mixture.low_rank"
# Long tests that share nothing. They go out last, one by one, so that the workers end together.
_SPREAD = "test_defaults.py", "test_docs.py", "test_notebooks.py"


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    """Give a file to one worker, so that its fixtures and compiled loops are made only once."""
    for item in items:
        if item.path.name not in _SPREAD:
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}/{item.path.stem}"))


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(scope="session")
def real_data():
    """Return the path of a published data file, or skip the test if it is absent."""

    def locate(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"{name} is not available")
        return REAL_DATA / name

    return locate


@pytest.fixture(scope="session")
def compiled_loops():
    """Load the kernel's, so that a test of memory does not count Numba's own."""
    from ppca_tfp.linalg import small_systems as small

    ones = np.ones((1, 1, 8))
    small.packed_inverse(small.solve(ones, ones, compiled=True).root, compiled=True)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def em_gains(monkeypatch):
    """Collect what each plain step of EM gains. The history cannot show a fall; this can."""
    from ppca_tfp.inference.em import run_em

    gains = []

    def watched_run(step, *others, **options):
        taken = []

        def watched_step(parameters):
            objective, following = step(parameters)
            gains.extend(objective - before for before, end in taken[-2:] if end is parameters)
            taken.append((objective, following))
            return objective, following

        return run_em(watched_step, *others, **options)

    def without_leaps(step, start, controls, coordinates=None):
        """Leaps replace most plain steps, so first take some alone."""
        watched_run(step, start, replace(controls, max_iter=min(controls.max_iter, 15)))
        return watched_run(step, start, controls, coordinates)

    for user in _EM_USERS:
        monkeypatch.setattr(f"ppca_tfp.{user}.run_em", without_leaps)
    return gains
