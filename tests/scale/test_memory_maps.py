import tracemalloc

import numpy as np
import pytest

import ppca_tfp as pt
from tests.contract.cases import answers, assert_same_answers, fit, fitted, models, table_with_gaps

BY_BLOCKS = [
    "PCA",
    "PPCA",
    "FactorAnalysis",
    "BayesianPCA",
    "KMeans",
    "GaussianMixture",
    "MixturePPCA",
    "GTM",
]


ARGUMENTS = {"BayesianPCA": {"max_components": 3}, "GaussianMixture": {"covariance_type": "diag"}}


def mapped(data, folder):
    np.save(folder / "table.npy", data)
    return np.load(folder / "table.npy", mmap_mode="r")


@models()
def test_a_memory_map_gives_the_result_in_memory(name, tmp_path):
    """Those that read by blocks convert each from float32. The rest load the table whole."""
    data = table_with_gaps().astype(np.float32 if name in BY_BLOCKS else np.float64)
    on_disk, in_memory = (
        mapped(data, tmp_path),
        fit(name, data) if name in BY_BLOCKS else fitted(name),
    )
    assert_same_answers(answers(fit(name, on_disk), on_disk), answers(in_memory, data), 1e-6)


@pytest.mark.parametrize("name", BY_BLOCKS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_memory_map_is_never_copied(name, tmp_path, compiled_loops):
    data = pt.make_low_rank(60_000, 100, 2, random_state=0).data
    data[::1000, 0] = np.nan
    on_disk = mapped(data.astype(np.float32), tmp_path)
    arguments = ARGUMENTS.get(name, {}) | {"max_iter": 2}
    fit(name, on_disk[:300], **arguments)  # What it imports is not to be counted.
    tracemalloc.start()
    fit(name, on_disk, **arguments).score_samples(on_disk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2


def test_infinity_on_disk_is_named(tmp_path):
    data = np.ones((200_000, 2), np.float32)
    data[150_000, 1] = -np.inf
    with pytest.raises(ValueError, match="row 150000, column 1 holds infinity"):
        pt.PPCA(1).fit(mapped(data, tmp_path))
