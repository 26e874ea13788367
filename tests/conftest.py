import os

# One thread a process, since the suite already runs one process a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import sys
from pathlib import Path

import numpy as np
import pytest

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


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


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
