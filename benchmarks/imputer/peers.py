"""Other imputers. Each takes standardised columns, and yields (filled, predictive std or None)."""

import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

Attempts = Iterator[tuple[np.ndarray, np.ndarray | None]]


class OutOfTime(BaseException):
    """Not an Exception, so that no peer's own handler swallows it."""


def mean(data: np.ndarray) -> Attempts:
    yield np.nan_to_num(data), None


def knn(data: np.ndarray) -> Attempts:
    yield KNNImputer().fit_transform(data), None


def iterative(data: np.ndarray) -> Attempts:
    yield IterativeImputer(random_state=0).fit_transform(data), None


def forest(data: np.ndarray, n_jobs: int = 1) -> Attempts:
    trees = ExtraTreesRegressor(
        50, max_features=0.33, min_samples_leaf=2, n_jobs=n_jobs, random_state=0
    )
    yield IterativeImputer(trees, max_iter=5, random_state=0).fit_transform(data), None


def mice(data: np.ndarray) -> Attempts:
    """miceforest without mean matching, which would add noise to its point predictions."""
    import miceforest

    frame = pd.DataFrame(data).add_prefix("x")
    kernel = miceforest.ImputationKernel(frame, mean_match_candidates=0, random_state=0)
    kernel.mice(3, num_threads=1)
    yield kernel.complete_data().to_numpy(), None


def vbpca(data: np.ndarray) -> Attempts:
    from vbpca_py import VBPCA

    model = VBPCA(min(20, min(data.shape) - 1), random_state=0, num_cpu=1, verbose=0).fit(data)
    yield model.reconstruction_, np.sqrt(model.predictive_variance_)


def pyppca(data: np.ndarray) -> Attempts:
    """One attempt for each rank. The best on the hidden cells counts, which flatters it."""
    from pyppca import ppca

    for rank in (2, 5, 10, 20, 50):
        if rank < min(data.shape):
            np.random.seed(0)  # noqa: NPY002
            with suppress(np.linalg.LinAlgError):
                yield ppca(data.copy(), rank, False)[-1], None


PEERS = {peer.__name__: peer for peer in (mean, knn, iterative, forest, mice, vbpca, pyppca)}


def forest_seconds(data: np.ndarray) -> float:
    """Time missForest on every core."""
    standardised = (data - np.nanmean(data, axis=0)) / np.nanstd(data, axis=0)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        next(forest(standardised, n_jobs=-1))
    return time.perf_counter() - started


def attempts(
    peer: Callable[[np.ndarray], Attempts], data: np.ndarray, scale: np.ndarray, seconds: float
) -> Attempts:
    """Yield, in the data's own units, what a peer finishes within `seconds` of processor time."""
    centre, finished = np.nanmean(data, axis=0), []
    with suppress(OutOfTime), _processor_limit(seconds), warnings.catch_warnings(action="ignore"):
        for attempt in peer((data - centre) / scale):
            finished.append(attempt)
    for filled, std in finished:
        yield filled * scale + centre, None if std is None else std * scale


@contextmanager
def _processor_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
