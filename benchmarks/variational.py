"""VI and HMC against their NumPy twins, VI's speed, and Bayesian PCA's error bars against HMC's."""

import time
import warnings
from typing import Any

import numpy as np
from sklearn import datasets

import ppca_tfp as pt
from benchmarks.harness import hide, real_table, show

MODELS: dict[str, tuple[Any, dict[str, Any]]] = {
    "PPCA": (pt.PPCA, {}),
    "PPCA, mean field": (pt.PPCA, {"surrogate": "mean_field"}),
    "BayesianPCA": (pt.BayesianPCA, {}),
    "FactorAnalysis": (pt.FactorAnalysis, {}),
    "ICA": (pt.ICA, {}),
    "MixturePPCA": (pt.MixturePPCA, {}),
}


def simulated(n_rows: int, n_columns: int) -> np.ndarray:
    return pt.make_low_rank(n_rows, n_columns, 3, random_state=0).data


def against_twin(name: str, truth: np.ndarray, scale: bool, tested: str = "vi") -> dict[str, Any]:
    """Hide a fifth of the cells. Errors are in each column's standard deviations."""
    data, (model, arguments) = hide(truth, 0.2), MODELS[name]
    gaps, errors, covered = np.isnan(data), [], []
    arguments = arguments | ({"n_components": 3} if tested == "hmc" else {})
    for method in "auto", tested:
        started = time.process_time()
        fit = model(method=method, scale=scale, random_state=0, **arguments).fit(data)
        seconds = time.process_time() - started
        low, high = fit.impute_interval(data, 0.9)
        errors.append(np.sqrt(np.mean(((fit.impute(data) - truth) / truth.std(0))[gaps] ** 2)))
        covered.append(((low <= truth) & (truth <= high))[gaps].mean())
    return {
        "model": name,
        "error / twin's": errors[1] / errors[0],
        "coverage": covered[1],
        "twin's coverage": covered[0],
        "converged": fit.converged_,
        "steps": fit.n_iter_,
        "CPU (s)": seconds,
    }


def on_the_digits(model: Any, hidden: float) -> dict[str, Any]:
    """Time a whole fit, the tracing of its graph included."""
    data = hide(datasets.load_digits().data, hidden)
    started = time.process_time()
    model.set_params(method="vi", random_state=0).fit(data)
    seconds = time.process_time() - started
    return {
        "model": f"{type(model).__name__}({model.n_components_})",
        "hidden": hidden,
        "log density a row": model.score(data),
        "steps": model.n_iter_,
        "CPU (s)": seconds,
    }


def against_hmc(data: np.ndarray, rank: int, scale: bool) -> list[dict[str, Any]]:
    """The least and greatest ratio of a standard deviation to HMC's, over all the entries."""
    sampled, rows = pt.BayesianPCA(rank, method="hmc", scale=scale, random_state=0).fit(data), []
    for method in "vb", "em", "vi":
        fit = pt.BayesianPCA(rank, method=method, scale=scale, random_state=0).fit(data)
        shared = min(fit.n_components_, sampled.n_components_)
        ratios = {
            "mean_std_": fit.mean_std_ / sampled.mean_std_,
            "loadings_std_": fit.loadings_std_[:, :shared] / sampled.loadings_std_[:, :shared],
        }
        spans = {name: f"{ratio.min():.2f} to {ratio.max():.2f}" for name, ratio in ratios.items()}
        rows.append({"method": method, **spans, "HMC converged": sampled.converged_})
    return rows


def main() -> None:
    warnings.simplefilter("ignore")
    wine = datasets.load_wine().data
    tables = {
        "wine": (wine, False),
        "breast cancer, scaled": (datasets.load_breast_cancer().data, True),
        "small, 25 x 8": (simulated(25, 8), False),
        "wide, 40 x 300": (simulated(40, 300), False),
    }
    rows = [
        {"table": title, **against_twin(name, truth, scale)}
        for title, (truth, scale) in tables.items()
        for name in MODELS
    ]
    show("VI against its NumPy twin, with 20% hidden and 90% intervals", rows)

    cases = [(pt.PPCA(10), 0), (pt.PPCA(10), 0.2), (pt.FactorAnalysis(10), 0.2), (pt.PPCA(), 0)]
    show("VI on the digits", [on_the_digits(*case) for case in cases])

    rows = [against_twin(name, wine, True, "hmc") for name in ("PPCA", "FactorAnalysis", "ICA")]
    show("HMC against its NumPy twin, on wine with 3 components and 20% hidden", rows)

    sampled = {
        "wine, scaled": (wine, 3, True),
        "40 x 10, 30% hidden": (hide(simulated(40, 10), 0.3), 3, False),
        "wide, 20 x 60": (simulated(20, 60), 3, False),
    }
    if (photometry := real_table("splus")) is not None:
        sampled["S-PLUS"] = (photometry[:, :12], 4, False)
    rows = [
        {"table": title, **row} for title, case in sampled.items() for row in against_hmc(*case)
    ]
    show("BayesianPCA's error bars, as multiples of HMC's", rows)


if __name__ == "__main__":
    main()
