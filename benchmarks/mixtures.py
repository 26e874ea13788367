"""The mixtures against scikit-learn's and ppca-rs's, on speed and on likelihood."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn import cluster, datasets, mixture
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from benchmarks import harness

SEEDS = (0, 1, 2)
# ppca-rs has reached our likelihood once it is this close, in nats per observed cell.
SAME_LIKELIHOOD = 1e-3
PEER_SECONDS = 15.0
# scikit-learn is as good once it is this close: in nats a row, or as a share of the inertia.
SAME_QUALITY, PEER_STARTS = 1e-3, (1, 2, 4)
CALLS = ("predict", "predict_proba", "transform", "score_samples")


def clustered(n_rows, n_columns, n_clusters, rank, separation):
    """Simulate unequal clusters, each near its own subspace, with cells of about unit variance."""
    rng = np.random.default_rng(0)
    truth = pt.MixturePPCA.from_parameters(
        rng.dirichlet(np.full(n_clusters, 5)),
        rng.normal(0, separation, (n_clusters, n_columns)),
        rng.normal(0, rank**-0.5, (n_clusters, n_columns, rank)),
        rng.uniform(0.1, 0.4, n_clusters),
    )
    return truth.sample(n_rows, random_state=0)


def complete_tables():
    yield "200 x 8", clustered(200, 8, 4, 3, 1.0), 4
    yield "100 x 800", clustered(100, 800, 4, 3, 0.4), 4
    yield "10,000 x 2", clustered(10_000, 2, 3, 1, 3.0), 3
    yield "10,000 x 10, apart", clustered(10_000, 10, 5, 3, 3.0), 5
    yield "10,000 x 10, overlapping", clustered(10_000, 10, 5, 3, 0.5), 5
    yield "100,000 x 20, frame", pd.DataFrame(clustered(100_000, 20, 8, 4, 1.0)), 8
    yield "20,000 x 100", clustered(20_000, 100, 5, 10, 0.5), 5
    if (splus := harness.real_table("splus")) is not None:
        yield "S-PLUS 10,000 x 12", splus, 6


def over_seeds(make, data, quality):
    """Return the mean seconds and mean quality of fits from a few seeds."""
    runs = [harness.timed(partial(make(random_state=s).fit, data), budget=0.1) for s in SEEDS]
    return np.mean([(seconds, quality(model)) for seconds, model in runs], axis=0)


def against_peer(ours, peer, data, quality):
    """Compare with the peer's default, and with as many starts as it needs to be as good.

    Return the row of results, and the quality of our fits and of the peer's default.
    """
    seconds, reached = over_seeds(ours, data, quality)
    tries = []
    for n_starts in PEER_STARTS:
        tries.append(over_seeds(partial(peer, n_init=n_starts), data, quality))
        if is_matched := tries[-1][1] >= reached - SAME_QUALITY:
            break
    models = [make(random_state=0).fit(data) for make in (ours, peer)]
    calls = [
        [harness.timed(partial(getattr(model, call), data), 0.02)[0] for model in models]
        for call in CALLS
        if hasattr(models[1], call)
    ]
    row = {
        "seconds": seconds,
        "times quicker": tries[0][0] / seconds,
        "at equal quality": f"{'' if is_matched else '> '}{tries[-1][0] / seconds:.2g}",
        "worst call": min(theirs / own for own, theirs in calls),
    }
    return row, reached, tries[0][1]


def gaussian_mixture_row(name, data, n_clusters, kind):
    ours, peer = (
        partial(each, n_clusters, covariance_type=kind)
        for each in (pt.GaussianMixture, mixture.GaussianMixture)
    )
    row, own, theirs = against_peer(ours, peer, data, lambda model: model.score(data))
    named = {"table": name, "K": n_clusters, "covariance": kind}
    return named | row | {"nats a row gained": own - theirs}


def kmeans_row(name, data, n_clusters):
    ours, peer = (partial(each, n_clusters) for each in (pt.KMeans, cluster.KMeans))
    row, own, theirs = against_peer(ours, peer, data, lambda model: -np.log(model.inertia_))
    return {"table": name, "K": n_clusters} | row | {"inertia, ours / theirs": np.exp(theirs - own)}


def tables_with_gaps():
    yield "5,000 x 30", clustered(5000, 30, 4, 3, 1.0), 4, 3
    yield "20,000 x 100", clustered(20_000, 100, 5, 5, 0.3), 5, 5
    for name, n_clusters, rank in ("oil_flow", 3, 2), ("splus", 4, 3), ("mice_protein", 8, 5):
        if (data := harness.real_table(name)) is not None:
            yield name, data, n_clusters, rank


def ppca_rs_until(data, n_clusters, rank, target):
    """Return the seconds that ppca-rs iterates for, and the log-likelihood that it reaches."""
    import ppca_rs

    dataset = ppca_rs.Dataset(data)
    model, seconds, reached = ppca_rs.PPCAMix.init(n_clusters, rank, dataset), 0.0, -np.inf
    while seconds < PEER_SECONDS and reached < target:
        started = time.perf_counter()
        model = model.iterate(dataset)
        seconds += time.perf_counter() - started
        if np.isnan(latest := model.llk(dataset)):
            print("ppca-rs diverged to NaN; its last finite likelihood is reported.")
            break
        reached = latest
    return seconds, reached


def mixture_ppca_row(name, data, n_clusters, rank):
    data = harness.hide(data, 0.2)
    n_cells = np.isfinite(data).sum()
    make = partial(pt.MixturePPCA, n_clusters, rank)
    seconds, ours = over_seeds(make, data, lambda model: model.score_samples(data).sum())
    target = ours - SAME_LIKELIHOOD * n_cells
    peer_seconds, reached = ppca_rs_until(data, n_clusters, rank, target)
    return {
        "table": name,
        "K": n_clusters,
        "M": rank,
        "seconds": seconds,
        "times quicker": f"{'' if reached >= target else '> '}{peer_seconds / seconds:.1f}",
        "nats a cell gained": (ours - reached) / n_cells,
    }


def automatic_size_row(kind):
    digits = datasets.load_digits().data
    data, model = harness.hide(digits, 0.2), kind(random_state=0)
    seconds, _ = harness.timed(partial(model.fit, data))
    misses = (model.impute(data) - digits)[np.isnan(data)]
    return {
        "model": kind.__name__,
        "seconds": seconds,
        "K": model.n_clusters_,
        "M": getattr(model, "n_components_", ""),
        "RMSE of the hidden cells": float(np.sqrt(np.mean(misses**2))),
    }


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    tables = list(complete_tables())
    pt.KMeans(2).fit(tables[0][1])  # Load the compiled loops before the clock starts.
    harness.show(
        "GaussianMixture against scikit-learn's, both with their defaults",
        [
            gaussian_mixture_row(*table, kind)
            for kind in ("full", "diag")
            for table in tables
            if kind == "diag" or len(table[1]) > table[1].shape[1]
        ],
    )
    harness.show(
        "KMeans against scikit-learn's, both with their defaults",
        [kmeans_row(*table) for table in tables],
    )
    harness.show(
        "MixturePPCA against ppca-rs, 20% hidden (>: ppca-rs was stopped short of our likelihood)",
        [mixture_ppca_row(*table) for table in tables_with_gaps()],
    )
    harness.show(
        "Automatic sizes on the digits, 20% hidden",
        [automatic_size_row(kind) for kind in (pt.KMeans, pt.GaussianMixture, pt.MixturePPCA)],
    )


if __name__ == "__main__":
    main()
