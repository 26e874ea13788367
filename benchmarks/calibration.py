"""Simulation-based calibration of `JointModel` (Talts and others, 2018).

Parameters are drawn from the prior and a table from those. If the posterior is right, each true
value is as likely to have one rank among the posterior's draws as any other.
"""

import multiprocessing
import warnings
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
from scipy import stats

from benchmarks.harness import show

N_ROWS, N_COLUMNS, RANK, DEGREES, LOG_NOISE = 60, 6, 2, 4.0, (np.log(0.5), 0.3)
N_TABLES, N_DRAWS, N_IMPUTATIONS = {"vi": 60, "hmc": 12}, 99, 19


def joint(n_rows: int, n_columns: int) -> Any:
    from ppca_tfp.inference.tensorflow import tf, tfd

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Any:
        loadings = yield tfd.Normal(tf.zeros([RANK, n_columns]), 1, name="loadings")
        mean = yield tfd.Normal(tf.zeros(n_columns), 1, name="mean")
        noise = yield tfd.LogNormal(*map(float, LOG_NOISE), name="noise")
        latent = yield tfd.Normal(tf.zeros([n_rows, RANK]), 1, name="latent")
        yield tfd.StudentT(DEGREES, latent @ loadings + mean, noise, name="x")

    return model


def simulated(rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Draw the shared variables and a table, by code that the joint does not share."""
    loadings, mean = rng.normal(size=(RANK, N_COLUMNS)), rng.normal(size=N_COLUMNS)
    noise = np.array(rng.lognormal(*LOG_NOISE))
    signal = rng.normal(size=(N_ROWS, RANK)) @ loadings + mean
    table = signal + noise * rng.standard_t(DEGREES, signal.shape)
    return {"loadings": loadings, "mean": mean, "noise": noise}, table


def invariants(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return quantities that no rotation changes, each (..., count)."""
    products = values["loadings"].swapaxes(-1, -2) @ values["loadings"]
    above = np.triu_indices(N_COLUMNS, 1)
    return {
        "noise": values["noise"][..., None],
        "a column's mean": values["mean"],
        "a column's signal variance": np.diagonal(products, 0, -2, -1),
        "two columns' covariance": products[..., above[0], above[1]],
    }


@cache
def compiled() -> Any:
    from ppca_tfp.tfp.compiled import Compiled

    return Compiled(joint, np.zeros(N_COLUMNS))


def ranks(method: str, seed: int) -> tuple[dict[str, np.ndarray], bool]:
    """Return the true values' ranks, each spread evenly over its share of (0, 1)."""
    import ppca_tfp as pt
    from ppca_tfp.base.posterior_model import thinned

    warnings.simplefilter("ignore")
    rng, program = np.random.default_rng(seed), compiled()
    truth, table = simulated(rng)
    data = pt.hide_at_random(table, 0.2, random_state=seed)
    # Every table has one shape, so they can all use one compiled program.
    with mock.patch("ppca_tfp.tfp.compiled.Compiled", return_value=program):
        model = pt.JointModel(joint, method, random_state=seed, progress=False).fit(data)

    def rank(draws: np.ndarray, true: np.ndarray) -> np.ndarray:
        return ((draws < true).sum(axis=0) + rng.random(true.shape)) / (len(draws) + 1)

    pooled = {name: np.concatenate(own.swapaxes(0, 1)) for name, own in model.draws_.items()}
    drawn = invariants({name: own[thinned(len(own), N_DRAWS)] for name, own in pooled.items()})
    found = {name: rank(drawn[name], true) for name, true in invariants(truth).items()}
    gaps = np.isnan(data)
    completed = np.asarray(model.sample_imputations(data, N_IMPUTATIONS))
    found["a hidden cell"] = rng.permutation(rank(completed[:, gaps], table[gaps]))
    return found, model.converged_


def summary(method: str, results: list[tuple[dict[str, np.ndarray], bool]]) -> list[dict[str, Any]]:
    """A table's ranks depend on each other, so errors are between tables, and a test takes one."""
    rows = []
    for name in results[0][0]:
        each = [found[name] for found, _ in results]
        row = {"mean rank": f"{np.mean([own.mean() for own in each]):.2f}"}
        for level in 0.5, 0.9:
            covered = [np.mean(np.abs(own - 0.5) < level / 2) for own in each]
            row[f"{level:.0%} covers"] = f"{np.mean(covered):.2f} ± {stats.sem(covered):.2f}"
        uniformity = stats.cramervonmises([own[0] for own in each], "uniform").pvalue
        title = f"{method}, {sum(converged for _, converged in results)} of {len(each)} converged"
        rows.append({"fit": title, "quantity": name, **row, "uniform, p": float(uniformity)})
    return rows


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        rows = [
            row
            for method, count in N_TABLES.items()
            for row in summary(method, pool.starmap(ranks, [(method, i) for i in range(count)], 1))
        ]
    show("Ranks of the true values among JointModel's draws", rows)


if __name__ == "__main__":
    main()
