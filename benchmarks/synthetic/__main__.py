"""The Imputer's synthetic rows against those of other synthesisers.

    python -m benchmarks.synthetic                      quality, then speed
    python -m benchmarks.synthetic quality [TABLE ...]  detection, disclosure and regressions
    python -m benchmarks.synthetic speed [TABLE ...]    fitting, and drawing 100,000 rows
    python -m benchmarks.synthetic peers [TABLE ...]    only run the peers, and keep their answers

Each table is fitted on one half and judged against the other. The peers' answers are kept in the
folder PPCA_TFP_PEERS, by default output/peers. Times are processor seconds on one thread.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_limits

import ppca_tfp as pt
from benchmarks import harness
from benchmarks.synthetic import tables
from benchmarks.synthetic.peers import PEERS

N_ROWS, N_TIMED_ROWS = 20_000, 100_000
_SPEED_TABLES = ["concrete", "penguins"]

Synthesiser = Callable[[pd.DataFrame, int], pd.DataFrame]


def imputer(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    return pt.Imputer(random_state=0).fit(table).sample(n_rows)


def judged(name: str, synthetic: pd.DataFrame) -> dict[str, float]:
    real, unseen = tables.halves(name)
    # The classifier sees few of the synthetic rows, so a small table needs several tries.
    seeds = range(-(-1000 // len(real)))
    reports = [pt.check_synthetic(real, synthetic, unseen, random_state=seed) for seed in seeds]
    true, found = (smf.ols(tables.FORMULAS[name], table).fit() for table in (real, synthetic))
    errors = ((found.params - true.params) / true.bse).drop("Intercept")
    return {
        "AUC": float(np.mean([report.auc for report in reports])),
        "nearer": reports[0].nearer_to_training,
        "copies": reports[0].copies,
        "within": float(np.mean(errors.abs() < 1)),
    }


def peer_scores(name: str, peer: str) -> dict[str, float]:
    real = tables.halves(name)[0]

    def rows() -> pd.DataFrame:
        return harness.remembered(f"rows-{name}-{peer}", real, lambda: PEERS[peer](real, N_ROWS))

    return harness.remembered(f"quality-{name}-{peer}", real, lambda: judged(name, rows()))


def quality(names: list[str]) -> None:
    scores = {
        name: {"Imputer": judged(name, imputer(tables.halves(name)[0], N_ROWS))}
        | {peer: peer_scores(name, peer) for peer in PEERS}
        for name in names
    }
    for measure, title in {
        "AUC": "AUC of boosted trees against unseen rows (0.5 is best)",
        "nearer": "share nearer to a training row than to any unseen one (0.5 is no leak)",
        "copies": "share that copy a training row",
        "within": "share of regression slopes within one standard error of the real ones",
    }.items():
        rows: list[dict[str, Any]] = [
            {"table": name + " (unseen)" * (name in tables.UNSEEN)}
            | {method: own[measure] for method, own in methods.items()}
            for name, methods in scores.items()
        ]
        overall = {"table": "mean", **harness.column_means(rows)}
        harness.show(f"Synthetic rows: {title}", [*rows, overall])


def cost(synthesiser: Synthesiser, real: pd.DataFrame) -> tuple[float, float]:
    """Return seconds and peak megabytes, from separate runs, since tracing memory is slow."""
    work = partial(synthesiser, real, N_TIMED_ROWS)
    return harness.processor_timed(work)[0], harness.peak_bytes(work) / 1e6


def peer_cost(name: str, peer: str) -> tuple[float, float]:
    real = tables.halves(name)[0]
    return harness.remembered(f"cost-{name}-{peer}", real, partial(cost, PEERS[peer], real))


def speed(names: list[str]) -> None:
    rows = []
    for name in names:
        real = tables.halves(name)[0]
        imputer(real, 1)  # Imports and compiled code load outside the timing.
        costs = {"Imputer": cost(imputer, real)} | {peer: peer_cost(name, peer) for peer in PEERS}
        rows.append(
            {"table": name}
            | {f"{method} (s)": seconds for method, (seconds, _) in costs.items()}
            | {"speed-up on arfpy": costs["arfpy"][0] / costs["Imputer"][0]}
            | {f"{method} (MB)": megabytes for method, (_, megabytes) in costs.items()}
        )
    harness.show(f"Synthetic rows: fitting, and drawing {N_TIMED_ROWS:,}", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["quality", "speed", "peers"], nargs="?")
    parser.add_argument("names", nargs="*", metavar="TABLE", help=", ".join(tables.FORMULAS))
    parser.add_argument("--unseen", action="store_true", help="use the unseen tables too")
    options = parser.parse_args()
    chosen = harness.chosen(
        options.names, tables.FORMULAS if options.unseen else tables.DEVELOPMENT
    )
    with threadpool_limits(1):
        if options.part == "peers":
            for name in chosen:
                print(name, {peer: peer_scores(name, peer) for peer in PEERS}, flush=True)
        if options.part in ("quality", None):
            quality(chosen)
        if options.part in ("speed", None):
            speed(options.names or _SPEED_TABLES)
