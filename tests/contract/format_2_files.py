"""The models behind the files in format_2/, which release 0.2.0 wrote.

`python -m tests.contract.format_2_files` adds the files of a new case. It never rewrites one.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ppca_tfp as pt
from ppca_tfp.base.registry import MODELS
from tests.contract import cases
from tests.tfp import programs

FOLDER = Path(__file__).with_name("format_2")


def numbers():
    return pd.DataFrame(cases.table_with_gaps(), columns=list("abcde"))


def survey(n_rows=220):
    """Every kind of column, with a curve, a step, a pile and a rule of each sort."""
    rng = np.random.default_rng(0)
    trait, (x, y) = rng.normal(size=n_rows), rng.uniform(-2, 2, (2, n_rows))
    job = np.where(trait > 0.3, "none", rng.choice(["clerk", "nurse"], n_rows))
    wage, rent = np.exp(y).round(2) * (job != "none"), np.exp(trait).round(2)
    table = pd.DataFrame(
        {
            "x": x,
            "step": np.sign(x) * np.sign(y) + 0.1 * rng.normal(size=n_rows),
            "y": y,
            "later": y + rng.exponential(size=n_rows),
            "wage": wage,
            "rent": rent,
            "income": wage + rent,
            "job": job,
            "shift": np.where(job == "clerk", "day", rng.choice(["day", "night"], n_rows)),
            "town": [f"town {k}" for k in (6 * (y + 2)).astype(int)],
            "grade": pd.cut(trait + x, 3, labels=["low", "middle", "high"]),
            "owns": pd.array(trait > 0, "boolean"),
            "born": pd.Timestamp("1980-01-01")
            + pd.to_timedelta(rng.integers(4000, size=n_rows), "D"),
        }
    )
    return table.mask(rng.random(table.shape) < 0.05)


def assay():
    """Amounts under a limit that is not stated, and two columns that are never seen together."""
    rng = np.random.default_rng(0)
    amounts = np.exp(rng.normal(rng.normal(size=(200, 1)), 0.4, (200, 5)))
    amounts[:, 0] = np.where(amounts[:, 0] < 0.5, np.nan, amounts[:, 0])
    amounts[:100, 3] = amounts[100:, 4] = np.nan
    return pd.DataFrame(amounts, columns=list("abcde"))


def panel(n_sites=2, n_hours=96):
    """Hourly readings with a daily cycle, a drift and an offset for each site."""
    rng = np.random.default_rng(0)
    drift = rng.normal(0, 0.3, (n_sites, n_hours, 2)).cumsum(axis=1) @ rng.normal(size=(2, 3))
    cycle = 2 * np.sin(np.arange(n_hours) * np.pi / 12)[:, None]
    values = drift + cycle + rng.normal(0, 2, (n_sites, 1, 3)) + rng.normal(0, 0.2, drift.shape)
    table = pd.DataFrame(values.reshape(-1, 3), columns=list("abc"))
    table["kind"] = np.repeat(np.resize(["urban", "rural"], n_sites), n_hours)
    table = table.mask(rng.random(table.shape) < 0.15)
    table["site"] = np.repeat([f"site {k}" for k in range(n_sites)], n_hours)
    table["time"] = np.tile(pd.date_range("2020-01-01", periods=n_hours, freq="h"), n_sites)
    return table


def wide():
    """Two clusters in more columns than a mixture can weigh, and a run of one-hot columns."""
    parts = [pt.make_low_rank(130, 104, 10, random_state=seed).data for seed in range(2)]
    rows = np.hstack([np.vstack(parts), np.eye(3)[np.arange(260) % 3]])
    return pd.DataFrame(pt.hide_at_random(rows, 0.2, random_state=0)).add_prefix("x")


def discrete():
    table = survey(120)[["x", "y", "job", "grade", "owns"]]
    return table.assign(visits=np.round(np.exp(table["y"])), flag=(table["x"] > 0) * 1.0)


def batches():
    return survey(120)[["x", "job", "y", "later", "step"]].dropna(subset=["x", "job"])


def estimator(name, **arguments):
    return lambda table: getattr(pt, name)(random_state=0, **arguments).fit(table)


_LIKELIHOODS = {"visits": "poisson", "flag": "bernoulli"}
#: By name: what makes the table, and what fits a model to it.
CASES = {name: (numbers, partial(cases.fit, name)) for name in MODELS} | {
    "Imputer-survey": (survey, estimator("Imputer", effort=0.2, time=None, groups=None)),
    "Imputer-assay": (assay, estimator("Imputer", effort=0.2)),
    "Imputer-wide": (wide, estimator("Imputer", effort=0.1)),
    "Imputer-panel": (panel, estimator("Imputer", effort=0.05, groups="site")),
    "Imputer-groups": (
        lambda: panel(20, 8).drop(columns="time"),
        estimator("Imputer", effort=0.05),
    ),
    "DynamicPPCA-panel": (panel, estimator("DynamicPPCA", n_components=2, groups="site")),
    "PPCA-discrete": (discrete, estimator("PPCA", n_components=2, likelihood=_LIKELIHOODS)),
    "PPCA-student_t": (numbers, estimator("PPCA", n_components=2, likelihood="student_t")),
    "PPCA-covariates": (batches, estimator("PPCA", n_components=1, covariates=["x", "job"])),
    "PPCA-vi": (numbers, estimator("PPCA", n_components=2, method="vi")),
    "JointModel": (numbers, estimator("JointModel", joint=programs.robust)),
}


def opened(name):
    """Return a kept model, and some rows of its table."""
    program = {"joint": programs.robust} if name == "JointModel" else {}
    return pt.load(FOLDER / f"{name}.ppca", **program), pd.read_parquet(FOLDER / f"{name}.parquet")


def numeric_answers(model, rows):
    """Return the answers that no seed affects, without their columns of text."""
    found, has_levels = {}, "job" in rows and getattr(model, "covariates", None) is None
    for call in (*cases.ANSWERS, "impute_interval", *["impute_proba"] * has_levels):
        if hasattr(model, call) and not (call == "score_samples" and hasattr(model, "joint")):
            answer = getattr(model, call)(rows)
            parts = answer.values() if isinstance(answer, dict) else [answer]
            for number, part in enumerate(answer if isinstance(answer, tuple) else parts):
                found[f"{call} {number}"] = (
                    pd.DataFrame(part).select_dtypes("number").to_numpy(float)
                )
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    for name, (make_table, fit) in CASES.items():
        if not (FOLDER / f"{name}.npz").exists():
            table = make_table()
            model = fit(table)
            model.save(FOLDER / f"{name}.ppca")
            table.iloc[:24].to_parquet(FOLDER / f"{name}.parquet")
            np.savez_compressed(FOLDER / f"{name}.npz", **numeric_answers(model, table.iloc[:24]))
