"""Sparse tables, memory maps, Dask, and how cost grows with size. Memory figures need Linux."""

import resource
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import ppca_tfp as pt
from benchmarks.harness import capped, hide, peak_bytes, processor_timed, show, timed
from benchmarks.mixtures import clustered
from ppca_tfp.base.progress import listening

RANK = 10
LINEAR = {"PPCA": "n_components", "FactorAnalysis": "n_components", "BayesianPCA": "max_components"}


def ratings(n_rows, n_columns, share=0.01):
    """Return a sparse table of rank 10 with noise 0.5, and 100,000 other cells to predict."""
    rng = np.random.default_rng(0)
    latent, loadings = rng.normal(size=(RANK, n_rows)), rng.normal(size=(RANK, n_columns))
    places = rng.choice(n_rows * n_columns, int(share * n_rows * n_columns) + 100_000, False)
    rows, columns = (part.astype(np.int32) for part in np.divmod(places, n_columns))
    values = rng.normal(0, 0.5, len(rows))
    for z, w in zip(latent, loadings, strict=True):
        values += z[rows] * w[columns]
    known, unknown = slice(100_000, None), slice(100_000)
    matrix = sparse.csr_array((values[known], (rows[known], columns[known])), (n_rows, n_columns))
    return matrix, (rows[unknown], columns[unknown], values[unknown])


def fit_sparse(name, shape):
    matrix, (rows, columns, truth) = ratings(*shape)
    started = time.perf_counter()
    if name == "vbpca-py":
        from vbpca_py import VBPCA

        model = VBPCA(RANK, random_state=0).fit(sparse.csr_matrix(matrix))
        seconds = time.perf_counter() - started
        mean = np.einsum("mc,cm->c", model.components_[:, columns], model.scores_[rows])
        mean += np.ravel(model.mean_)[columns]
    else:
        cells = pt.observed(matrix)
        model = getattr(pt, name)(**{LINEAR[name]: RANK}, random_state=0, progress=False).fit(cells)
        seconds = time.perf_counter() - started
        mean = model.predict_cells(cells, rows, columns)[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"seconds": seconds, "RMSE": np.std(mean - truth), "process peak (GB)": peak}


def mostly_missing():
    rows = []
    # vbpca-py refuses tables of more than about 83 million cells, observed or not.
    for shape, names in [((16_000, 5000), [*LINEAR, "vbpca-py"]), ((100_000, 10_000), [*LINEAR])]:
        for name in names:
            result = capped(fit_sparse, name, shape, seconds=55) or {"seconds": "over 50"}
            rows.append({"table": "{:,} x {:,}".format(*shape), "model": name} | result)
    show("1% of the cells observed, M = 10, noise 0.5", rows)


def fit_under_a_cap(path, name, arguments):
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    started = time.perf_counter()
    model = getattr(pt, name)(**arguments, random_state=0, progress=False)
    model.fit(np.load(path, mmap_mode="r"))
    return {"model": name, "seconds": time.perf_counter() - started, "steps": model.n_iter_}


def larger_than_memory():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.npy")
        table = np.lib.format.open_memmap(path, "w+", np.float64, (5_000_000, 100))
        part = hide(pt.make_low_rank(100_000, 100, 5, random_state=0).data, 0.3)
        table.reshape(50, *part.shape)[:] = part
        del table
        cases = [("PPCA", {"n_components": 5}), ("BayesianPCA", {"max_components": 5})]
        rows = [capped(fit_under_a_cap, path, *case, seconds=600) for case in cases]
    show("A 4 GB memory map with 30% hidden, in a process limited to 1 GB", rows)


def cluster():
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    X = hide(pt.make_low_rank(2_000_000, 30, 5, random_state=0).data, 0.3)
    models = [pt.PPCA(5), pt.FactorAnalysis(5), pt.MixturePPCA(3, n_components=2, max_iter=5)]
    models = [model.set_params(random_state=0, progress=False) for model in models]
    local = [timed(partial(model.fit, X), 3)[0] for model in models]
    with (
        LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers),
    ):
        lazy = da.from_array(X, chunks=(250_000, -1)).persist()
        wait(lazy)
        pt.PPCA(1).fit(lazy[:500_000:100])  # The workers import the library.
        remote = [timed(partial(model.fit, lazy), 3)[0] for model in models]
    rows = [
        {"model": type(model).__name__, "in memory (s)": ours, "cluster over it": theirs / ours}
        for model, ours, theirs in zip(models, local, remote, strict=True)
    ]
    show("2,000,000 x 30 with 30% hidden, on a local Dask cluster", rows)


def cost(model, shape):
    """Return the seconds of one iteration, and the peak bytes of a fit."""
    X = hide(pt.make_low_rank(*shape, 8, random_state=0).data, 0.3)
    model.set_params(max_iter=5, tol=0, random_state=0)
    ticks = []
    with listening(lambda _: ticks.append(time.perf_counter())):
        model.fit(X)
    return np.median(np.diff(ticks)[-3:]), peak_bytes(partial(model.fit, X))


def growth():
    rows = []
    for model in [
        pt.PPCA(5, init="random"),
        pt.FactorAnalysis(5),
        pt.BayesianPCA(5),
        pt.MixturePPCA(4, n_components=3, n_init=1),
        pt.GTM(grid=(10, 10)),
    ]:
        base = np.array(cost(model, (30_000, 50)))
        row = {"model": type(model).__name__}
        for label, shape in ("rows", (300_000, 50)), ("columns", (30_000, 500)):
            row[f"10x {label}: time"], row[f"10x {label}: memory"] = cost(model, shape) / base
        rows.append(row)
    show("Growth from 30,000 x 50 with 30% hidden: one iteration's time, and peak memory", rows)


def fit_long(name, kind, n_rows):
    rows = (
        clustered(n_rows + 20_000, 20, 5, 3, 1.0)
        if kind == "clusters"
        else (pt.make_low_rank(n_rows + 20_000, 20, 5, random_state=0).data)
    )
    X, model = hide(rows, 0.2), getattr(pt, name)(random_state=0, progress=False)
    with threadpool_limits(1):
        seconds, _ = processor_timed(partial(model.fit, X[:n_rows]))
        filling, _ = processor_timed(partial(model.impute, X[:n_rows]))
    unseen = X[n_rows:]
    misses = (model.impute(unseen) - rows[n_rows:])[np.isnan(unseen)]
    quality = {
        "nats a new row": f"{model.score(unseen):.3f}" if hasattr(model, "score") else "",
        "RMSE": f"{np.sqrt(np.mean(misses**2)):.4f}",
    }
    return {"model": name, "table": kind, "fit (s)": seconds, "fill (s)": filling} | quality


def million_rows(n_rows=10**6):
    rows = [
        fit_long(name, kind, n_rows)
        for name in ("Imputer", "MixturePPCA", "GTM")
        for kind in ("rank 5", "clusters")
    ]
    show(f"Default fits to {n_rows:,} x 20 with 20% hidden, on one thread", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in mostly_missing, larger_than_memory, cluster, growth, million_rows:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
