"""Kernel PCA, MDS, Isomap, LLE and the autoencoder, against scikit-learn."""

import resource
import time
import warnings

import numpy as np
from sklearn import datasets, decomposition, manifold

import ppca_tfp as pt
from benchmarks import harness

METHODS = ("KernelPCA", "MDS", "Isomap", "LLE")
SMALL, LARGE, HUGE = (100, 1000), 10_000, 100_000
BOUNDING_ROWS, JUDGED_ROWS, GAPPY_ROWS, MNIST_TRAINING_ROWS = 2000, 1500, 600, 4000
# A capped peer's process also has to start and to receive the table.
PEER_SECONDS, START_SECONDS = 40, 10


def roll(n_rows):
    return datasets.make_swiss_roll(n_rows, noise=0.1, random_state=0)[0]


def ours(method, data):
    return getattr(pt, method)(random_state=0).fit_transform(data)


def theirs(method, data):
    """scikit-learn's model with the same settings as our defaults."""
    return {
        "KernelPCA": decomposition.KernelPCA(2, kernel="rbf", gamma=1 / data.var(axis=0).sum()),
        "MDS": manifold.ClassicalMDS(2),
        "Isomap": manifold.Isomap(n_neighbors=12),
        "LLE": manifold.LocallyLinearEmbedding(n_neighbors=12, random_state=0),
    }[method].fit_transform(data)


def time_theirs(method, data):
    theirs(method, data[: SMALL[0]])  # A new process has modules to import.
    return harness.timed(lambda: theirs(method, data), 0.01)


def trust(data, embedding):
    """Trustworthiness needs N x N memory, so a large table is judged on a fixed sample."""
    rows = np.random.default_rng(0).permutation(len(data))[:JUDGED_ROWS]
    return f"{manifold.trustworthiness(data[rows], embedding[rows], n_neighbors=10):.3f}"


def small_tables():
    for method in METHODS:  # First calls import modules, which takes longer than these fits.
        ours(method, roll(SMALL[0]))
        theirs(method, roll(SMALL[0]))
    for n_rows in SMALL:
        for name, data in ("swiss roll", roll(n_rows)), ("digits", datasets.load_digits().data):
            for method in METHODS:
                (seconds, got), (peer_seconds, wanted) = (
                    harness.timed(lambda f=embed, m=method, x=data[:n_rows]: f(m, x), 0.1)
                    for embed in (ours, theirs)
                )
                gap = np.abs(got * np.sign((got * wanted).sum(axis=0)) - wanted).max()
                yield {
                    "table": f"{name}, {n_rows} rows",
                    "method": method,
                    "times quicker": peer_seconds / seconds,
                    "largest difference": float(gap / np.abs(wanted).max()),
                }


def large_table():
    data = harness.real_table("splus")
    data = roll(LARGE) if data is None else data[:LARGE]
    for method in METHODS:
        seconds, got = harness.timed(lambda m=method: ours(m, data), 0.5)
        row = {"method": method, "seconds": seconds, "trustworthiness": trust(data, got)}
        if method == "MDS":
            # ClassicalMDS finds all N eigenvectors, which takes minutes. On fewer rows it gives a
            # bound on the time, and its answer for a table is that table's PCA.
            ratio = f"over {time_theirs(method, data[:BOUNDING_ROWS])[0] / seconds:.0f}"
            exact = trust(data, pt.PCA(2).fit_transform(data))
        elif peer := harness.capped(
            time_theirs, method, data, seconds=PEER_SECONDS + START_SECONDS
        ):
            ratio, exact = peer[0] / seconds, trust(data, peer[1])
        else:
            ratio, exact = f"over {PEER_SECONDS / seconds:.0f}", "peer timed out"
        yield row | {"times quicker": ratio, "exact": exact}


def huge_table(method, n_rows):
    data, started = roll(n_rows), time.perf_counter()
    embedding = ours(method, data)
    seconds = time.perf_counter() - started
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row = {"method": method, "seconds": seconds, "peak GB of the process": gigabytes}
    return row | {"trustworthiness": trust(data, embedding)}


def gaps():
    tables = {"swiss roll": roll(2000)}
    for name in "oil_flow", "splus", "metabolite_complete":
        if (data := harness.real_table(name)) is not None:
            tables[name] = np.random.default_rng(1).permutation(data)[:GAPPY_ROWS]
    for name, data in tables.items():
        gappy = harness.hide(data, 0.2)
        filled = np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy)
        for method in METHODS:
            yield {
                "table": name,
                "method": method,
                "ours": trust(data, ours(method, gappy)),
                "mean filling, scikit-learn": trust(data, theirs(method, filled)),
                "nothing hidden": trust(data, ours(method, data)),
            }


def autoencoder():
    if (data := harness.real_table("mnist_5k")) is None:
        return
    old, new = np.split(np.random.default_rng(0).permutation(data) / 255, [MNIST_TRAINING_ROWS])
    for rank in 2, 8:
        models = pt.Autoencoder(rank, random_state=0).fit(old), decomposition.PCA(rank).fit(old)
        deep, linear = (np.mean((m.inverse_transform(m.transform(new)) - new) ** 2) for m in models)
        yield {
            "M": rank,
            "autoencoder": deep,
            "PCA": linear,
            "lower by": f"{1 - deep / linear:.0%}",
        }


def main():
    warnings.filterwarnings("ignore", ".*(neighbour graph|connected components)")
    # First, since a new process inherits the peak memory of the one that starts it.
    huge = [
        harness.capped(huge_table, method, HUGE, seconds=90)
        or {"method": method, "seconds": "timed out"}
        for method in METHODS
    ]
    harness.show(f"Embedding a swiss roll of {HUGE:,} rows", huge)
    harness.show("Embedding small tables, against scikit-learn", list(small_tables()))
    harness.show(f"Embedding {LARGE:,} rows, against scikit-learn", list(large_table()))
    harness.show("Trustworthiness with 20% of the cells hidden", list(gaps()))
    harness.show("Held-out squared error on MNIST", list(autoencoder()))


if __name__ == "__main__":
    main()
