"""Factor analysis against scikit-learn, and ICA against Picard and FastICA."""

import warnings
from functools import partial

import numpy as np
from picard import picard
from scipy.io import wavfile
from sklearn import datasets, decomposition

import ppca_tfp as pt
from benchmarks import harness

BUDGET = 0.4
FACTOR_SHAPES = [
    (100, 10, 2),
    (1_000, 30, 4),
    (10_000, 20, 3),
    (10_000, 200, 10),
    (100_000, 50, 5),
    (60, 2_000, 4),
    (300, 5_000, 8),
]
SOURCE_SHAPES = [
    (1_000, 3, "mixed"),
    (10_000, 4, "Laplace"),
    (10_000, 8, "uniform"),
    (10_000, 8, "exponential"),
    (50_000, 16, "mixed"),
    (50_000, 32, "Laplace"),
    (50_000, 64, "mixed"),
]


def factor_tables(rng):
    for n_rows, n_columns, rank in FACTOR_SHAPES:
        signal = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_columns))
        noise = rng.normal(size=signal.shape) * rng.uniform(0.3, 2, n_columns)
        yield "simulated", signal + noise, rank
    yield "wine, as a frame", datasets.load_wine(as_frame=True).data, 3
    for name, rank in ("oil_flow", 3), ("bfi", 5), ("splus", 3), ("nci60", 5):
        if (data := harness.real_table(name)) is not None:
            yield name, data[~np.isnan(data).any(axis=1)], rank


def compare_factors(name, data, rank):
    ours, theirs = (
        harness.timed(partial(kind(rank, random_state=0).fit, data), BUDGET)
        for kind in (pt.FactorAnalysis, decomposition.FactorAnalysis)
    )
    peer = theirs[1]
    # scikit-learn's own score inverts a D x D matrix, so its parameters are scored here.
    peer = pt.FactorAnalysis.from_parameters(peer.mean_, peer.components_.T, peer.noise_variance_)
    return {
        "table": name,
        "rows x columns": f"{data.shape[0]:,} x {data.shape[1]:,}",
        "factors": rank,
        "ms": 1000 * ours[0],
        "times faster than scikit-learn": theirs[0] / ours[0],
        "log-likelihood gained, a row": ours[1].score(data) - peer.score(data),
    }


def source_tables(rng):
    paths = [harness.REAL_DATA / f"speech_{number}.wav" for number in (1, 2, 3)]
    if all(path.exists() for path in paths):
        yield "voices", np.column_stack([wavfile.read(path)[1] for path in paths])
    for n_rows, n_sources, kind in SOURCE_SHAPES:
        sources = getattr(rng, "laplace" if kind == "mixed" else kind.lower())(
            size=(n_rows, n_sources)
        )
        if kind == "mixed":
            sources[:, ::2] = rng.uniform(size=sources[:, ::2].shape)
        yield kind, sources


def amari_index(product):
    """0 if unmixing times mixing is a scaled permutation, and at most 1."""
    size, n = np.abs(product), len(product)
    excess = sum((size.sum(axis) / size.max(axis) - 1).sum() for axis in (0, 1))
    return float(excess / (2 * n * (n - 1)))


def by_picard(data, **options):
    whitening, rotation, _ = picard(data.T, random_state=0, **options)
    return rotation @ whitening


def compare_sources(name, sources, rng):
    mixing = rng.normal(size=(sources.shape[1],) * 2)
    data = sources / sources.std(axis=0) @ mixing.T
    contestants = {
        "ours": lambda: pt.ICA(random_state=0).fit(data).components_,
        "Picard-O": lambda: by_picard(data),
        "Picard": lambda: by_picard(data, ortho=False, extended=name in ("mixed", "uniform")),
        "FastICA": lambda: decomposition.FastICA(random_state=0).fit(data).components_,
    }
    runs = {who: harness.timed(work, BUDGET) for who, work in contestants.items()}
    seconds = runs["ours"][0]
    return (
        {"sources": name, "rows x sources": f"{len(data):,} x {len(mixing)}", "ms": 1000 * seconds}
        | {
            f"times faster than {who}": run[0] / seconds
            for who, run in runs.items()
            if who != "ours"
        }
        | {f"Amari, {who}": amari_index(run[1] @ mixing) for who, run in runs.items()}
    )


def main():
    warnings.filterwarnings("ignore", module="sklearn|picard")
    rng = np.random.default_rng(7)
    harness.show("Factor analysis", [compare_factors(*case) for case in factor_tables(rng)])
    harness.show("ICA", [compare_sources(*case, rng) for case in source_tables(rng)])


if __name__ == "__main__":
    main()
