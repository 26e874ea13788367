"""R's own missForest, missMDA and mice, each on one thread."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks import harness

PEERS = ("missForest", "missMDA", "mice")
N_DRAWS = 20
_NOT_INSTALLED = 3
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "R_RANGER_NUM_THREADS"], "1"
)


class Answer(NamedTuple):
    """One completed table; or one for each size that missMDA tried; or one for each draw."""

    tables: list[pd.DataFrame]
    seconds: float


def answer(peer: str, name: str, gaps: pd.DataFrame) -> Answer | None:
    """Return a peer's answer, or None if it is not in the cache and no Rscript has the peer."""
    return harness.remembered(f"mixed-{name}-{peer}", gaps, lambda: _run(peer, gaps))


def _run(peer: str, gaps: pd.DataFrame) -> Answer | None:
    # Plain, unique labels survive R's reader, and missMDA's habit of renaming levels.
    labels = {
        name: {level: f"{name}_{i}" for i, level in enumerate(sorted(column.dropna().unique()))}
        for name, column in gaps.select_dtypes(exclude="number").items()
    }
    levels = {name: {label: level for level, label in own.items()} for name, own in labels.items()}
    programs = os.environ.get("PPCA_TFP_RSCRIPT", "Rscript").split(os.pathsep)
    with tempfile.TemporaryDirectory() as folder:
        _relabelled(gaps, labels).to_csv(Path(folder, "gaps.csv"), index=False)
        for program in filter(shutil.which, programs):
            command = [program, Path(__file__).with_suffix(".R"), peer, folder, str(N_DRAWS)]
            finished = subprocess.run(command, env=os.environ | _ONE_THREAD)
            if finished.returncode != _NOT_INSTALLED:
                finished.check_returncode()
                filled = pd.read_csv(Path(folder, "filled.csv")).set_axis(gaps.columns, axis=1)
                stack = _relabelled(filled, levels).groupby(filled.index // len(gaps))
                tables = [table.set_axis(gaps.index) for _, table in stack]
                return Answer(tables, float(Path(folder, "seconds").read_text()))
    return None


def _relabelled(table: pd.DataFrame, maps: dict[str, dict[str, str]]) -> pd.DataFrame:
    return table.assign(**{name: table[name].map(own) for name, own in maps.items()})
