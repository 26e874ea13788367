"""How often default fits go wrong: `python -m benchmarks.defaults [TABLES] [MODEL ...]`.

A model named as in "frames:Imputer" gets the frames with text, limits, dates and groups. Its
tables with a coverage under 80% are also counted by whether they have limits, told or untold.
"""

import sys

import pandas as pd

from benchmarks.defaults.frames import varied_frame
from benchmarks.defaults.tables import varied_table
from benchmarks.defaults.verdicts import TOO_SELDOM, WORSE, judge, judge_frame
from benchmarks.harness import show

FIRST_SEED, FIRST_FRAME_SEED = 10_000, 20_000
QUICK = """Imputer PCA PPCA BayesianPCA FactorAnalysis ICA KMeans GaussianMixture MixturePPCA
    DensityClassifier GTM PPS SphericalPPS SOM""".split()  # noqa: SIM905
# These trace a TensorFlow graph for every fit, and get a fifth as many tables.
SLOW = ["Autoencoder"]
SLOW += [f"{name}:vi" for name in ("PPCA", "BayesianPCA", "FactorAnalysis", "ICA", "MixturePPCA")]
# These get half as many.
FRAMES = [
    f"frames:{name}" for name in ("Imputer", "PPCA", "BayesianPCA", "FactorAnalysis", "DynamicPPCA")
]


def kind_of_limits(name, case):
    """Only the Imputer claims to find limits, so the other models are always told them."""
    if not getattr(case, "limits", None):
        return "no limit"
    return "told" if case.is_told or name != "Imputer" else "untold"


def too_seldom(coverage):
    return f"{(coverage < TOO_SELDOM).sum()} of {len(coverage)}"


def rates(label, n_tables):
    verdicts, limits, n_failed = [], [], 0
    name = label.removeprefix("frames:")
    make, assess = (varied_table, judge) if name == label else (varied_frame, judge_frame)
    n_tables //= 5 if label in SLOW else 2 if label in FRAMES else 1
    first = FIRST_FRAME_SEED if label in FRAMES else FIRST_SEED
    for seed in range(first, first + n_tables):
        case = make(seed)
        if label == "frames:DynamicPPCA" and not case.has_times:
            continue
        try:
            verdicts.append(assess(name, case))
            limits.append(kind_of_limits(name, case))
        except Exception as error:
            n_failed += 1
            print(f"{label} on seed {seed} ({case.about}): {error!r}", file=sys.stderr)
    found = pd.DataFrame(verdicts)
    error, coverage = found.error.dropna(), found.coverage.dropna()
    row = {
        "model": label,
        "tables": len(found) + n_failed,
        "failed or absurd": n_failed + int(found.is_absurd.sum()),
        "worse": f"{(error > WORSE).sum()} of {len(error)}",
        "error": f"{error.median():.2f}",
    }
    if len(coverage):
        row["under 80%"] = too_seldom(coverage)
        if label in FRAMES:
            row |= {kind: too_seldom(own) for kind, own in coverage.groupby(pd.Series(limits))}
        row["coverage"] = f"{coverage.median():.0%}"
        row["interval score"] = f"{found.interval_score.median():.2f}"
    seconds = found[["fit_seconds", "first_fill_seconds"]].median()
    return row | {"fit, ms": 1e3 * seconds.iloc[0], "first fill, ms": 1e3 * seconds.iloc[1]}


if __name__ == "__main__":
    n_tables = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    rows = [rates(label, n_tables) for label in sys.argv[2:] or QUICK + SLOW + FRAMES]
    show("Default fits of varied tables", rows)
