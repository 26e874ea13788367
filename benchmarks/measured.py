"""Error bars against pyGMMis, and what limits and errors cost beside a Gaussian fit."""

import warnings
from functools import partial

import numpy as np
from scipy import special, stats
from sklearn.datasets import load_breast_cancer, load_wine

import ppca_tfp as pt
from benchmarks.harness import real_table, show, timed

MODELS = ["PPCA", "BayesianPCA", "FactorAnalysis", "GaussianMixture", "MixturePPCA", "GTM", "PPS"]


def clusters(n_rows, n_columns, n_clusters, rng):
    labels = rng.integers(n_clusters, size=n_rows)
    loadings = 0.5 * rng.normal(size=(n_clusters, 3, n_columns))
    signal = np.einsum("nm,nmd->nd", rng.normal(size=(n_rows, 3)), loadings[labels])
    centres = 1.5 * rng.normal(size=(n_clusters, n_columns))
    return centres[labels] + signal + 0.3 * rng.normal(size=signal.shape)


def with_errors(truth, rng):
    errors = truth.std(axis=0) * rng.uniform(0.15, 0.7, truth.shape) ** 2
    return truth + errors * rng.normal(size=truth.shape), errors


def held_out(parameters, values, errors):
    """Score both contestants by the same dense formula, in nats a row."""
    logs = []
    for weight, mean, covariance in zip(*parameters, strict=True):
        roots = np.linalg.cholesky(covariance + errors[:, None] ** 2 * np.eye(len(mean)))
        white = np.linalg.solve(roots, (values - mean)[..., None])[..., 0]
        volume = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        logs.append(np.log(weight) + stats.norm.logpdf(white).sum(axis=1) - volume)
    return float(special.logsumexp(logs, axis=0).mean())


def by_pygmmis(values, errors, n_clusters):
    import pygmmis

    mixture = pygmmis.GMM(K=n_clusters, D=values.shape[1])
    covariances = errors[:, None] ** 2 * np.eye(values.shape[1])
    np.random.seed(0)  # noqa: NPY002
    pygmmis.fit(mixture, values, covariances, init_method="kmeans", rng=np.random.RandomState(0))
    return mixture.amp, mixture.mean, mixture.covar


def by_us(values, errors, n_clusters):
    model = pt.GaussianMixture(n_clusters, random_state=0).fit(pt.measured(values, errors=errors))
    return model.weights_, model.means_, model.covariances_


def error_bars():
    rng, rows = np.random.default_rng(0), []
    tables = {
        "simulated": (clusters(4000, 5, 4, rng), 4),
        "simulated, larger": (clusters(40_000, 10, 8, rng), 8),
        "oil flow": (real_table("oil_flow"), 3),
        "S-PLUS": (real_table("splus"), 6),
    }
    for name, (truth, n_clusters) in tables.items():
        if truth is None:
            continue
        values, errors = with_errors(rng.permutation(truth[:, :12]), rng)
        row = {"table": name, "fitted": f"{len(values[::2]):,} x {values.shape[1]}, K={n_clusters}"}
        for who, fit in ("ours", by_us), ("pyGMMis", by_pygmmis):
            row[f"{who} s"], found = timed(partial(fit, values[::2], errors[::2], n_clusters))
            row[f"{who} score"] = f"{held_out(found, values[1::2], errors[1::2]):.3f}"
        rows.append(row | {"speed-up": row["pyGMMis s"] / row["ours s"]})
    show("GaussianMixture with errors, against pyGMMis", rows)


def coverage():
    rng, rows = np.random.default_rng(2), []
    tables = {
        "Gaussian": clusters(500, 12, 1, rng),
        "log wine": np.log(load_wine().data),
        "log breast cancer": np.log(load_breast_cancer().data + 1e-3),
        **{name: real_table(name) for name in ("oil_flow", "metabolite_complete", "splus")},
    }
    for name, table in tables.items():
        if table is None:
            continue
        truth = stats.zscore(table[:: max(len(table) // 500, 1)])
        limits = np.quantile(truth, 0.2, axis=0)
        gaps, row = truth < limits, {"table": name}
        cells = pt.measured(np.where(gaps, np.nan, truth), below=limits)
        row["the limit"] = float(np.sqrt(np.mean((limits - truth)[gaps] ** 2)))
        for model in "BayesianPCA", "GaussianMixture", "GTM":
            fitted = getattr(pt, model)(random_state=0).fit(cells)
            low, high = fitted.impute_interval(cells)
            error = np.sqrt(np.mean((fitted.impute(cells) - truth)[gaps] ** 2))
            row[model] = f"{error:.3f} ({((low <= truth) & (truth <= high))[gaps].mean():.0%})"
        rows.append(row)
    show("Lowest fifth hidden: RMSE in standard deviations, and coverage of 90% intervals", rows)


def costs():
    rng, rows = np.random.default_rng(1), []
    tables = {"simulated": clusters(3000, 20, 3, rng), "oil flow": real_table("oil_flow")}
    for name, truth in tables.items():
        if truth is None:
            continue
        limits, gaps = np.quantile(truth, 0.2, axis=0), rng.random(truth.shape) < 0.2
        values, errors = with_errors(truth, rng)
        forms = {
            "limits": pt.measured(np.where(truth < limits, np.nan, truth), below=limits),
            "errors": pt.measured(np.where(gaps, np.nan, values), errors=errors),
        }
        for model in MODELS:
            fit = getattr(pt, model)(random_state=0).fit
            plain = timed(partial(fit, np.where(gaps, np.nan, truth)), 0.5)[0]
            ratios = {form: timed(partial(fit, X), 0.5)[0] / plain for form, X in forms.items()}
            rows.append({"table": name, "model": model, "plain s": plain} | ratios)
    show("Time of a default fit, as a multiple of one with random gaps", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    small = pt.hide_below_limit(clusters(200, 4, 2, np.random.default_rng(0)), 0.2)
    for warm in pt.PPCA(2), pt.GaussianMixture(2), pt.PPS():
        warm.fit(small).fit(pt.measured(small, np.nanmin(small, axis=0), errors=0.1))
    error_bars()
    coverage()
    costs()
