"""Student's t noise against gross cells: fills, intervals, marks and time."""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import adjusted_rand_score

import ppca_tfp as pt
from benchmarks.harness import hide, real_table, show

ROBUST = {"likelihood": "student_t", "random_state": 0}
MOST_ROWS = 500


def spoiled(truth, share, rng):
    """Move a share of the cells by 10 standard deviations, then hide a fifth. Say which moved."""
    shifts = (rng.random(truth.shape) < share) * rng.choice([-10, 10], truth.shape)
    table = hide(truth + shifts * np.nanstd(truth, axis=0), 0.2)
    return table, (shifts != 0) & ~np.isnan(table)


def clipped(table):
    """Make a gap of each cell that is over 4 robust deviations from its column's median."""
    offsets = np.abs(table - np.nanmedian(table, axis=0))
    return np.where(offsets > 4 * 1.4826 * np.nanmedian(offsets, axis=0), np.nan, table)


def simulated(n_rows, n_columns, rank, rng, n_clusters=1, degrees=None):
    labels, shape = rng.integers(n_clusters, size=n_rows), (n_rows, n_columns)
    loadings = rng.normal(size=(n_clusters, n_columns, rank))[labels]
    signal = np.einsum("ndm,nm->nd", loadings, rng.normal(size=(n_rows, rank)))
    noise = rng.standard_t(degrees, shape) if degrees else rng.normal(size=shape)
    return 3 * rng.normal(size=(n_clusters, n_columns))[labels] + signal + 0.3 * noise, labels


def tables():
    rng = np.random.default_rng(1)
    named = {"simulated": simulated(500, 20, 3, rng)[0]}
    named |= {"wine": load_wine().data, "breast cancer": load_breast_cancer().data}
    for name in "oil_flow", "metabolite_complete", "bfi", "splus", "mice_protein":
        if (table := real_table(name)) is not None:
            named[name] = table[rng.permutation(len(table))[:MOST_ROWS]]
    return {name: (T - np.nanmean(T, 0)) / np.nanstd(T, 0) for name, T in named.items()}


def fills(name, truth, share):
    table, is_bad = spoiled(truth, share, np.random.default_rng(2))
    scored = np.isnan(table) & ~np.isnan(truth)

    def error(given, model=None):
        model = model or pt.BayesianPCA(random_state=0).fit(given)
        return float(np.sqrt(np.mean((model.impute(given) - truth)[scored] ** 2)))

    robust = pt.BayesianPCA(**ROBUST).fit(table)
    (low, high), marks = robust.impute_interval(table), robust.outlier_cells(table)
    row = {"table": name, "student_t": error(table, robust), "Gaussian": error(table)}
    row["4-MAD clip"] = error(clipped(table))
    if share:
        row |= {"told": error(np.where(is_bad, np.nan, table)), "found": marks[is_bad].mean()}
    return row | {
        "others marked": marks[~is_bad & ~np.isnan(table)].mean(),
        "90% cover": ((low < truth) & (truth < high))[scored].mean(),
        "ν": robust.degrees_of_freedom_,
    }


def degrees_of_freedom(degrees):
    truth = simulated(1000, 20, 3, np.random.default_rng(1), degrees=degrees)[0]
    table = hide(truth, 0.2)
    model = pt.PPCA(**ROBUST).fit(table)
    low, high = model.impute_interval(table)
    cover = ((low < truth) & (truth < high))[np.isnan(table)].mean()
    found = {"ν found": model.degrees_of_freedom_, "rank (3)": model.n_components_}
    return {"ν": degrees or "Gaussian", **found, "90% cover": cover}


def cost(name, model, shape):
    rng = np.random.default_rng(1)
    truth, labels = simulated(*shape[:3], rng, *shape[3:])
    table, is_bad = spoiled(truth, 0.03, rng)
    seconds = []
    for given, options in (np.where(is_bad, np.nan, table), {"random_state": 0}), (table, ROBUST):
        model(**options).fit(given[:100])  # Loads the compiled loops.
        started = time.process_time()
        fitted = model(**options).fit(given)
        seconds.append(time.process_time() - started)
    row = {"model": name, "table": "{:,} x {}".format(*shape), "CPU seconds": seconds[1]}
    row["times Gaussian"] = seconds[1] / seconds[0]
    if labels.any():
        row["Rand index"] = adjusted_rand_score(labels, fitted.predict(table))
    return row


def main():
    warnings.simplefilter("ignore")
    named = tables()
    for share, title in (0.03, "3% of cells off by 10 sds"), (0, "no cell spoiled"):
        rows = [fills(name, truth, share) for name, truth in named.items()]
        show(f"BayesianPCA's fills, {title}: RMSE in sds", rows)
    show("Degrees of freedom", [degrees_of_freedom(nu) for nu in (2, 4, 8, None)])
    fits = [
        ("PPCA(3)", partial(pt.PPCA, 3), (500, 20, 3)),
        ("PPCA(5)", partial(pt.PPCA, 5), (10_000, 50, 5)),
        ("BayesianPCA()", pt.BayesianPCA, (500, 20, 3)),
        ("BayesianPCA()", pt.BayesianPCA, (10_000, 50, 5)),
        ("FactorAnalysis(5)", partial(pt.FactorAnalysis, 5), (10_000, 50, 5)),
        ("MixturePPCA()", pt.MixturePPCA, (2000, 10, 2, 3)),
        ("GaussianMixture(3)", partial(pt.GaussianMixture, 3), (2000, 10, 2, 3)),
        ("GaussianMixture()", pt.GaussianMixture, (2000, 10, 2, 3)),
        ("GaussianMixture(3)", partial(pt.GaussianMixture, 3), (5000, 30, 2, 3)),
    ]
    show(
        "A fit's cost, against a Gaussian fit with gaps for the bad cells", [cost(*f) for f in fits]
    )


if __name__ == "__main__":
    main()
