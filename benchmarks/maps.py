"""GTM against ugtm, PPS against GTM, SOM against MiniSom, and a million rows."""

import resource
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from minisom import MiniSom
from scipy.spatial import KDTree
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from ugtm import runGTM
from ugtm.ugtm_gtm import initialize, optimize

import ppca_tfp as pt
from benchmarks.harness import REAL_DATA, capped, hide, real_table, show, timed

# ugtm's basis functions have a variance of 0.3 squared spacings.
UGTM_WIDTH = 0.3**0.5
MINISOM_EPOCHS = 10
# MiniSom's radius falls to a third of this, which is close to where SOM's ends.
MINISOM_SIGMA = 2.4


def curved_sheet(n_rows, n_columns=12):
    rng = np.random.default_rng(0)
    angles = rng.uniform(-1, 1, (n_rows, 2)) @ rng.normal(0, 1.5, (2, n_columns))
    return rng.normal(np.sin(angles + np.arange(n_columns)), 0.1)


def neighbour_errors(points, labels):
    nearest = KDTree(points).query(points, 2)[1]
    other = np.where(nearest[:, 0] == np.arange(len(points)), nearest[:, 1], nearest[:, 0])
    return int((labels[other] != labels).sum())


def ugtm_score(fit, data):
    """The mean log density of a row. The figure that ugtm prints leaves out a term."""
    exponents = euclidean_distances(data, fit.matY.T, squared=True) / (-2 * fit.betaInv)
    normaliser = data.shape[1] / 2 * np.log(2 * np.pi * fit.betaInv) + np.log(len(fit.matX))
    return float(logsumexp(exponents, axis=1).mean() - normaliser)


def against_ugtm(name, data, side, basis):
    model = pt.GTM((side, side), basis=(basis, basis), width=UGTM_WIDTH, random_state=0)
    ours, _ = timed(lambda: model.fit_transform(data))
    # These are `runGTM`'s steps and defaults, less the standardising that would change the table.
    theirs, fit = timed(lambda: optimize(data, initialize(data, side, basis, 0.3), 0.1, 200, False))
    return {
        "table": f"{name}, {len(data):,} x {data.shape[1]}",
        "grid, basis": f"{side}², {basis}²",
        "seconds": ours,
        "speed-up": theirs / ours,
        "log density": f"{model.score(data):.2f}",
        "ugtm's": f"{ugtm_score(fit, data):.2f}",
    }


def oil_flow_errors(oil):
    phases = pd.read_csv(REAL_DATA / "oil_flow.csv")["phase"].to_numpy()
    for hidden in 0.0, 0.3:
        data = hide(oil, hidden)
        filled = np.where(np.isnan(data), np.nanmean(data, axis=0), data)
        maps = {"GTM()": pt.GTM(random_state=0).fit_transform(data)}
        maps |= {f"ugtm {side}²": runGTM(filled, k=side).matMeans for side in (16, 30)}
        errors = {name: neighbour_errors(points, phases) for name, points in maps.items()}
        yield {"hidden": f"{hidden:.0%}", **errors}


def step_costs(data, hidden):
    def seconds_a_step(model):
        model.set_params(grid=(30, 30), basis=(8, 8), max_iter=12, tol=0, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return timed(partial(model.fit, hide(data, hidden)))[0] / model.n_iter_

    gtm, pps = seconds_a_step(pt.GTM()), seconds_a_step(pt.PPS())
    return {"hidden": f"{hidden:.0%}", "GTM ms": 1e3 * gtm, "PPS ms": 1e3 * pps, "ratio": pps / gtm}


def against_minisom(name, data, side):
    def train_peer():
        peer = MiniSom(side, side, data.shape[1], sigma=MINISOM_SIGMA, random_seed=0)
        peer.pca_weights_init(data)
        peer.train(data, MINISOM_EPOCHS * len(data), random_order=True)
        return peer

    theirs, peer = timed(train_peer)
    errors = f"{peer.quantization_error(data):.3f}, {peer.topographic_error(data):.3f}"
    for method in "batch", "online":
        model = pt.SOM((side, side), method=method, random_state=0)
        ours, _ = timed(partial(model.fit, data), 0.5)
        yield {
            "table": f"{name}, {len(data):,} x {data.shape[1]}",
            "grid": f"{side}²",
            "method": method,
            "speed-up": theirs / ours,
            "errors": f"{model.quantisation_error(data):.3f}, {model.topographic_error(data):.3f}",
            "MiniSom's": errors,
        }


def long_table(n_rows):
    """Fit and project in this process, and report all that it ever held."""
    data = hide(curved_sheet(n_rows), 0.1)
    started = time.perf_counter()
    model = pt.GTM((30, 30), random_state=0).fit(data)
    fitted = time.perf_counter()
    model.transform(data)
    return {
        "table": f"{n_rows:,} x 12, 10% hidden",
        "fit seconds": fitted - started,
        "transform seconds": time.perf_counter() - fitted,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def main():
    # First, because a child's peak memory starts from its parent's.
    long = capped(long_table, 10**6, seconds=300)
    show("GTM on a 30 x 30 grid", [long or {"fit seconds": "over 300"}])
    oil, splus, digits = real_table("oil_flow"), real_table("splus"), load_digits().data
    sheet = curved_sheet(3000)
    for model in pt.PPS(), pt.SOM(method="online"):
        model.fit(hide(sheet[:100], 0.1))  # Load the compiled loops.
    cases = [("oil flow", oil, 16, 4), ("oil flow", oil, 30, 6), ("digits", digits, 16, 4)]
    cases += [("S-PLUS", splus, 16, 4), ("simulated sheet", sheet, 20, 5)]
    rows = [against_ugtm(*case) for case in cases if case[1] is not None]
    show("GTM against ugtm: fit and project", rows)
    if oil is not None:
        show("Oil flow: nearest-neighbour errors in the map", list(oil_flow_errors(oil)))
    show("One step on 3,000 x 12", [step_costs(sheet, hidden) for hidden in (0.0, 0.3)])
    cases = [("oil flow", oil, 13), ("digits", digits, 15), ("S-PLUS", splus, 22)]
    rows = [row for case in cases if case[1] is not None for row in against_minisom(*case)]
    show("SOM against MiniSom: quantisation and topographic errors", rows)


if __name__ == "__main__":
    main()
