"""Timing, memory and data for the benchmarks. Every figure is a ratio taken within one run."""

import multiprocessing
import os
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

REAL_DATA = Path(os.environ.get("PPCA_TFP_DATA", Path(__file__).parents[2] / "shared" / "data"))

# File, and how many label columns trail its measurements.
_TABLES = {
    "oil_flow": ("oil_flow.csv", 1),
    "metabolite_complete": ("metabolite_complete.csv", 1),
    "airquality": ("airquality.csv", 2),
    "bfi": ("bfi.csv", 3),
    "splus": ("splus_photometry.csv", 1),
    "mice_protein": ("mice_protein.csv.gz", 4),
    "nci60": ("nci60.csv.gz", 1),
    "mnist_5k": ("mnist_5k.csv.gz", 1),
}
REAL_TABLES = list(_TABLES)


def real_table(name: str) -> np.ndarray | None:
    """Return a published table's measurements, or None, with a notice, if it is absent."""
    file, n_labels = _TABLES[name]
    if not (REAL_DATA / file).exists():
        print(f"Skipping {name}: set PPCA_TFP_DATA to the folder that holds {file}.")
        return None
    return np.ascontiguousarray(pd.read_csv(REAL_DATA / file).iloc[:, :-n_labels], np.float64)


def hide(data: np.ndarray, fraction: float) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(data.shape) < fraction, np.nan, data)


def timed(work: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """Return the median seconds of as many runs as start within `budget`, and the last result."""
    time.sleep(0.15)  # BLAS threads spin for a while after the previous contestant.
    seconds: list[float] = []
    while sum(seconds) < budget and len(seconds) < 51:
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)), result


def capped(work: Callable[..., Any], *arguments: Any, seconds: float) -> Any:
    """Run a module-level function in a new process. Return None if it outlasts `seconds`."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(work, arguments).get(seconds)
        except multiprocessing.TimeoutError:
            return None


def peak_bytes(work: Callable[[], Any]) -> int:
    """Return the most memory that `work` held at once, beyond what was held before."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def show(title: str, rows: list[dict[str, Any]]) -> None:
    """Print rows as a Markdown table, with three significant figures."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[cell(row.get(name, "")) for name in columns] for row in rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
