"""The Imputer on tables of numbers and categories.

    python -m benchmarks.mixed                        tables, then surveys
    python -m benchmarks.mixed tables [TABLE ...]     against R's missForest, missMDA and mice
    python -m benchmarks.mixed surveys [SURVEY ...]   bias and coverage of pooled regressions
    python -m benchmarks.mixed peers [TABLE ...]      only run the peers, and keep their answers

PPCA_TFP_RSCRIPT lists Rscript programs, separated as in PATH, and each peer runs in the first that
has it. Answers are kept in the folder PPCA_TFP_PEERS, by default output/peers. missMDA's best
number of components on the hidden cells counts, which flatters it. Times are processor seconds on
one thread. Every ratio is ours over the peer's, and every speed-up the peer's over ours.
"""

import argparse
from typing import Any

from threadpoolctl import threadpool_limits

import ppca_tfp as pt
from benchmarks import harness
from benchmarks.mixed import peers, tables
from benchmarks.mixed.scores import LEVEL, Judge
from benchmarks.mixed.surveys import DESIGNS, surveys

Row = dict[str, Any]


def compare(name: str) -> tuple[Row, Row]:
    """Return a table's rows in the reports on fills and on draws."""
    truth = tables.load(name)
    gaps = tables.with_gaps(truth)
    judge = Judge(truth, gaps)
    theirs = {peer: found for peer in peers.PEERS if (found := peers.answer(peer, name, gaps))}
    mice = theirs.pop("mice", None)
    fitting, model = harness.processor_timed(lambda: pt.Imputer(random_state=0).fit(gaps))
    filling, filled = harness.processor_timed(lambda: model.impute(gaps))
    drawing, draws = harness.processor_timed(lambda: model.sample_imputations(gaps, peers.N_DRAWS))

    fills: Row = {"table": name + " (unseen)" * (name in tables.UNSEEN)}
    drawn = dict(fills)
    for title, score in [("RMSE", judge.error), ("wrong", judge.wrong)]:
        fills[title] = score(filled)
        if best := {peer: min(map(score, found.tables)) for peer, found in theirs.items()}:
            fills |= {f"{title}, {peer}": value for peer, value in best.items()}
            fills[f"{title} ratio"] = fills[title] / min(best.values())
    fills["seconds"] = fitting + filling
    if forest := theirs.get("missForest"):
        fills["speed-up on missForest"] = forest.seconds / fills["seconds"]

    drawn["energy distance"] = judge.energy(draws)
    drawn["90% interval covers"] = judge.interval_coverage(*model.impute_interval(gaps, LEVEL))
    drawn["90% of draws cover"] = judge.draw_coverage(draws)
    drawn["seconds"] = fitting + drawing
    if mice:
        drawn["energy ratio"] = drawn["energy distance"] / judge.energy(mice.tables)
        drawn["mice's draws cover"] = judge.draw_coverage(mice.tables)
        drawn["speed-up on mice"] = mice.seconds / drawn["seconds"]
    return fills, drawn


def compare_all(names: list[str]) -> None:
    # Imports and compiled code load outside the timings.
    small = tables.with_gaps(tables.load("penguins", 100))
    pt.Imputer(random_state=0).fit(small).sample_imputations(small, 1)
    fills, draws = zip(*map(compare, names), strict=True)
    for title, rows in [("fills", fills), (f"{peers.N_DRAWS} draws", draws)]:
        overall = {"table": "geometric mean", **harness.column_means(rows, geometric=True)}
        harness.show(f"Imputer on mixed tables: {title}", [*rows, overall])


def run_peers(names: list[str]) -> None:
    for name in names:
        gaps = tables.with_gaps(tables.load(name))
        for peer in peers.PEERS:
            found = peers.answer(peer, name, gaps)
            print(name, peer, f"{found.seconds:.1f} s" if found else "is not installed", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["tables", "surveys", "peers"], nargs="?")
    parser.add_argument("names", nargs="*", help=", ".join([*tables.PACKAGES, *DESIGNS]))
    parser.add_argument("--unseen", action="store_true", help="use the unseen tables too")
    parser.add_argument("--repeats", type=int, default=200, help="of each survey")
    options = parser.parse_args()
    allowed = tables.PACKAGES if options.unseen else tables.DEVELOPMENT
    chosen = harness.chosen(options.names, DESIGNS if options.part == "surveys" else allowed)
    with threadpool_limits(1):
        if options.part == "peers":
            run_peers(chosen)
        if options.part in ("tables", None):
            compare_all(chosen)
        if options.part in ("surveys", None):
            surveys(options.names, options.repeats)
