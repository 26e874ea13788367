"""The Imputer against other imputers.

    python -m benchmarks.imputer                        both parts
    python -m benchmarks.imputer accuracy [TABLE ...]   errors and intervals; nothing is timed
    python -m benchmarks.imputer speed [TABLE ...]      against missForest; needs an idle machine

The peers' scores are kept in output/imputer_peers.jsonl. Delete it to compute them afresh.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import ppca_tfp as pt
from benchmarks import harness
from benchmarks.imputer import peers, tables

CACHE = Path(__file__).parents[2] / "output" / "imputer_peers.jsonl"
LEVEL = 0.9
PEER_SECONDS = 100

# A model for each of thousands of columns cannot finish in the time allowed.
_CHAINED, _MOST_CHAINED_COLUMNS = ("iterative", "forest", "mice"), 500
_SPEED_TABLES = ["oil_flow", "breast_cancer", "metabolite_complete", "bfi", "splus", "mice_protein"]
_FOREST_SECONDS = 30


class Case(NamedTuple):
    name: str
    pattern: str
    truth: np.ndarray
    data: np.ndarray

    @property
    def hidden(self) -> np.ndarray:
        return np.isnan(self.data) & ~np.isnan(self.truth)

    def score(self, filled: np.ndarray, interval: Any = None) -> dict[str, float]:
        """Return the RMSE and, for an interval, its coverage and Gneiting and Raftery's score."""
        unit, hidden = tables.error_unit(self.name, self.truth), self.hidden
        true = (self.truth / unit)[hidden]
        scores = {"rmse": float(np.sqrt(np.mean(((filled / unit)[hidden] - true) ** 2)))}
        if interval is not None:
            low, high = ((end / unit)[hidden] for end in interval)
            miss = np.maximum(low - true, 0) + np.maximum(true - high, 0)
            scores["coverage"] = float(np.mean(miss == 0))
            scores["interval"] = float(np.mean(high - low + 2 * miss / (1 - LEVEL)))
        return scores


def cases(names: list[str], pattern: str) -> Iterator[Case]:
    for name in names:
        is_wanted = pattern == "random" or name in tables.PATTERNED
        if is_wanted and (truth := tables.load(name)) is not None:
            yield Case(name, pattern, truth, tables.with_gaps(truth, pattern))


def peer_scores(case: Case) -> dict[str, dict[str, float]]:
    """Score every peer that finishes, reading the cache and adding to it."""
    CACHE.parent.mkdir(exist_ok=True)
    CACHE.touch()
    known = {tuple(key): scores for key, scores in map(json.loads, CACHE.read_text().splitlines())}
    found = {}
    for name in peers.PEERS:
        key = case.name, case.pattern, name
        if key not in known:
            known[key] = _run_peer(name, case)
            with CACHE.open("a") as cache:
                print(json.dumps([key, known[key]]), file=cache)
        if known[key]:
            found[name] = known[key]
    return found


def _run_peer(name: str, case: Case) -> dict[str, float] | None:
    if name in _CHAINED and case.data.shape[1] > _MOST_CHAINED_COLUMNS:
        return None
    reach, scale = ndtri((1 + LEVEL) / 2), tables.error_unit(case.name, case.data)
    with threadpool_limits(1):
        scores = [
            case.score(mean, None if std is None else (mean - reach * std, mean + reach * std))
            for mean, std in peers.attempts(peers.PEERS[name], case.data, scale, PEER_SECONDS)
            if np.isfinite(mean).all()
        ]
    return min(scores, key=lambda each: each["rmse"], default=None)


def accuracy_row(case: Case) -> dict[str, Any]:
    others = peer_scores(case)
    model = pt.Imputer(random_state=0).fit(case.data)
    ours = case.score(model.impute(case.data), model.impute_interval(case.data, LEVEL))
    best = min(others, key=lambda name: others[name]["rmse"])
    return {
        "table": case.name + " (unseen)" * (case.name in tables.UNSEEN),
        "hidden cells": int(case.hidden.sum()),
        "Imputer": ours["rmse"],
        **{name: others.get(name, {}).get("rmse", "-") for name in peers.PEERS},
        "best peer": best,
        "ratio": ours["rmse"] / others[best]["rmse"],
        "90% coverage": ours["coverage"],
        "interval score": ours["interval"],
        "vbpca's": others.get("vbpca", {}).get("interval", "-"),
    }


def accuracy(names: list[str]) -> None:
    for pattern in "random", "dependent", "blocks":
        if rows := [accuracy_row(case) for case in cases(names or tables.ALL, pattern)]:
            overall = {"table": "geometric mean", "ratio": float(gmean([r["ratio"] for r in rows]))}
            harness.show(f"Imputer: RMSE with {pattern} gaps (-: out of time)", [*rows, overall])


def speed(names: list[str]) -> None:
    rows = []
    for case in cases(names or [*_SPEED_TABLES, "mnist_5k"], "random"):
        ours, _ = harness.timed(lambda X=case.data: pt.Imputer(random_state=0).fit_transform(X))
        row: dict[str, Any] = {"table": case.name, "Imputer (s)": ours}
        if case.data.shape[1] <= _MOST_CHAINED_COLUMNS:
            theirs = harness.capped(peers.forest_seconds, case.data, seconds=_FOREST_SECONDS + 3)
            row["missForest (s)"] = theirs or f"over {_FOREST_SECONDS}"
            row["speed-up"] = theirs / ours if theirs else f"over {_FOREST_SECONDS / ours:.1f}"
        rows.append(row)
    harness.show("Imputer: fit and impute, against missForest on the same cores", rows)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts, nargs="?")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables.ALL))
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        parts[name](arguments.tables)
