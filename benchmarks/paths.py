"""Every public call of every model on four shapes of table, to find the slowest paths.

Name models as arguments to time only those, and to list every call rather than the worst.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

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
SIZES = {
    "n_components": 3,
    "max_components": 6,
    "n_clusters": 4,
    "grid": (10, 10),
    "n_nodes": 100,
    "random_state": 0,
    "progress": False,
}
CALLS = (
    "transform", "posterior", "predict", "predict_proba", "score_samples", "anomaly_score",
    "impute", "impute_std", "impute_interval", "sample_imputations",
)  # fmt: skip
MOST_LISTED = 12


def seconds(work, repeats=3):
    """The least of a few runs, or one run if it is slow."""
    times = []
    while len(times) < repeats and sum(times) < 0.1:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def clustered(n_rows, n_columns, share):
    rng = np.random.default_rng(7)
    labels = rng.integers(4, size=n_rows)
    data = pt.make_low_rank(n_rows, n_columns, 3, random_state=7).data
    return hide(data + rng.normal(0, 2, (4, n_columns))[labels], share), labels


def e_step(model, X):
    """One E-step of the model's own density, or of a PPCA of rank 3 if it has none."""
    density = getattr(model, "density_", None)
    if not hasattr(model, "score_samples") or density is None:
        density = pt.PPCA(3, random_state=0).fit(X).density_
    table = Table(X)
    return seconds(partial(expected_statistics, density.shifted(-table.mean), table))


def time_model(name):
    summary, calls = {"model": name}, []
    model = getattr(pt, name)()
    model.set_params(**{key: size for key, size in SIZES.items() if key in model.get_params()})
    for label, shape in SHAPES.items():
        X, labels = clustered(*shape)
        frame = pd.DataFrame(X).add_prefix("column ")
        if name == "GaussianMixture":  # Full covariances do not suit many columns.
            model.set_params(covariance_type="full" if shape[1] < 50 else "diagonal")
        summary[label] = seconds(partial(model.fit, frame, labels), 2)
        unit = e_step(model, X)
        works = {c: getattr(model, c) for c in CALLS if hasattr(model, c)}
        if "sample_imputations" in works:
            works["sample_imputations"] = partial(model.sample_imputations, n_draws=1)
            works["sample"] = lambda rows: model.sample(len(rows))
        for call, work in works.items():
            array, framed = (seconds(partial(work, rows)) for rows in (X, frame))
            row = {
                "model": name,
                "call": call,
                "table": label,
                "array (s)": array,
                "frame (s)": framed,
            }
            calls.append(row | {"E-steps": max(array, framed) / unit})
        if label == "tall":
            call = works.get("impute") or next(iter(works.values()))
            one_row = frame[frame.isna().any(axis=1)][:1]
            latency = [
                1e3 * seconds(partial(call, row), 9) for row in (one_row.to_numpy(), one_row)
            ]
    return summary | {"one row (ms)": latency[0], "as a frame (ms)": latency[1]}, calls


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = [time_model(name) for name in sys.argv[1:] or MODELS]
    show("Seconds to fit, and to impute (or else place) one new row", [fits for fits, _ in results])
    calls = sorted((row for _, rows in results for row in rows), key=lambda row: -row["array (s)"])
    show("The slowest calls", calls if sys.argv[1:] else calls[:MOST_LISTED])
    ratios = [row["E-steps"] for row in calls]
    quartiles = dict(
        zip(["median", "90%", "most"], np.percentile(ratios, [50, 90, 100]), strict=True)
    )
    show("All calls, in E-steps", [{"calls": len(calls)} | quartiles])
