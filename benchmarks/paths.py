"""Every public call of every model on four shapes of table, to find the slowest paths.

Name models as arguments to time only those, and to list every call rather than the worst.
"""

import copy
import pickle
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import cluster, decomposition, manifold, mixture
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import ppca_tfp as pt
from benchmarks.harness import hide, show
from ppca_tfp.base.registry import MODELS
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table

# Rows, columns and the share hidden.
SHAPES = {
    "small": (200, 8, 0.2),
    "tall": (20_000, 12, 0.2),
    "wide": (80, 600, 0.2),
    "90% gaps": (2000, 100, 0.9),
}
SIZES = {"n_components": 3, "max_components": 6, "n_clusters": 4, "grid": (10, 10), "n_nodes": 100}
# The calls that take a table and nothing more.
CALLS = (
    "transform", "posterior", "predict", "predict_proba", "predict_log_proba", "score_samples",
    "anomaly_score", "bic", "local_coordinates", "impute", "impute_std", "impute_interval",
    "project", "node_density", "reconstruction_error", "hits", "quantisation_error",
    "topographic_error",
)  # fmt: skip
# These take no gaps, so both sides get the complete table.
PEERS = {
    "PCA": decomposition.PCA,
    "PPCA": decomposition.PCA,
    "FactorAnalysis": decomposition.FactorAnalysis,
    "ICA": decomposition.FastICA,
    "KMeans": cluster.KMeans,
    "GaussianMixture": mixture.GaussianMixture,
    "KernelPCA": partial(decomposition.KernelPCA, kernel="rbf"),
    "Isomap": manifold.Isomap,
    "LLE": manifold.LocallyLinearEmbedding,
}
# These peers need minutes for the tall table; `benchmarks.nonlinear` gives them 10,000 rows.
QUADRATIC_PEERS = ("KernelPCA", "Isomap", "LLE")
MOST_LISTED = 10


def seconds(work, repeats=5):
    """The least of a few runs, or one run if it is slow."""
    times = []
    while len(times) < repeats and sum(times) < 0.1:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def speed_up(ours, theirs):
    times = []
    for work in ours, theirs:
        time.sleep(0.1)  # The last contestant's threads spin for a while.
        times.append(seconds(work))
    return times[1] / times[0]


def clustered(n_rows, n_columns, share):
    rng = np.random.default_rng(7)
    labels = rng.integers(4, size=n_rows)
    data = pt.make_low_rank(n_rows, n_columns, 3, random_state=7).data
    return hide(data + rng.normal(0, 2, (4, n_columns))[labels], share), labels


def forms(X):
    return {"array": X, "frame": pd.DataFrame(X).add_prefix("column ")}


def build(name, n_columns, sizes=SIZES):
    model = getattr(pt, name)()
    arguments = sizes | {"random_state": 0, "progress": False}
    if n_columns > 50:  # Full covariances do not suit many columns.
        arguments["covariance_type"] = "diagonal"
    return model.set_params(**{k: v for k, v in arguments.items() if k in model.get_params()})


def calls_of(model, X):
    """Return each call that the fitted model answers, ready to run on a table like `X`."""
    works = {call: partial(getattr(model, call), X) for call in CALLS if hasattr(model, call)}
    if hasattr(model, "sample"):
        works["sample"] = partial(model.sample, len(X))
    if hasattr(model, "sample_imputations"):
        works["sample_imputations"] = partial(model.sample_imputations, X, 1)
    if hasattr(model, "predict_cells"):
        rows = np.arange(len(X))
        works["predict_cells"] = partial(model.predict_cells, X, rows, rows % X.shape[1])
    if hasattr(model, "inverse_transform"):
        works["inverse_transform"] = partial(model.inverse_transform, model.transform(X))
    return works


def e_step(model, X):
    """One E-step of the model's own density, or of a PPCA of rank 3 if it has none."""
    if not (hasattr(model, "score_samples") and hasattr(model, "density_")):
        model = pt.PPCA(3, random_state=0).fit(X)
    table = Table(X)
    return seconds(partial(expected_statistics, model.density_.shifted(-table.mean), table))


def time_with_gaps(name, folder):
    """Return a row of fitting times, and a row for each call on each table."""
    fits, calls = {"model": name}, []
    for label, shape in SHAPES.items():
        X, labels = clustered(*shape)
        model, frame = build(name, shape[1]), forms(X)["frame"]
        sized = max(seconds(partial(model.fit, rows, labels)) for rows in (X, frame))
        fits[label] = f"{sized:.2g}"
        if "auto" in (getattr(pt, name)().get_params().get(size) for size in SIZES):
            automatic = build(name, shape[1], sizes={})
            fits[label] += f" ({seconds(partial(automatic.fit, X)):.2g})"
        unit, times = e_step(model, X), {}
        pickle.dumps(model)  # Calibrates it, once; `benchmarks.defaults` times that.
        for form, rows in forms(X).items():
            works = calls_of(model, rows)
            if hasattr(model, "partial_fit"):
                works["partial_fit"] = partial(copy.deepcopy(model).partial_fit, rows)
            works["save"] = partial(model.save, folder / name)
            works["load"] = partial(pt.load, folder / name)
            for call, work in works.items():
                times.setdefault(call, {})[f"{form} (s)"] = seconds(work)
        calls += [
            {"model": name, "call": call, "table": label}
            | each
            | {"E-steps": max(each.values()) / unit}
            for call, each in times.items()
        ]
        if label == "tall":
            call = next(getattr(model, c) for c in ("impute", *CALLS) if hasattr(model, c))
            latency = one_row_latency(call, X)
    return fits | latency, calls


def one_row_latency(call, X):
    row = X[np.isnan(X).any(axis=1)][:1]
    return {
        f"one row, {form} (ms)": 1e3 * seconds(partial(call, rows), 20)
        for form, rows in forms(row).items()
    }


def against_scikit_learn(name):
    """Return a row of speed-ups for each complete table: the lesser of an array's and a frame's."""
    results = []
    for label, (n_rows, n_columns, _) in list(SHAPES.items())[:3]:
        if label == "tall" and name in QUADRATIC_PEERS:
            continue
        X, ratios = clustered(n_rows, n_columns, 0)[0], {}
        ours = build(name, n_columns)
        if hasattr(ours, "n_clusters"):
            peer = PEERS[name](ours.n_clusters, random_state=0)
        else:
            peer = PEERS[name](n_components=ours.n_components)
        if getattr(ours, "covariance_type", "full") != "full":
            peer.set_params(covariance_type="diag")
        if hasattr(peer, "n_neighbors"):
            peer.set_params(n_neighbors=ours.fit(X).n_neighbors_)
        for rows in forms(X).values():
            ratio = speed_up(partial(ours.fit, rows), partial(peer.fit, rows))
            ratios.setdefault("fit", []).append(ratio)
            works = [calls_of(model, rows) for model in (ours, peer)]
            first = "predict" if "predict" in works[1] else "transform"
            for model, each in zip((ours, peer), works, strict=True):
                each["one row"] = partial(getattr(model, first), rows[:1])
            if name == "KernelPCA":  # The peer's pre-images would need a second, slower fit.
                del works[1]["inverse_transform"]
            for call in works[0].keys() & works[1].keys():
                ratios.setdefault(call, []).append(speed_up(works[0][call], works[1][call]))
        least = {call: min(each) for call, each in sorted(ratios.items())}
        results.append({"model": name, "table": label} | least)
    return results


def imputing_one_row():
    """Return the latency of each imputer on a row that it has not seen."""
    X, results = clustered(2001, 30, 0.2)[0], []
    for imputer in pt.PPCA(3), pt.Imputer(progress=False), KNNImputer(), IterativeImputer():
        imputer.fit(X[1:])
        call = getattr(imputer, "impute", imputer.transform)
        results.append({"imputer": type(imputer).__name__} | one_row_latency(call, X[:1]))
    return results


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        for name in names or MODELS:  # Load any compiled code before the clock starts.
            X, labels = clustered(*SHAPES["small"])
            for work in calls_of(build(name, X.shape[1]).fit(X, labels), X).values():
                work()
        results = [time_with_gaps(name, Path(folder)) for name in names or MODELS]
    show("Seconds to fit, and to impute or place one new row", [fits for fits, _ in results])
    calls = sorted((row for _, rows in results for row in rows), key=lambda row: -row["array (s)"])
    show("The slowest calls", calls if names else calls[:MOST_LISTED])
    ratios = np.percentile([row["E-steps"] for row in calls], [50, 90, 100])
    spread = dict(zip(["median", "90%", "most"], ratios, strict=True))
    show("All calls, in E-steps", [{"calls": len(calls)} | spread])
    peered = [
        row for name in names or MODELS if name in PEERS for row in against_scikit_learn(name)
    ]
    show("Complete tables: times quicker than scikit-learn", peered)
    if not names:
        show("One new row of 30 columns, after a fit to 2,000", imputing_one_row())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
