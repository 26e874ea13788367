"""BayesianPCA with gaps against vbpca-py and bpca: seconds to fit and fill, and the fills' error.

Everyone gets the same limit on components, and is otherwise left at their defaults.
"""

import time
import warnings
from functools import cache, partial

import numpy as np
from sklearn.datasets import load_digits

import ppca_tfp as pt
from benchmarks import harness

PEER_SECONDS = 10.0
# bpca loops over rows in Python, and would only use up its allowance on the larger tables.
MOST_CELLS_FOR_BPCA = 30_000


def ours(data, rank):
    return pt.BayesianPCA(rank, random_state=0).fit(data).impute(data)


def vbpca_py():
    from vbpca_py import VBPCA

    def fill(data, rank):
        model = VBPCA(rank, random_state=0).fit(data)
        return model.inverse_transform(model.scores_)

    return fill


def bpca():
    from bpca import BPCA

    def fill(data, rank):
        model = BPCA(rank)
        # Its `transform` takes no gaps, so the fills come from the fit's own scores.
        return model.fit_transform(data) @ model.components_ + model._mu

    return fill


def run_peer(load, data, rank):
    """Return the seconds that a peer takes once it is imported, and its fills."""
    warnings.simplefilter("ignore")
    fill = load()
    return harness.timed(lambda: fill(data, rank))


def tables():
    """Yield a name, the true table, the share of cells to hide and the limit on components."""
    for n_rows, n_columns, rank, noise, hidden in [
        (100, 20, 3, 0.25, 0.2),
        (1000, 50, 5, 0.25, 0.3),
        (60, 500, 4, 4.0, 0.3),
        (1000, 100, 3, 4.0, 0.9),
    ]:
        truth = pt.make_low_rank(n_rows, n_columns, rank, noise_variance=noise, random_state=0)
        yield "simulated", truth.data, hidden, 10
    for name, rank in [("oil_flow", 11), ("metabolite_complete", 20), ("bfi", 10)]:
        if (data := harness.real_table(name)) is not None:
            yield name, (data - np.nanmean(data, axis=0)) / np.nanstd(data, axis=0), 0.2, rank


def compare(name, truth, hidden, rank):
    data = harness.hide(truth, hidden)

    def error(filled):
        return f"{np.sqrt(np.nanmean((filled - truth)[np.isnan(data)] ** 2)):.4f}"

    seconds, filled = harness.timed(lambda: ours(data, rank))
    row = {
        "table": f"{name} {truth.shape[0]} x {truth.shape[1]}, {hidden:.0%} hidden",
        "seconds": seconds,
        "RMSE": error(filled),
    }
    for peer in [vbpca_py, bpca] if truth.size <= MOST_CELLS_FOR_BPCA else [vbpca_py]:
        allowance = PEER_SECONDS + start_up_seconds(peer)
        result = harness.capped(run_peer, peer, data, rank, seconds=allowance)
        ratio = f"over {PEER_SECONDS / seconds:.0f}" if result is None else result[0] / seconds
        row[f"times faster than {peer.__name__}"] = ratio
        row[f"{peer.__name__} RMSE"] = "" if result is None else error(result[1])
    return row


def against_ppca():
    """Yield what each model costs under its defaults, on tables that keep many components."""
    for name, truth in [("digits", load_digits().data), ("NCI60", harness.real_table("nci60"))]:
        for hidden in () if truth is None else (0, 0.2):
            data, row = harness.hide(truth, hidden), {"table": f"{name}, {hidden:.0%} hidden"}
            for model in pt.PPCA(random_state=0), pt.BayesianPCA(random_state=0):
                label = type(model).__name__
                row[f"{label} (s)"] = harness.timed(partial(model.fit, data), 3)[0]
                row[f"{label}'s rank"] = model.n_components_
            yield row


def import_peer(load):
    load()


@cache
def start_up_seconds(peer):
    """Return the time to start a process and import a peer, which its allowance leaves out."""
    started = time.perf_counter()
    harness.capped(import_peer, peer, seconds=60)
    return time.perf_counter() - started


if __name__ == "__main__":
    ours(harness.hide(pt.make_low_rank(20, 5, 2).data, 0.1), 2)  # Imports are not timed.
    harness.show("BayesianPCA with gaps", [compare(*case) for case in tables()])
    harness.show("BayesianPCA beside PPCA", list(against_ppca()))
